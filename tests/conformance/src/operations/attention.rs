//! `attention`: scaled dot-product attention, with masks, grouped heads and dropout.

use serde_json::Map;
use tensorhal::Causal;

use super::linear::dot;
use super::prelude::*;
use super::softmax::softmax_line;
use crate::Case;
use crate::compare::Scale;

#[derive(Debug, Deserialize)]
pub(super) struct Attention(Options);

/// Shared with multi-head attention.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    pub(super) scale: Option<f64>,
    #[serde(deserialize_with = "by_name")]
    pub(super) causal: Causal,
    pub(super) window: Option<usize>,
    pub(super) soft_cap: Option<f64>,
    pub(super) dropout: f64,
    pub(super) seed: u64,
    pub(super) offset: u64,
    pub(super) batch: usize,
    pub(super) heads: usize,
}

/// The options that multi-head attention requires, and plain attention refuses.
pub(super) const LAYER_OPTIONS: [&str; 2] = ["batch", "heads"];

impl Operation for Attention {
    const NAME: &str = "attention";
    const INPUTS: &[&str] = &["q", "k", "v"];
    const OPTIONAL_INPUTS: &[&str] = &["mask", "keep", "key_lengths"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging {
        scale: Scale::Row,
        // Matrix units take the weights in a 16-bit type.
        rounds_on_the_way: true,
        ..Judging::USUAL
    };
    const FUSIONS: &[Fusion] = &[Fusion::Attention];
    /// Each kind of causality, and then each again with a window, a soft cap or both.
    const VARIANTS: usize = 2 * Causal::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::attention::attention];

    fn check_options(given: &Map<String, Value>) -> Result<(), String> {
        let unknown = LAYER_OPTIONS.into_iter().find(|&option| given.contains_key(option));
        unknown.map_or(Ok(()), |option| Err(format!("unknown option `{option}`")))
    }

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let Self(options) = self;
        let call = context
            .attention(inputs.get("q"), inputs.get("k"), inputs.get("v"))
            .mask(inputs.optional("mask"))
            .keep(inputs.optional("keep"))
            .key_lengths(inputs.optional("key_lengths"))
            .scale(options.scale)
            .causal(options.causal)
            .window(options.window)
            .soft_cap(options.soft_cap)
            .dropout(options.dropout, Seed::new(options.seed).with_offset(options.offset));
        Ok(vec![call.run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![attention(inputs.case, ["q", "k", "v"].map(|name| inputs.get(name)), self.0)]
    }

    fn generate(draft: &mut Draft<'_>, variant: usize) -> Value {
        let dtype = draft.dtype(&FLOATS);
        let batch = draft.few();
        let key_heads = draft.few();
        let [queries, keys] = draft.sizes();
        let heads = key_heads * draft.pick(&[1, 2]);
        let size = draft.head_size();
        let value_size = if draft.rarely() { draft.head_size() } else { size };
        let scale = draft.scale(dtype);
        draft.floats("q", dtype, &[batch, heads, queries, size], 3.0);
        draft.floats("k", dtype, &[batch, key_heads, keys, size], 1.0);
        draft.floats("v", dtype, &[batch, key_heads, keys, value_size], scale);
        draft.maybe_alias("v", "k");
        if draft.rarely() {
            draft.indices("key_lengths", &[batch], keys + 1);
        }
        let mut attrs = masks_and_dropout(draft, dtype, [batch, heads, queries, keys]);
        attrs["causal"] = Causal::ALL[variant % Causal::ALL.len()].name().into();
        attrs["scale"] = draft.pick(&[None, None, Some(0.05), Some(-0.1)]).into();
        if variant >= Causal::ALL.len() {
            let (window, cap) = (draft.pick(&[2, 1, 5, 16, 33, 130]), draft.pick(&[1.5, 50.0]));
            let (window, cap) =
                draft.pick(&[(Some(window), None), (None, Some(cap)), (Some(window), Some(cap))]);
            (attrs["window"], attrs["soft_cap"]) = (window.into(), cap.into());
        }
        attrs
    }
}

/// One query at a time. The masks and lengths come from `case`.
pub(super) fn attention(case: &Case, [q, k, v]: [Values; 3], options: Options) -> Values {
    let batches = q.shape[0];
    let heads = q.shape[1];
    let queries = q.shape[2];
    let key_heads = k.shape[1];
    let keys = k.shape[2];
    let Options { dropout, seed, offset, .. } = options;
    let scale = options.scale.unwrap_or(1.0 / (q.width().max(1) as f64).sqrt());
    let broadcast = |name: &str, index| {
        let array = case.tensors.get(name)?;
        Some(array.value(broadcast_index(index, &[batches, heads, queries, keys], array.shape())))
    };
    let mut y = Values::from_fn(vec![batches, heads, queries, v.width()], |_| 0.0);
    for (row, result) in y.data.chunks_mut(v.width().max(1)).enumerate() {
        let batch = row / queries / heads;
        let head = row / queries % heads;
        let query = row % queries;
        let first_key = (batch * key_heads + head / (heads / key_heads)) * keys;
        let length =
            case.tensors.get("key_lengths").map_or(keys, |lengths| lengths.value(batch) as usize);
        let score = |key: usize| {
            let is_later = match options.causal {
                Causal::TopLeft => key > query,
                Causal::BottomRight => key + queries > query + length,
                _ => false,
            };
            let distance = match options.causal {
                Causal::BottomRight => (key + queries).abs_diff(query + length),
                _ => key.abs_diff(query),
            };
            let is_far = options.window.is_some_and(|window| distance >= window);
            if is_later || is_far || broadcast("keep", row * keys + key) == Some(0.0) {
                return f64::NEG_INFINITY;
            }
            let scaled = scale * dot(q.row(row), k.row(first_key + key));
            options.soft_cap.map_or(scaled, |cap| cap * (scaled / cap).tanh())
                + broadcast("mask", row * keys + key).unwrap_or(0.0)
        };
        let scores: Vec<_> = (0..length).map(score).collect();
        for (key, weight) in softmax_line(&scores).into_iter().enumerate() {
            let weight = random::dropout(weight, row * keys + key, dropout, seed, offset);
            for (sum, value) in result.iter_mut().zip(v.row(first_key + key)) {
                *sum += weight * value;
            }
        }
    }
    y
}

pub(super) fn masks_and_dropout(draft: &mut Draft<'_>, dtype: DType, scores: [usize; 4]) -> Value {
    if draft.flag() {
        let shape = draft.broadcasting_to(&scores);
        let dtype = draft.pick(&[dtype, DType::F32]);
        let hidden_below = draft.pick(&[-1.0, -0.5, 0.8]);
        draft.input("mask", dtype, &shape, |unit| {
            if unit < hidden_below { f64::NEG_INFINITY } else { 2.0 * unit }
        });
    }
    if draft.rarely() {
        let shape = draft.broadcasting_to(&scores);
        let hidden_below = draft.pick(&[-0.5, 0.8]);
        draft.input("keep", DType::Bool, &shape, |unit| f64::from(unit >= hidden_below));
    }
    let (seed, offset) = draft.seed_and_offset();
    json!({"dropout": draft.pick(&[0.0, 0.0, 0.1, 0.5]), "seed": seed, "offset": offset})
}
