//! The vendor's 16-bit operators, which only reduced precision allows, and its arg-max.

use stand_in_cann::{Arrangement, Installer};
use tensorhal::{Activation, Context, DType, Precision, Result, Tensor};

use crate::accelerator::random;
use crate::{assert_runs_on, npu, on_installation, on_stand_in, operators_during};

/// It is given `[3, 2, 32]`, a vector of 32 and the positions `[1, 2]`.
type Work = fn(&Context, &[Tensor; 3]) -> Result<Tensor>;

fn gated(on: &Context, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    on.gated_activation(gate, up, Activation::Silu)
}

const WORKS: [(&[&str], Work); 8] = [
    (&["RmsNorm"], |on, [x, vector, _]| on.rms_norm(x, vector, 1e-6).run()),
    (&["AddRmsNorm"], |on, [x, vector, _]| on.rms_norm(x, vector, 1e-6).residual(x).run()),
    (&["LayerNorm"], |on, [x, vector, _]| on.layer_norm(x, vector, 1e-6).beta(vector).run()),
    (&["AddLayerNorm"], |on, [x, vector, _]| on.layer_norm(x, vector, 1e-5).residual(x).run()),
    (&["SwiGlu"], |on, [x, ..]| gated(on, &x.slice(2, ..16)?, &x.slice(2, 16..)?)),
    (&["Silu", "Mul"], |on, [x, ..]| gated(on, &x.slice(2, 16..)?, &x.slice(2, ..16)?)),
    (&["Silu", "Mul"], |on, [x, ..]| gated(on, &x.slice(2, ..8)?, &x.slice(2, 8..16)?)),
    (
        &[
            "IndexSelect",
            "IndexSelect",
            "InplaceCopy",
            "InplaceCopy",
            "RotaryPositionEmbedding",
            "InplaceCopy",
        ],
        |on, [x, vector, positions]| {
            let table = vector.reshape(&[2, 16])?;
            on.rope(&x.unsqueeze(0)?, &table, &table, positions).run()
        },
    ),
];

#[test]
fn only_reduced_precision_runs_norms_swiglu_and_rope_in_16_bits() {
    on_stand_in(|cann| {
        for dtype in [DType::F16, DType::BF16] {
            let inputs = |on: &Context| {
                let positions = on.tensor(&[1, 2], &[1, 0]).unwrap();
                [random(on, dtype, &[3, 2, 32]), random(on, dtype, &[32]), positions]
            };
            for (operators, work) in WORKS {
                assert_runs_on(cann, operators, inputs, |on, inputs| {
                    work(&on.with_precision(Precision::Reduced), inputs)
                });
                let npu = npu();
                let inputs = inputs(&npu);
                let at_full = operators_during(cann, || work(&npu, &inputs));
                assert!(at_full.contains(&"Cast") && !at_full.contains(&"SwiGlu"), "{at_full:?}");
            }
        }
    });
}

/// Rows of 40 with a tie, with NaN after infinity, and with nothing but `-∞`.
fn logits(on: &Context) -> [Tensor; 1] {
    let mut values = [[-1.0; 40], [-1.0; 40], [f32::NEG_INFINITY; 40]];
    [values[0][7], values[0][30]] = [2.0; 2];
    [values[1][3], values[1][20], values[1][39]] = [f32::INFINITY, f32::NAN, f32::NAN];
    [on.cast(&on.tensor(&[3, 40], values.as_flattened()).unwrap(), DType::F16).unwrap()]
}

#[test]
fn the_argmax_of_logits_is_four_calls() {
    on_stand_in(|cann| {
        let operators = ["ArgMax", "NeTensor", "MaxDim", "SWhere"];
        assert_runs_on(cann, &operators, logits, |on, [x]| on.argmax(x, 1));
    });
}

#[test]
fn without_the_vendors_argmax_it_is_built_from_comparisons() {
    on_installation(Installer::new(Arrangement::Split).without("ArgMax"), &[], |cann| {
        let operators = ["Amax", "LtTensor", "EqTensor", "Amin", "SWhere", "SWhere", "Amin"];
        assert_runs_on(cann, &operators, logits, |on, [x]| on.argmax(x, 1));
    });
}
