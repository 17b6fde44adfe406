//! An operation that a program ran, as a case.

use serde_json::{Value, json};
use tensorhal::hal::{Op, slots};
use tensorhal::observe::Event;
use tensorhal::{DType, Format, Precision, Tensor};

use crate::backward::GRADIENTS;
use crate::setup::{Placement, Setup, ViewLayout};
use crate::{Array, Case, Result};

/// A case in ND, and the setup that gives it the layouts and fusions that it ran with.
pub(super) struct Observed {
    pub(super) case: Case,
    pub(super) setup: Setup,
}

/// The case for an operation that is about to run, unless case files cannot express it.
pub(super) fn observe(event: &Event<'_>) -> Result<Option<Observed>> {
    let Some((name, mut attrs)) = name_and_options(event) else { return Ok(None) };
    let fusion = Some(event.context.fusions().to_string());
    let mut arrays = Vec::new();
    let mut setup = Setup { fusion, ..Setup::default() };
    let is_backward = attrs.get(GRADIENTS).is_some();
    let mut add = |name: String, array, tensor: &Tensor| {
        // A backward case sums the gradient of a view that repeats, and a kernel does not.
        let repeats = is_backward && tensor.strides().is_some_and(|strides| strides.contains(&0));
        let placement = if repeats { Placement::Nd } else { placement_of(tensor) };
        setup.layouts.insert(name.clone(), placement);
        arrays.push((name, array));
    };
    // A norm's gradient takes `gamma` in `f32` beside any `x`, and a norm does not.
    let is_norm = matches!(event.op, Op::LayerNormGradient { .. } | Op::RmsNormGradient { .. });
    for (slot, input) in event.op.signature().inputs.iter().zip(event.inputs) {
        match (slot.name, input) {
            (_, None) => {}
            ("SEED", Some(seed)) => {
                let words = seed.to_vec::<i64>()?;
                attrs["seed"] = words[0].cast_unsigned().into();
                attrs["offset"] = words[1].cast_unsigned().into();
            }
            ("X", Some(x)) if is_norm => {
                let values = x.to_f32_vec()?.into_iter().map(f64::from);
                add("x".to_owned(), Array::from_values(DType::F32, x.shape(), values)?, x)
            }
            (slot, Some(input)) => add(input_name(name, slot), Array::download(input)?, input),
        }
    }
    let y = event.outputs[0];
    if event.op.writes_part_of(0) {
        add("destination".to_owned(), Array::download(y)?, y);
    } else if matches!(name, "copy" | "fill") {
        let zeros = std::iter::repeat_n(0.0, y.elements());
        add("destination".to_owned(), Array::from_values(y.dtype(), y.shape(), zeros)?, y);
    }
    if matches!(event.op, Op::RopeAndCache { .. }) {
        let cache = event.outputs[slots::rope_and_cache::CACHE];
        add("cache".to_owned(), Array::download(cache)?, cache);
    }
    let precision = event.context.precision();
    if precision != Precision::Full || arrays.iter().any(|(_, it)| it.quantization().is_some()) {
        setup.precision = Some(precision);
    }
    Ok(Some(Observed { case: Case::new(name, &attrs.to_string(), arrays)?, setup }))
}

