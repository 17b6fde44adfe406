//! Random cases for the fused operations.

use serde_json::{Value, json};
use tensorhal::{Activation, Causal, DType};

use super::primitives::stream;
use super::{Draft, FLOATS};

pub(super) fn activation(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, shape) = (draft.dtype(&FLOATS), draft.shape(0));
    draft.anything("x", dtype, &shape);
    // Reversed, so that the first variant does real work.
    json!({"kind": Activation::ALL[Activation::ALL.len() - 1 - variant].name()})
}

/// The first variant is SwiGLU, and the second any other.
pub(super) fn gated_activation(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, shape) = (draft.dtype(&FLOATS), draft.shape(0));
    let kind = if variant == 0 { Activation::Silu } else { draft.pick(Activation::ALL) };
    let scale = draft.scale(dtype);
    draft.floats("gate", dtype, &shape, 3.0);
    draft.floats("up", dtype, &shape, scale);
    draft.maybe_alias("up", "gate");
    json!({"kind": kind.name()})
}

/// The variants have a bias, nothing, and an activation.
pub(super) fn linear(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, [rows, depth, width]) = (draft.dtype(&FLOATS), draft.sizes());
    let (activation, scale) = if variant == 2 {
        (draft.pick(Activation::ALL), 3.0)
    } else {
        (Activation::None, draft.scale(dtype))
    };
    let shape = if draft.below(8) == 7 {
        vec![depth]
    } else {
        [&draft.batch()[..], &[rows, depth]].concat()
    };
    draft.floats("x", dtype, &shape, scale);
    draft.floats("weight", dtype, &[width, depth], 1.0 / (depth as f64).sqrt());
    if variant == 0 || (variant == 2 && draft.flag()) {
        draft.floats("bias", dtype, &[width], scale);
    }
    json!({"activation": activation.name()})
}

/// The first variant is along the last axis, and the second along any.
pub(super) fn softmax(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, shape) = (draft.dtype(&FLOATS), draft.shape(1));
    let spread = draft.pick(&[1.0, 4.0, 30.0]);
    let centre = draft.pick(&[0.0, 0.0, 200.0, -200.0]);
    let hidden_below = draft.pick(&[-1.0, -0.5, 0.9]);
    draft.input("x", dtype, &shape, |unit| {
        if unit < hidden_below { f64::NEG_INFINITY } else { centre + unit * spread }
    });
    json!({"axis": if variant == 0 { -1 } else { draft.below(shape.len()) as isize }})
}

/// The variants add nothing, a residual, and a bias with or without one.
pub(super) fn layer_norm(draft: &mut Draft<'_>, variant: usize) -> Value {
    let has_residual = variant == 1 || (variant == 2 && draft.flag());
    let (dtype, width, scale, attrs) = norm(draft, has_residual);
    if !draft.rarely() {
        draft.floats("beta", dtype, &[width], 1.0);
    }
    if variant == 2 {
        draft.floats("bias", dtype, &[width], scale);
    }
    attrs
}

/// The second variant adds a residual.
pub(super) fn rms_norm(draft: &mut Draft<'_>, variant: usize) -> Value {
    norm(draft, variant == 1).3
}

/// What both norms have: the type, the width, the size of the values and the options.
fn norm(draft: &mut Draft<'_>, has_residual: bool) -> (DType, usize, f64, Value) {
    let (dtype, shape) = (draft.dtype(&FLOATS), draft.shape(1));
    let (width, scale, centre) =
        (shape[shape.len() - 1], draft.scale(dtype), draft.pick(&[0.0, 0.0, 1.0, 8.0]));
    draft.input("x", dtype, &shape, |unit| (centre + unit) * scale);
    draft.input("gamma", dtype, &[width], |unit| 1.0 + unit / 2.0);
    if has_residual {
        draft.floats("residual", dtype, &shape, scale);
        draft.maybe_alias("residual", "x");
    }
    let attrs = json!({"eps": draft.pick(&[1e-5, 1e-12, 1e-6, 0.1]), "store_sum": draft.flag()});
    (dtype, width, scale, attrs)
}

/// The second variant writes in place.
pub(super) fn residual_add(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, shape) = (draft.dtype(&FLOATS), draft.shape(1));
    let (scale, vector) = (draft.scale(dtype), &shape[shape.len() - 1..]);
    draft.floats("residual", dtype, &shape, scale);
    draft.unrepeated("residual");
    draft.floats("hidden", dtype, &shape, scale);
    draft.maybe_alias("hidden", "residual");
    for (name, shape) in
        [("attn_output", &shape[..]), ("attn_bias", vector), ("final_bias", vector)]
    {
        if draft.flag() {
            draft.floats(name, dtype, shape, scale);
        }
    }
    draft.setup.in_place = variant == 1;
    json!({
        "mp_size": draft.pick(&[1, 2, 3, 4]),
        "mlp_after_attn": draft.flag(),
        "pre_layer_norm": draft.flag(),
        "add_bias": draft.flag(),
    })
}

