//! Descriptors that are not as `Op` says are refused, whichever slot is at fault.

use tensorhal_hal::DType::{BF16, Bool, F16, F32, I32, I64};
use tensorhal_hal::signature::{OpKind, Presence};
use tensorhal_hal::*;

type Operand = (DType, &'static [usize]);

fn desc((dtype, shape): Operand) -> TensorDesc {
    TensorDesc::contiguous(dtype, shape).unwrap()
}

fn call(op: Op, inputs: &[Operand], outputs: &[Operand]) -> OpDesc {
    let inputs = inputs.iter().map(|&input| Some(desc(input))).collect();
    OpDesc::new(op, inputs, outputs.iter().copied().map(desc).collect())
}

/// One of each operation, in the order of their codes, with as many slots filled as may be.
fn valid_calls() -> Vec<OpDesc> {
    let half = Probability::new(0.5).unwrap();
    let x: Operand = (F16, &[2, 3]);
    let row: Operand = (F16, &[3]);
    let seed: Operand = (I64, &[2]);
    let heads: Operand = (F16, &[2, 4, 3, 8]);
    let table: Operand = (F32, &[9, 4]);
    let attention_inputs: [Operand; 7] = [
        heads,
        (F16, &[2, 2, 5, 8]),
        (F16, &[2, 2, 5, 6]),
        (F32, &[3, 5]),
        (Bool, &[2, 1, 1, 5]),
        (I32, &[2]),
        seed,
    ];
    let sweeps = [Sweep::new(2, 1, 1), Sweep::new(1, 0, 2)];
    let filters = (F16, &[6, 2, 2, 3][..]);
    let pages: Operand = (F16, &[7, 2, 5, 8]);
    let tokens: Operand = (F16, &[9, 2, 8]);
    let paged_inputs = [heads, pages, pages, (I32, &[2, 3]), (I64, &[2])];
    let cached_inputs = [tokens, tokens, tokens, table, table, (I32, &[9])];
    let dx: Operand = (F32, &[2, 3]);
    let norm_gradient_inputs = [x, (F32, &[3]), dx, dx];
    let rms_inputs = vec![Some(desc(x)), Some(desc(row)), None, None, Some(desc(x))];
    vec![
        call(Op::Copy, &[x], &[(I32, &[2, 3])]),
        call(Op::fill(1.0), &[], &[x]),
        call(Op::Arange, &[], &[(I64, &[5])]),
        call(Op::Unary(UnaryOp::Exp), &[x], &[x]),
        call(Op::Binary(BinaryOp::Less), &[x, row], &[(Bool, &[2, 3])]),
        call(Op::Select, &[(Bool, &[3]), x, row], &[x]),
        call(Op::reduce(Reduction::ArgMax, 0), &[x], &[(I64, &[1, 3])]),
        call(Op::matmul(false), &[x, (F16, &[5, 3, 4])], &[(F32, &[5, 2, 4])]),
        call(Op::gather(0), &[x, (I32, &[7])], &[(F16, &[7, 3])]),
        call(Op::scatter(0), &[x, (I64, &[2])], &[(F16, &[7, 3])]),
        call(Op::RandomUniform, &[seed], &[(F32, &[4])]),
        call(Op::RandomKeep(half), &[seed], &[(Bool, &[4])]),
        call(Op::Activation(Activation::Gelu), &[x], &[x]),
        call(Op::GatedActivation(Activation::Silu), &[x, x], &[x]),
        call(Op::linear(Activation::None), &[x, (F16, &[5, 3]), (F16, &[5])], &[(F16, &[2, 5])]),
        call(Op::softmax(1), &[x], &[x]),
        call(Op::layer_norm(1e-5), &[x, row, row, row, x], &[x, x]),
        OpDesc::new(Op::rms_norm(1e-5), rms_inputs, vec![desc(x); 2]),
        call(Op::residual_add(2), &[x, x, x, x, row, row], &[x]),
        call(Op::rope(false), &[heads, table, table, (I64, &[2, 3])], &[heads]),
        call(Op::Dropout(half), &[x, seed], &[x]),
        call(Op::attention(1.0, Causal::None, half), &attention_inputs, &[(F16, &[2, 4, 3, 6])]),
        call(Op::Math(MathOp::Pow), &[x, row], &[x]),
        call(Op::convolution(sweeps, 2), &[heads, filters, (F16, &[6])], &[(F16, &[2, 6, 2, 4])]),
        call(Op::sort(0, true), &[x], &[(F16, &[1, 3]), (I64, &[1, 3])]),
        call(Op::cumulative_sum(1), &[x], &[x]),
        call(Op::scatter_add(0), &[(F32, &[2, 3]), (I64, &[2])], &[(F32, &[7, 3])]),
        call(Op::gather_elements(0), &[x, (I32, &[7, 3])], &[(F16, &[7, 3])]),
        call(Op::paged_attention(1.0, Some(4), None), &paged_inputs, &[heads]),
        call(Op::rope_and_cache(true), &cached_inputs, &[tokens, (F16, &[2, 20, 2, 8])]),
        call(Op::ActivationGradient(Activation::Silu), &[x, dx, x], &[dx, dx]),
        call(Op::layer_norm_gradient(1e-5), &norm_gradient_inputs, &[dx]),
        call(Op::rms_norm_gradient(1e-5), &norm_gradient_inputs, &[dx]),
        call(
            Op::attention_gradient(1.0, Causal::None, half, None, None),
            &[&attention_inputs[..], &[(F32, &[2, 4, 3, 6])]].concat(),
            &[0, 1, 2].map(|slot| (F32, attention_inputs[slot].1)),
        ),
        call(Op::CrossEntropy, &[dx, (I32, &[2])], &[(F32, &[2]), dx]),
    ]
}

/// `call` with each of its inputs replaced in turn, and that input's slot.
fn with_each_input(
    call: &OpDesc,
    change: impl Fn(&TensorDesc) -> Option<TensorDesc>,
) -> impl Iterator<Item = (usize, OpDesc)> {
    (0..call.inputs().len()).filter_map(move |slot| {
        let mut inputs = call.inputs().to_vec();
        inputs[slot] = change(call.input(slot)?);
        Some((slot, OpDesc::new(*call.op(), inputs, call.outputs().to_vec())))
    })
}

#[test]
fn there_is_a_valid_call_of_every_operation() {
    let calls = valid_calls();
    assert_eq!(calls.len(), OpKind::ALL.len());
    for (call, kind) in calls.iter().zip(OpKind::ALL) {
        assert_eq!(call.op().name(), kind.signature().name);
        assert_eq!(call.inputs().len(), kind.signature().inputs.len(), "{call:?}");
        call.validate().unwrap();
    }
}

#[test]
fn too_many_operands_and_too_few_are_refused() {
    for call in valid_calls() {
        let op = *call.op();
        let inputs = call.inputs().to_vec();
        let outputs = call.outputs().to_vec();
        let one_more_input = [&inputs[..], &[None]].concat();
        assert!(OpDesc::new(op, one_more_input, outputs.clone()).validate().is_err());
        let one_more_output = [&outputs[..], &outputs[..1]].concat();
        assert!(OpDesc::new(op, inputs.clone(), one_more_output).validate().is_err());
        assert!(OpDesc::new(op, inputs, Vec::new()).validate().is_err());
        for (slot, lacking) in with_each_input(&call, |_| None) {
            let slot = &op.signature().inputs[slot];
            // Dropout needs its seed, a power its exponent, and the gradient of `up` that input.
            let is_needed =
                slot.presence == Presence::Required || ["SEED", "B", "UP"].contains(&slot.name);
            assert_eq!(lacking.validate().is_err(), is_needed, "{lacking:?}");
        }
    }
}

#[test]
fn an_input_of_another_size_is_refused() {
    for call in valid_calls() {
        for last_size in [0, 11] {
            let resized = |input: &TensorDesc| {
                let shape = [&input.shape()[..input.shape().len() - 1], &[last_size]].concat();
                TensorDesc::contiguous(input.dtype(), &shape).ok()
            };
            // A page table may have any width.
            let is_fixed = |slot: usize| {
                last_size == 0 || call.op().signature().inputs[slot].name != "PAGE_TABLE"
            };
            for (_, changed) in with_each_input(&call, resized).filter(|&(slot, _)| is_fixed(slot))
            {
                let error = changed.validate().expect_err(&format!("{changed:?}"));
                assert_eq!(error.kind(), ErrorKind::InvalidShape);
            }
        }
    }
}

#[test]
fn an_input_of_another_type_is_refused() {
    // A copy takes any type, and so does an arg-max.
    let restricts_types = |call: &OpDesc| !matches!(call.op(), Op::Copy | Op::Reduce { .. });
    for call in valid_calls().into_iter().filter(restricts_types) {
        let in_bf16 = |input: &TensorDesc| TensorDesc::contiguous(BF16, input.shape()).ok();
        // In a norm's gradient, no other operand constrains the type of `x`, which comes first.
        let is_norm =
            matches!(call.op(), Op::LayerNormGradient { .. } | Op::RmsNormGradient { .. });
        for (_, changed) in with_each_input(&call, in_bf16).skip(usize::from(is_norm)) {
            let error = changed.validate().expect_err(&format!("{changed:?}"));
            assert_eq!(error.kind(), ErrorKind::InvalidDType);
        }
    }
}

#[test]
fn an_error_names_the_operation_and_the_slot() {
    let x: Operand = (F32, &[2, 3]);
    let error = call(Op::layer_norm(1e-5), &[x, (F32, &[4])], &[x]).validate().unwrap_err();
    assert_eq!(error.to_string(), "layer_norm: gamma: expected shape [3], got shape [4]");
}

#[test]
fn an_output_may_not_repeat_its_elements() {
    let repeating = TensorDesc::strided(F32, &[2, 3], &[0, 1]).unwrap();
    let error = OpDesc::new(Op::fill(0.0), Vec::new(), vec![repeating]).validate().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidLayout);
}
