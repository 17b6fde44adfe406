//! `attention`: scaled dot-product attention, with masks, grouped heads and dropout.

use serde_json::Map;
use tensorhal::Causal;

use super::attention_gradients::attention_gradients;
use super::linear::dot;
use super::prelude::*;
use super::softmax::softmax_line;
use crate::tolerance::Scale;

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

impl Options {
    pub(super) fn scale_for(self, q: &Values) -> f64 {
        self.scale.unwrap_or(1.0 / (q.width().max(1) as f64).sqrt())
    }

    /// What dropout makes of `value`, at the score with this row-major `index`.
    pub(super) fn drop(self, value: f64, index: usize) -> f64 {
        random::dropout(value, index, self.dropout, self.seed, self.offset)
    }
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
        rounds_intermediates: true,
        ..Judging::USUAL
    };
    const FUSIONS: &[Fusion] = &[Fusion::Attention];
    /// Each kind of causality, and then each again with a window, a soft cap or both.
    const VARIANTS: usize = 2 * Causal::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::attention::attention];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: Some(Fusion::AttentionGradient),
        clauses: clauses::attention_gradients::attention,
    };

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
        vec![attention(inputs, &["q", "k", "v"].map(|name| inputs.get(name)), self.0)]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        let operands = ["q", "k", "v"].map(|name| inputs.get(name));
        let gradients = attention_gradients(inputs, &operands, &inputs.get("gradient.y"), self.0);
        ["q", "k", "v", "mask"].into_iter().zip(gradients).collect()
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let batch = builder.few();
        let key_heads = builder.few();
        let [queries, keys] = builder.sizes();
        let heads = key_heads * builder.pick(&[1, 2]);
        let size = builder.head_size();
        let value_size = if builder.rarely() { builder.head_size() } else { size };
        let scale = builder.scale(dtype);
        builder.floats("q", dtype, &[batch, heads, queries, size], 3.0);
        builder.floats("k", dtype, &[batch, key_heads, keys, size], 1.0);
        builder.floats("v", dtype, &[batch, key_heads, keys, value_size], scale);
        builder.maybe_alias("v", "k");
        if builder.rarely() {
            builder.indices("key_lengths", &[batch], keys + 1);
        }
        let mut attrs = masks_and_dropout(builder, dtype, [batch, heads, queries, keys]);
        attrs["causal"] = Causal::ALL[variant % Causal::ALL.len()].name().into();
        attrs["scale"] = builder.pick(&[None, None, Some(0.05), Some(-0.1)]).into();
        if variant >= Causal::ALL.len() {
            let window = builder.pick(&[2, 1, 5, 16, 33, 130]);
            let cap = builder.pick(&[1.5, 50.0]);
            let (window, cap) =
                builder.pick(&[(Some(window), None), (None, Some(cap)), (Some(window), Some(cap))]);
            attrs["window"] = window.into();
            attrs["soft_cap"] = cap.into();
        }
        attrs
    }
}

/// The masks and lengths come from `inputs`.
pub(super) fn attention(inputs: &Inputs<'_>, [q, k, v]: &[Values; 3], options: Options) -> Values {
    let mut y = Values::from_fn([&q.shape[..3], &[v.width()]].concat(), |_| 0.0);
    // Keys and values of width 0 take no memory, so there may be any number of them.
    if y.data.is_empty() {
        return y;
    }
    for_each_query(inputs, q, k, options, &mut |row, first_key, weights| {
        for (key, &weight) in weights.iter().enumerate() {
            y.add_to_row(row, options.drop(weight, row * k.shape[2] + key), v.row(first_key + key));
        }
    });
    y
}

/// Gives `visit` each row of `q`, the row of `k` where its keys start, and their weights before
/// dropout.
pub(super) fn for_each_query(
    inputs: &Inputs<'_>,
    q: &Values,
    k: &Values,
    options: Options,
    visit: &mut dyn FnMut(usize, usize, &[f64]),
) {
    let batches = q.shape[0];
    let heads = q.shape[1];
    let queries = q.shape[2];
    let key_heads = k.shape[1];
    let keys = k.shape[2];
    let scale = options.scale_for(q);
    let [mask, keep, lengths] =
        ["mask", "keep", "key_lengths"].map(|name| inputs.unperturbed().optional(name));
    let broadcast = |values: &Option<Values>, index| {
        let Values { shape, data } = values.as_ref()?;
        Some(data[broadcast_index(index, &[batches, heads, queries, keys], shape)])
    };
    for row in 0..batches * heads * queries {
        let batch = row / queries / heads;
        let head = row / queries % heads;
        let query = row % queries;
        let first_key = (batch * key_heads + head / (heads / key_heads)) * keys;
        let length = lengths.as_ref().map_or(keys, |lengths| lengths.data[batch] as usize);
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
            if is_later || is_far || broadcast(&keep, row * keys + key) == Some(0.0) {
                return f64::NEG_INFINITY;
            }
            let scaled = scale * dot(q.row(row), k.row(first_key + key));
            options.soft_cap.map_or(scaled, |cap| cap * (scaled / cap).tanh())
                + broadcast(&mask, row * keys + key).unwrap_or(0.0)
        };
        let scores: Vec<_> = (0..length).map(score).collect();
        visit(row, first_key, &softmax_line(&scores));
    }
}

pub(super) fn masks_and_dropout(
    builder: &mut CaseBuilder<'_>,
    dtype: DType,
    scores: [usize; 4],
) -> Value {
    if builder.flag() {
        let shape = builder.broadcasting_to(&scores);
        let dtype = builder.pick(&[dtype, DType::F32]);
        let hidden_below = builder.pick(&[-1.0, -0.5, 0.8]);
        builder.input("mask", dtype, &shape, |unit| {
            if unit < hidden_below { f64::NEG_INFINITY } else { 2.0 * unit }
        });
    }
    if builder.rarely() {
        let shape = builder.broadcasting_to(&scores);
        let hidden_below = builder.pick(&[-0.5, 0.8]);
        builder.input("keep", DType::Bool, &shape, |unit| f64::from(unit >= hidden_below));
    }
    let (seed, offset) = builder.seed_and_offset();
    json!({"dropout": builder.pick(&[0.0, 0.0, 0.1, 0.5]), "seed": seed, "offset": offset})
}
