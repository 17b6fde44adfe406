//! A weight is expanded only where it must be, and never without a warning.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::Quantization::*;
use tensorhal::hal::Revision;
use tensorhal::layers::{Embedding, Linear, MultiheadAttention};
use tensorhal::{Fallback, Order, Padding, Result, Seed};

use super::*;
use crate::custom::{decomposed_double, with_closure};
use crate::support::spy::Spy;
use crate::support::warnings::with_warnings;

#[test]
fn the_cpu_never_holds_a_weight_as_floats() {
    let shape = [1024, 1024];
    for &scheme in Quantization::ALL {
        let source = cpu();
        let cpu = cpu_with(CpuDriver::new().with_threads(2));
        let blocks = vec![0x11; scheme.bytes_for(shape[0] * shape[1])];
        let weight = source.quantized_from_bytes(&shape, DType::F32, scheme, &blocks).unwrap();
        let ((), warnings) = with_warnings(|| {
            let packed = cpu.transfer(&source.pack(&weight).unwrap()).unwrap();
            let linear = Linear::from_tensors(&cpu, &packed, None).unwrap();
            let embedding = Embedding::from_tensors(&cpu, linear.weight()).unwrap();
            let used = cpu.memory().used_bytes;
            assert!(used <= blocks.len() * 5 / 4, "{scheme}: {used} for {}", blocks.len());
            for (rows, &precision) in [1, 4, 40]
                .into_iter()
                .flat_map(|rows| Precision::ALL.iter().map(move |precision| (rows, precision)))
            {
                let x = embedding.forward(&cpu, &cpu.arange(0..rows).unwrap()).unwrap();
                for fusions in [Fusions::all(), Fusions::none()] {
                    linear
                        .forward(&cpu.with_precision(precision).with_fusions(fusions), &x)
                        .unwrap();
                }
            }
            let plain = cpu.transfer(&weight).unwrap();
            let linear = Linear::from_tensors(&cpu, &plain, None).unwrap();
            let embedding = Embedding::from_tensors(&cpu, &plain).unwrap();
            let schemes = [linear.weight(), embedding.weight()].map(Tensor::quantization);
            assert_eq!(schemes, [Some(scheme); 2]);
        });
        // A copy in floats would be four times the weight's elements, on top of its blocks.
        let peak = cpu.memory().peak_bytes;
        let floats = 4 * shape[0] * shape[1];
        assert!(
            peak < floats + blocks.len() && warnings.is_empty(),
            "{scheme}: {peak} {warnings:?}"
        );
    }
}

#[test]
fn a_fused_projection_is_split_in_its_blocks() {
    let cpu = cpu();
    let weight = quantized(&cpu, DType::F32, &[96, 32], Q4_0);
    let layer_of = |weight: &Tensor| Linear::from_tensors(&cpu, weight, None).unwrap();
    let in_proj = layer_of(&weight);
    let out_proj = layer_of(&counting(&cpu, &[32, 32]));
    let builder = MultiheadAttention::builder(32, 2);
    let layer = builder.build_from_in_proj(&cpu, in_proj, out_proj).unwrap();
    let parts = [layer.q_proj(), layer.k_proj(), layer.v_proj()];
    let blocks = parts.map(|part| part.weight().to_quantized_bytes().unwrap());
    assert_eq!(blocks.concat(), weight.to_quantized_bytes().unwrap());
}

/// One that predates quantised weights and would accept anything, and one that declines them.
fn devices_without_kernels() -> [Spy; 2] {
    let older = Spy::accepting(|desc| {
        assert!(desc.operands().all(|it| it.quantization().is_none()), "shown {desc:?}");
        true
    });
    let mut newer = Spy::accepting(|desc| desc.operands().all(|it| it.quantization().is_none()));
    newer.info.revision = Revision::QUANTIZED_WEIGHTS;
    [older, newer]
}