/// The second variant is interleaved.
pub(super) fn rope(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, batch, heads, [length, size]) =
        (draft.dtype(&FLOATS), draft.few(), draft.few(), draft.sizes());
    let (pairs, rows) = (draft.pick(&[size / 2, size / 4]), draft.pick(&[40, 1, 100]));
    let (scale, table_dtype, position_rows) =
        (draft.scale(dtype), draft.pick(&[dtype, DType::F32]), draft.pick(&[batch, 1]));
    draft.floats("x", dtype, &[batch, heads, length, size], scale);
    draft.floats("cos", table_dtype, &[rows, pairs], 1.0);
    draft.floats("sin", table_dtype, &[rows, pairs], 1.0);
    draft.indices("positions", &[position_rows, length], rows);
    json!({"interleaved": variant == 1})
}

pub(super) fn dropout(draft: &mut Draft<'_>, _: usize) -> Value {
    let (dtype, shape, (seed, offset)) = (draft.dtype(&FLOATS), draft.shape(0), stream(draft));
    // No value is near zero, so a single wrong bit of the mask is far beyond any tolerance.
    draft.input("x", dtype, &shape, |unit| unit + unit.signum());
    json!({"p": draft.pick(&[0.5, 0.1, 0.9, 0.0, 1.0]), "seed": seed, "offset": offset})
}

/// Each variant is one kind of causality.
pub(super) fn attention(draft: &mut Draft<'_>, variant: usize) -> Value {
    let (dtype, batch, key_heads, [queries, keys]) =
        (draft.dtype(&FLOATS), draft.few(), draft.few(), draft.sizes());
    let (heads, size) = (key_heads * draft.pick(&[1, 2]), draft.head_size());
    let (value_size, scale) =
        (if draft.rarely() { draft.head_size() } else { size }, draft.scale(dtype));
    draft.floats("q", dtype, &[batch, heads, queries, size], 3.0);
    draft.floats("k", dtype, &[batch, key_heads, keys, size], 1.0);
    draft.floats("v", dtype, &[batch, key_heads, keys, value_size], scale);
    draft.maybe_alias("v", "k");
    if draft.rarely() {
        draft.indices("key_lengths", &[batch], keys + 1);
    }
    let mut attrs = masks_and_dropout(draft, dtype, [batch, heads, queries, keys]);
    attrs["causal"] = Causal::ALL[variant].name().into();
    attrs["scale"] = draft.pick(&[None, None, Some(0.05), Some(-0.1)]).into();
    attrs
}

pub(super) fn multi_head_attention(draft: &mut Draft<'_>, _: usize) -> Value {
    let (dtype, batch, heads, [queries, keys]) =
        (draft.dtype(&FLOATS), draft.few(), draft.few(), draft.sizes());
    let embed = heads * draft.head_size().clamp(16, 64);
    let (key_width, value_width) = (draft.pick(&[embed, 19]), draft.pick(&[embed, 33]));
    for (name, length, width) in
        [("query", queries, embed), ("key", keys, key_width), ("value", keys, value_width)]
    {
        draft.floats(name, dtype, &[batch * length, width], 1.0);
    }
    draft.maybe_alias("key", "query");
    let has_biases = draft.flag();
    let projections = [
        ("q_weight", "q_bias", embed),
        ("k_weight", "k_bias", key_width),
        ("v_weight", "v_bias", value_width),
        ("out_weight", "out_bias", embed),
    ];
    for (weight, bias, width) in projections {
        draft.floats(weight, dtype, &[embed, width], 2.0 / (width as f64).sqrt());
        if has_biases {
            draft.floats(bias, dtype, &[embed], 0.3);
        }
    }
    let mut attrs = masks_and_dropout(draft, dtype, [batch, heads, queries, keys]);
    attrs["batch"] = batch.into();
    attrs["heads"] = heads.into();
    attrs["causal"] = draft.pick(Causal::ALL).name().into();
    attrs
}

fn masks_and_dropout(draft: &mut Draft<'_>, dtype: DType, scores: [usize; 4]) -> Value {
    if draft.flag() {
        let (shape, dtype) = (draft.broadcasting_to(&scores), draft.pick(&[dtype, DType::F32]));
        let hidden_below = draft.pick(&[-1.0, -0.5, 0.8]);
        draft.input("mask", dtype, &shape, |unit| {
            if unit < hidden_below { f64::NEG_INFINITY } else { 2.0 * unit }
        });
    }
    if draft.rarely() {
        let (shape, hidden_below) = (draft.broadcasting_to(&scores), draft.pick(&[-0.5, 0.8]));
        draft.input("keep", DType::Bool, &shape, |unit| f64::from(unit >= hidden_below));
    }
    let (seed, offset) = stream(draft);
    json!({"dropout": draft.pick(&[0.0, 0.0, 0.1, 0.5]), "seed": seed, "offset": offset})
}
