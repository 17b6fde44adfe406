//! Bad input is an error that names the operation, what was expected and what came.

use tensorhal::ErrorKind::*;
use tensorhal::layers::{Embedding, LayerNorm, Linear};
use tensorhal::{
    Activation, Context, DType, Error, ErrorKind, Format, Generator, Result, Seed, Tensor,
};

use crate::support::*;

/// Checks that calls fail with one kind of error, and that the context works afterwards.
struct Refusals<'a>(&'a Context, ErrorKind);

impl Refusals<'_> {
    #[track_caller]
    fn check<T: std::fmt::Debug>(&self, operation: &str, result: Result<T>) -> Error {
        let Self(context, kind) = *self;
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.operation(), error.device()),
            (kind, Some(operation), Some(context.device())),
            "{error}"
        );
        assert!(error.expected().is_some() && error.actual().is_some(), "{error}");
        assert_eq!(floats(&context.ones(&[2], DType::F32).unwrap()), [1.0, 1.0]);
        error
    }
}

fn zeros(context: &Context, shape: &[usize]) -> Tensor {
    context.zeros(shape, DType::F32).unwrap()
}

#[test]
fn a_wrong_shape() {
    for context in contexts() {
        let refused = Refusals(&context, InvalidShape);
        let zeros = |shape: &[usize]| zeros(&context, shape);
        let x = zeros(&[2, 8]);
        let heads = zeros(&[1, 4, 2, 8]);
        let scalar = zeros(&[]);
        let error = refused.check("linear", context.linear(&x, &zeros(&[5, 7])).run());
        assert!(
            error.to_string().ends_with("weight: expected shape [N, 8] to match x, got [5, 7]"),
            "{error}"
        );
        refused.check("linear", context.linear(&x, &x).bias(&zeros(&[8])).run());
        refused.check("linear", context.linear(&scalar, &x).run());
        refused.check("nz_storage", context.nz_storage(&scalar));
        refused.check("matmul", context.matmul(&x, &x));
        refused.check("matmul", context.matmul(&zeros(&[2, 1, 1]), &zeros(&[3, 1, 1])));
        refused.check("matmul", context.matmul(&zeros(&[2]), &x));
        refused.check("add", context.add(&x, &zeros(&[2])));
        refused.check("layer_norm", context.layer_norm(&x, &zeros(&[2]), 1e-5).run());
        refused.check(
            "rms_norm",
            context.rms_norm(&x, &zeros(&[8]), 1e-5).residual(&zeros(&[8])).run(),
        );
        refused.check("residual_add", context.residual_add(&x, &x).attn_bias(&x).run());
        refused.check("gated_activation", context.gated_activation(&x, &heads, Activation::Silu));
        refused.check("attention", context.attention(&x, &x, &x).run());
        refused.check(
            "attention",
            context.attention(&heads, &zeros(&[1, 3, 2, 8]), &zeros(&[1, 3, 2, 8])).run(),
        );
        refused.check(
            "attention",
            context.attention(&heads, &zeros(&[1, 0, 2, 8]), &zeros(&[1, 0, 2, 8])).run(),
        );
        refused.check("attention", context.attention(&heads, &heads, &zeros(&[1, 4, 3, 8])).run());
        refused.check(
            "attention",
            context.attention(&heads, &heads, &heads).mask(&zeros(&[2, 4, 2, 2])).run(),
        );
        let positions = context.zeros(&[1, 2], DType::I32).unwrap();
        refused.check(
            "rope",
            context.rope(&heads, &zeros(&[3, 5]), &zeros(&[3, 5]), &positions).run(),
        );
        refused.check("to_format", context.to_format(&zeros(&[8]), Format::Nz));
        refused.check("concatenate", context.concatenate(&[&x, &heads], 1));
        refused.check("concatenate", context.concatenate(&[], 0));
        refused.check("argmax", context.argmax(&zeros(&[2, 0]), 1));
        refused.check("assign", context.assign(&x, &scalar));
        refused.check("tensor", context.tensor(&[2, 2], &[1, 2, 3]));
        refused.check("zeros", context.zeros(&[1; 9], DType::F32));
        refused.check("reshape", x.reshape(&[3, 5]));
        refused.check("squeeze", x.squeeze(0));
        refused.check("Linear", Linear::from_tensors(&context, &x, Some(&x)));
    }
}