#[test]
fn a_device_without_kernels_gets_each_weight_decoded_once_with_one_warning() {
    let cpu = cpu();
    let weight = quantized(&cpu, DType::F16, &[40, 256], Q5K);
    let x = random_on(&cpu, DType::F16, &[2, 256], 2);
    for spy in devices_without_kernels() {
        let (device, record) = spy.open();
        let device = device.with_fallback(Fallback::Deny);
        let [moved, moved_x] = [&weight, &x].map(|tensor| device.transfer(tensor).unwrap());
        let ((linear, embedding), warnings) = with_warnings(|| {
            let linear = Linear::from_tensors(&device, &moved, None).unwrap();
            (linear, Embedding::from_tensors(&device, &moved).unwrap())
        });
        assert!(
            matches!(&warnings[..], [it] if it.contains("declined q5_k weights")),
            "{warnings:?}"
        );
        assert!(download(linear.weight()).values().eq(download(&weight).values()));

        let downloads = record.downloads.load(Relaxed);
        let counted = device.with_new_counts();
        let (y, warnings) = with_warnings(|| linear.forward(&counted, &moved_x).unwrap());
        assert_eq!((record.downloads.load(Relaxed), warnings.len()), (downloads, 0));
        assert_eq!(counted.routes().to_string(), "1 native");
        assert_close(&y, &cpu.linear(&x, &weight).run().unwrap());
        let rows = embedding.forward(&device, &device.arange(0..40).unwrap()).unwrap();
        assert_eq!(floats(&rows), floats(&weight));
    }
}

#[test]
fn a_device_with_no_kernels_at_all_still_takes_a_weight() {
    let device = Spy::accepting(|_| false).open().0;
    let weight = quantized(&device.with_fallback(Fallback::Deny), DType::F32, &[3, 32], Q4_1);
    let want = download(&quantized(&cpu(), DType::F32, &[3, 32], Q4_1));
    assert_eq!(download(&weight), want);
    assert!(download(&device.contiguous(&weight).unwrap()).values().eq(want.values()));
    let x = counting(&device, &[1, 32]);
    let product = |weight| device.linear(&x, weight).run().unwrap();
    assert_close(&product(&weight), &product(&device.contiguous(&weight).unwrap()));
}

#[test]
fn a_weight_that_was_not_packed_for_such_a_device_is_expanded_with_a_warning() {
    for spy in devices_without_kernels() {
        let device = spy.open().0;
        let weight = quantized(&device, DType::F32, &[3, 32], Q8_0);
        let x = counting(&device, &[1, 32]);
        let (y, warnings) = with_warnings(|| device.linear(&x, &weight).run().unwrap());
        assert!(warnings.iter().any(|it| it.contains("every call expands it")), "{warnings:?}");
        assert_close(&y, &device.linear(&x, &device.contiguous(&weight).unwrap()).run().unwrap());
    }
}

/// Is given `w`, and floats `x` of the same shape, `[32, 32]`.
type Call = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;

fn heads(x: &Tensor) -> Result<Tensor> {
    x.reshape(&[1, 1, 32, 32])
}

fn row(x: &Tensor) -> Result<Tensor> {
    x.slice(0, ..1)?.squeeze(0)
}