fn name_and_options(event: &Event<'_>) -> Option<(&'static str, Value)> {
    let has = |slot: usize| event.inputs[slot].is_some();
    let shape = event.outputs[0].shape();
    let options = match event.op {
        Op::Copy if event.outputs[0].quantization().is_some() => {
            let is_packing = event.outputs[0].format() == Format::Packed;
            return is_packing.then(|| ("pack", json!({})));
        }
        Op::Arange => return Some(("arange", json!({"end": shape[0]}))),
        Op::RandomUniform => return Some(("uniform", json!({"shape": shape}))),
        Op::Copy | Op::Select | Op::CrossEntropy | Op::Matmul { transpose_b: false, .. } => {
            json!({})
        }
        Op::Fill { value, .. } if value.get().is_finite() => json!({"value": value.get()}),
        Op::Unary(_) | Op::Binary(_) | Op::Math(_) => json!({"kind": event.name()}),
        Op::Reduce { reduction, axis, .. } => json!({"kind": reduction.name(), "axis": axis}),
        Op::Gather { axis, .. }
        | Op::GatherElements { axis, .. }
        | Op::Scatter { axis, .. }
        | Op::ScatterAdd { axis, .. }
        | Op::Softmax { axis, .. }
        | Op::CumulativeSum { axis, .. } => json!({"axis": axis}),
        Op::Activation(kind) | Op::GatedActivation(kind) => json!({"kind": kind.name()}),
        Op::Linear { activation, .. } => json!({"activation": activation.name()}),
        Op::LayerNorm { eps, .. } | Op::RmsNorm { eps, .. } => {
            json!({"eps": eps.get(), "store_sum": event.outputs.len() == 2})
        }
        Op::ResidualAdd { ranks, .. } => {
            use slots::residual_add::{ATTN_BIAS, FINAL_BIAS, WHOLE};
            // A case has a term that is not divided only beside a bias.
            if has(WHOLE) && !has(ATTN_BIAS) && !has(FINAL_BIAS) {
                return None;
            }
            json!({"mp_size": ranks, "mlp_after_attn": !has(WHOLE), "pre_layer_norm": true,
                "add_bias": true})
        }
        Op::Rope { interleaved, .. } | Op::RopeAndCache { interleaved, .. } => {
            json!({"interleaved": interleaved})
        }
        Op::PagedAttention { scale, window, soft_cap, .. } => {
            json!({"scale": scale.get(), "window": window, "soft_cap": soft_cap.map(|it| it.get())})
        }
        Op::Dropout(p) => json!({"p": p.get()}),
        Op::Attention { scale, causal, dropout, window, soft_cap, .. }
        | Op::AttentionGradient { scale, causal, dropout, window, soft_cap, .. } => {
            let mut options =
                json!({"scale": scale.get(), "causal": causal.name(), "dropout": dropout.get()});
            // Left out if unused, so that an older release reads the file.
            if window.is_some() || soft_cap.is_some() {
                options["window"] = window.into();
                options["soft_cap"] = soft_cap.map(|cap| cap.get()).into();
            }
            if matches!(event.op, Op::AttentionGradient { .. }) {
                options[GRADIENTS] = json!(["q", "k", "v"]);
            }
            return Some(("attention", options));
        }
        Op::ActivationGradient(kind) if has(slots::activation_gradient::UP) => {
            let options = json!({"kind": kind.name(), GRADIENTS: ["gate", "up"]});
            return Some(("gated_activation", options));
        }
        Op::ActivationGradient(kind) => {
            return Some(("activation", json!({"kind": kind.name(), GRADIENTS: ["x"]})));
        }
        Op::LayerNormGradient { eps, .. } | Op::RmsNormGradient { eps, .. } => {
            let store_sum = has(slots::layer_norm_gradient::D_SUM);
            let options = json!({"eps": eps.get(), "store_sum": store_sum, GRADIENTS: ["x"]});
            return Some((event.op.name().strip_suffix("_gradient")?, options));
        }
        Op::Convolution { sweeps, groups, .. } => json!({
            "stride": sweeps.map(|sweep| sweep.stride),
            "padding": sweeps.map(|sweep| sweep.padding),
            "dilation": sweeps.map(|sweep| sweep.dilation),
            "groups": groups,
        }),
        Op::Sort { axis, descending, .. } => {
            json!({"axis": axis, "descending": descending, "k": shape[axis]})
        }
        _ => return None,
    };
    Some((event.op.name(), options))
}

/// What a case file calls the input in `slot`.
fn input_name(op: &str, slot: &str) -> String {
    match (op, slot) {
        ("copy" | "scatter" | "scatter_add", "X") => "source".to_owned(),
        ("residual_add", "WHOLE" | "SHARED") => "attn_output".to_owned(),
        ("gated_activation", "X") => "gate".to_owned(),
        (_, "DY") => "gradient.y".to_owned(),
        (_, "D_SUM") => "gradient.sum".to_owned(),
        _ => slot.to_lowercase(),
    }
}

/// A view keeps the order of its axes and its broadcasts, but not its gaps.
fn placement_of(tensor: &Tensor) -> Placement {
    match (tensor.format(), tensor.strides()) {
        (Format::Nz, _) => Placement::Nz,
        (Format::Packed, _) => Placement::Packed,
        (_, Some(strides)) if !tensor.is_contiguous() => {
            let mut order: Vec<_> = (0..strides.len()).collect();
            order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
            let steps = strides.iter().map(|&stride| stride.min(1)).collect();
            Placement::View(ViewLayout { order, steps, margins: vec![0; strides.len()] })
        }
        _ => Placement::Nd,
    }
}