#[test]
fn a_wrong_dtype() {
    for context in contexts() {
        let refused = Refusals(&context, InvalidDType);
        let [x, half, integers, flags] = [DType::F32, DType::F16, DType::I32, DType::Bool]
            .map(|dtype| context.zeros(&[1, 1, 2, 2], dtype).unwrap());
        refused.check("add", context.add(&x, &half));
        refused.check("add", context.add(&flags, &flags));
        refused.check("div", context.div(&integers, &integers));
        refused.check("matmul", context.matmul(&x, &half));
        refused.check("softmax", context.softmax(&integers, 0));
        refused.check("gather", context.gather(&x, 0, &x));
        refused.check("select", context.select(&x, &x, &x));
        refused.check("attention", context.attention(&x, &x, &x).mask(&flags).run());
        refused.check("attention", context.attention(&x, &x, &x).keep(&integers).run());
        refused.check("to_vec", half.to_vec::<f32>());
        refused.check("tensor_from_bytes", context.tensor_from_bytes(&[1], DType::Bool, &[2]));
        refused.check("LayerNorm", LayerNorm::new(&context, 4, DType::I64, 1e-5));
        refused.check(
            "Embedding",
            Embedding::new(&context, 4, 4, DType::Bool, &mut Generator::new(0)),
        );
    }
}

#[test]
fn a_wrong_axis_or_range() {
    let cpu = cpu();
    let x = zeros(&cpu, &[2, 3]);
    let refused = Refusals(&cpu, InvalidAxis);
    for axis in [2, -3, isize::MAX, isize::MIN] {
        refused.check("softmax", cpu.softmax(&x, axis));
        refused.check("mean", cpu.mean(&x, axis));
        refused.check("transpose", x.transpose(0, axis));
    }
    refused.check("sum", cpu.sum(&zeros(&cpu, &[]), 0));
    refused.check("permute", x.permute(&[0, 0]));
    Refusals(&cpu, InvalidIndex).check("slice", x.slice(1, 1..=usize::MAX));
}

#[test]
fn a_meaningless_option() {
    for context in contexts() {
        let refused = Refusals(&context, InvalidOption);
        let x = zeros(&context, &[1, 1, 2, 2]);
        let gamma = zeros(&context, &[2]);
        for bad in [-0.1, f64::NAN, f64::INFINITY, 1e300] {
            refused.check("dropout", context.dropout(&x, bad, Seed::new(0)));
            refused
                .check("attention", context.attention(&x, &x, &x).dropout(bad, Seed::new(0)).run());
            refused.check("layer_norm", context.layer_norm(&x, &gamma, bad).run());
            refused.check("full", context.full(&[1], DType::I32, bad));
            refused.check("uniform", context.uniform(&[1], DType::F32, 0.0..bad, Seed::new(0)));
        }
        refused.check("attention", context.attention(&x, &x, &x).scale(f64::NAN).run());
        refused.check("residual_add", context.residual_add(&x, &x).mp_size(0).run());
        refused.check("to_format", context.to_format(&x, Format::Packed));
        refused.check("step_by", x.step_by(0, 0));
    }
}

#[test]
fn a_write_to_a_broadcast_view() {
    let cpu = cpu();
    let x = zeros(&cpu, &[2, 3]);
    let refused = Refusals(&cpu, InvalidLayout);
    let repeated = zeros(&cpu, &[3]).broadcast_to(&[2, 3]).unwrap();
    refused.check("assign", cpu.assign(&repeated, &x));
    refused.check("residual_add", cpu.residual_add(&x, &repeated).run_in_place());
}

#[test]
fn an_output_too_large_for_memory() {
    for context in contexts() {
        let errors = [
            context.linear(&zeros(&context, &[1 << 22, 0]), &zeros(&context, &[1 << 22, 0])).run(),
            context.matmul(&zeros(&context, &[1 << 40, 0]), &zeros(&context, &[0, 1 << 40])),
            context.zeros(&[usize::MAX, 2], DType::F16),
            context.arange(i64::MIN..i64::MAX),
            context.zeros(&[], DType::F16).and_then(|one| {
                let q = one.broadcast_to(&[1, 1, 1, 1 << 60])?;
                context.attention(&q, &q, &one.reshape(&[1; 4])?).run()
            }),
        ];
        assert!(
            errors.iter().all(|result| result.as_ref().unwrap_err().kind() == OutOfMemory),
            "{errors:?}"
        );
        let vast = zeros(&context, &[]).broadcast_to(&[1 << 22, 1 << 22]).unwrap();
        assert_eq!(vast.to_vec::<f32>().unwrap_err().kind(), OutOfMemory);
        assert_eq!(floats(&context.ones(&[2], DType::F32).unwrap()), [1.0, 1.0]);
    }
}