const OTHER_OPERATIONS: &[(&str, Call)] = &[
    ("abs", |on, w, _| on.abs(w)),
    ("add", |on, w, x| on.add(x, w)),
    ("mul_scalar", |on, w, _| on.mul_scalar(w, 3.0)),
    ("pow_scalar", |on, w, _| on.pow_scalar(w, 2.0)),
    ("sigmoid", |on, w, _| on.sigmoid(w)),
    ("floor", |on, w, _| on.floor(w)),
    ("remainder", |on, w, x| on.remainder(w, x)),
    ("greater", |on, w, x| on.greater(w, x)),
    ("select", |on, w, x| on.select(&on.less(x, &row(x)?)?, w, x)),
    ("sum", |on, w, _| on.sum(w, 0)),
    ("mean", |on, w, _| on.mean(w, 1)),
    ("argmax", |on, w, _| on.argmax(w, 1)),
    ("matmul of it", |on, w, x| on.matmul(w, x)),
    ("linear of it", |on, w, x| on.linear(w, x).run()),
    ("gather of columns", |on, w, _| on.gather(w, 1, &on.arange(3..9)?)),
    ("gather_elements", |on, w, _| on.gather_elements(w, 1, &on.arange(0..32)?.unsqueeze(1)?)),
    ("gather_elements of some rows", |on, w, _| {
        on.gather_elements(w, 1, &on.arange(0..5)?.unsqueeze(1)?)
    }),
    ("scatter", |on, w, x| {
        let y = on.duplicate(x)?;
        on.scatter(&y, 0, &on.arange(0..32)?, w).map(|()| y)
    }),
    ("scatter_add", |on, w, x| {
        let y = on.duplicate(x)?;
        on.scatter_add(&y, 0, &on.arange(0..32)?, w).map(|()| y)
    }),
    ("concatenate", |on, w, x| on.concatenate(&[x, w], 0)),
    ("stack", |on, w, x| on.stack(&[x, w], 1)),
    ("pad", |on, w, _| on.pad(w, &[[1, 0], [0, 2]], Padding::Reflect)),
    ("activation", |on, w, _| on.activation(w, Activation::Gelu)),
    ("gated_activation", |on, w, x| on.gated_activation(x, w, Activation::Silu)),
    ("softmax", |on, w, _| on.softmax(w, -1)),
    ("layer_norm", |on, w, x| on.layer_norm(w, &row(x)?, 1e-5).run()),
    ("rms_norm", |on, w, x| on.rms_norm(x, &row(x)?, 1e-5).residual(w).run()),
    ("residual_add", |on, w, x| on.residual_add(w, x).run()),
    ("dropout", |on, w, _| on.dropout(w, 0.5, Seed::new(1))),
    ("sort", |on, w, _| Ok(on.sort(w, 1, Order::Ascending)?.0)),
    ("cumulative_sum", |on, w, _| on.cumulative_sum(w, 0)),
    ("attention", |on, w, x| on.attention(&heads(x)?, &heads(x)?, &heads(x)?).mask(w).run()),
    ("custom", |on, w, _| on.apply(&with_closure(decomposed_double()), [w]).map(|[y]| y)),
];

#[test]
fn every_other_operation_gives_the_decoded_answer_with_one_warning() {
    let mut wrong = Vec::new();
    for &(name, call) in OTHER_OPERATIONS {
        for (fusions, is_packed) in
            [(Fusions::all(), true), (Fusions::all(), false), (Fusions::none(), true)]
        {
            let cpu = cpu_with(CpuDriver::new().with_threads(1)).with_fusions(fusions);
            let weight = quantized(&cpu, DType::F32, &[32, 32], Q5_1);
            let weight = if is_packed { cpu.pack(&weight).unwrap() } else { weight };
            let x = random_on(&cpu, DType::F32, &[32, 32], 2);
            let want = download(&call(&cpu, &cpu.contiguous(&weight).unwrap(), &x).unwrap());
            let (got, warnings) =
                with_warnings(|| call(&cpu, &weight, &x).and(call(&cpu, &weight, &x)));
            let is_right = got.as_ref().is_ok_and(|got| download(got) == want);
            if !is_right || !matches!(&warnings[..], [it] if it.contains("q5_1 weight")) {
                wrong.push(format!("{name} of {weight:?}, fusion {fusions}: {got:?} {warnings:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn decoding_that_was_asked_for_is_not_warned_of() {
    let cpu = cpu();
    let weight = cpu.pack(&quantized(&cpu, DType::F16, &[3, 32], Q5_0)).unwrap();
    let ((), warnings) = with_warnings(|| {
        let nz = cpu.to_format(&weight, tensorhal::Format::Nz);
        for copy in
            [cpu.cast(&weight, DType::F32), cpu.contiguous(&weight), cpu.duplicate(&weight), nz]
        {
            let copy = download(&copy.unwrap());
            assert!(copy.quantization().is_none() && copy.values().eq(download(&weight).values()));
        }
        assert!(floats(&weight).into_iter().map(f64::from).eq(download(&weight).values()));
    });
    assert_eq!(warnings, [""; 0]);
}
