//! `multi_head_attention`: the whole layer, which is attention between four projections.

use serde_json::Map;
use tensorhal::layers::{Linear, MultiheadAttention};
use tensorhal::{Causal, ErrorKind};

use super::Prepared;
use super::attention::{LAYER_OPTIONS, Options, attention, masks_and_dropout};
use super::attention_gradients::attention_gradients;
use super::linear::{linear, linear_gradients};
use super::prelude::*;

#[derive(Debug, Deserialize)]
pub(super) struct MultiHeadAttention(Options);

/// The names of a projection's input, weight and bias.
type Projection = [&'static str; 3];

const INPUT_PROJECTIONS: [Projection; 3] = [
    ["query", "q_weight", "q_bias"],
    ["key", "k_weight", "k_bias"],
    ["value", "v_weight", "v_bias"],
];
const OUT: Projection = ["merged heads", "out_weight", "out_bias"];

impl MultiHeadAttention {
    /// The queries, keys and values that attention is given.
    fn heads(&self, inputs: &Inputs<'_>) -> [Values; 3] {
        INPUT_PROJECTIONS
            .map(|names| self.split_heads(&project(inputs, &inputs.get(names[0]), names)))
    }

    fn split_heads(&self, x: &Values) -> Values {
        let Options { batch, heads, .. } = self.0;
        let length = x.data.len() / x.width() / batch.max(1);
        swap_middle_axes(x, [batch, length, heads, x.width() / heads])
    }
}

impl Operation for MultiHeadAttention {
    const NAME: &str = "multi_head_attention";
    const INPUTS: &[&str] =
        &["query", "key", "value", "q_weight", "k_weight", "v_weight", "out_weight"];
    const OPTIONAL_INPUTS: &[&str] = &["q_bias", "k_bias", "v_bias", "out_bias", "mask", "keep"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging {
        // Each step of the layer stores its result in the type of the inputs.
        rounds_intermediates: true,
        ..Judging::USUAL
    };
    const FUSIONS: &[Fusion] = &[Fusion::Attention];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::attention::multi_head_attention];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: None,
        clauses: clauses::attention_gradients::multi_head_attention,
    };

    fn check_options(given: &Map<String, Value>) -> Result<(), String> {
        let missing = LAYER_OPTIONS.into_iter().find(|&option| !given.contains_key(option));
        missing.map_or(Ok(()), |option| Err(format!("missing option `{option}`")))
    }

    fn prepare<'a>(&'a self, context: &Context, inputs: &'a Uploaded<'a>) -> Result<Prepared<'a>> {
        let Self(options) = self;
        let mut layer = build_layer(context, inputs, options)?;
        Ok(Box::new(move |context| {
            layer.set_dropout_seed(Seed::new(options.seed).with_offset(options.offset));
            let call = layer
                .call(context, inputs.get("query"), inputs.get("key"), inputs.get("value"))
                .batch(options.batch)
                .mask(inputs.optional("mask"))
                .keep(inputs.optional("keep"))
                .scale(options.scale)
                .causal(options.causal)
                .window(options.window)
                .soft_cap(options.soft_cap);
            Ok(vec![call.run()?])
        }))
    }

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        self.prepare(context, inputs)?(context)
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let mixed = attention(inputs, &self.heads(inputs), self.0);
        vec![project(inputs, &merge_heads(&mixed, inputs, "query"), OUT)]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        let back = |x: &Values, dy: &Values, [input, weight, bias]: Projection| {
            let [dx, d_weight, d_bias] = linear_gradients(x, &inputs.get(weight), dy);
            [(input, dx), (weight, d_weight), (bias, d_bias)]
        };
        let heads = self.heads(inputs);
        let merged = merge_heads(&attention(inputs, &heads, self.0), inputs, "query");
        let [(_, d_merged), of_weight, of_bias] = back(&merged, &inputs.get("gradient.y"), OUT);
        let [dq, dk, dv, d_mask] =
            attention_gradients(inputs, &heads, &self.split_heads(&d_merged), self.0);
        let mut gradients = vec![of_weight, of_bias, ("mask", d_mask)];
        for (projection @ [input, ..], d_heads) in INPUT_PROJECTIONS.into_iter().zip([dq, dk, dv]) {
            let dy = merge_heads(&d_heads, inputs, input);
            gradients.extend(back(&inputs.get(input), &dy, projection));
        }
        // That bias moves all of a query's scores alike, so this would be only rounding.
        for (_, gradient) in gradients.iter_mut().filter(|(name, _)| *name == "k_bias") {
            if self.0.soft_cap.is_none() {
                gradient.data.fill(0.0);
            }
        }
        gradients
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let batch = builder.few();
        let heads = builder.few();
        let [queries, keys] = builder.sizes();
        let head_size = builder.head_size().clamp(16, 64);
        let embed = heads * if builder.is_for_gradients() { head_size / 4 } else { head_size };
        let key_width = builder.pick(&[embed, 19]);
        let value_width = builder.pick(&[embed, 33]);
        for (name, length, width) in
            [("query", queries, embed), ("key", keys, key_width), ("value", keys, value_width)]
        {
            builder.floats(name, dtype, &[batch * length, width], 1.0);
        }
        builder.maybe_alias("key", "query");
        let has_biases = builder.flag();
        let projections = [
            ("q_weight", "q_bias", embed),
            ("k_weight", "k_bias", key_width),
            ("v_weight", "v_bias", value_width),
            ("out_weight", "out_bias", embed),
        ];
        for (weight, bias, width) in projections {
            builder.floats(weight, dtype, &[embed, width], 2.0 / (width as f64).sqrt());
            if has_biases {
                builder.floats(bias, dtype, &[embed], 0.3);
            }
        }
        let mut attrs = masks_and_dropout(builder, dtype, [batch, heads, queries, keys]);
        attrs["batch"] = batch.into();
        attrs["heads"] = heads.into();
        attrs["causal"] = builder.pick(Causal::ALL).name().into();
        attrs
    }
}

fn build_layer(
    context: &Context,
    inputs: &Uploaded<'_>,
    options: &Options,
) -> Result<MultiheadAttention> {
    let features = |name: &str| inputs.get(name).shape().last().copied().unwrap_or(0);
    let projection = |prefix: &str| {
        let weight = format!("{prefix}_weight");
        let bias = format!("{prefix}_bias");
        Linear::from_tensors(context, inputs.get(&weight), inputs.optional(&bias))
            .map_err(|error| about(&format!("{weight} or {bias}"), error))
    };
    let projections = [projection("q")?, projection("k")?, projection("v")?, projection("out")?];
    let mut layer = MultiheadAttention::builder(features("query"), options.heads)
        .kdim(features("key"))
        .vdim(features("value"))
        .dropout(options.dropout)
        .build_from(context, projections)?;
    layer.set_training(true);
    Ok(layer)
}

/// Renames the subject of a mismatch: a layer says only "weight" or "bias", and a case has four.
fn about(subject: &str, error: tensorhal::Error) -> tensorhal::Error {
    let kind = error.kind();
    match error.expected().zip(error.actual()) {
        Some((expected, actual))
            if matches!(kind, ErrorKind::InvalidShape | ErrorKind::InvalidDType) =>
        {
            tensorhal::Error::mismatch(kind, subject, expected, actual)
        }
        _ => error,
    }
}

fn project(inputs: &Inputs<'_>, x: &Values, [_, weight, bias]: Projection) -> Values {
    linear(x, &inputs.get(weight), &inputs.optional(bias))
}

/// With the leading axes of the input `like`.
fn merge_heads(x: &Values, inputs: &Inputs<'_>, like: &str) -> Values {
    let sizes @ [_, heads, _, head_size] = [0, 1, 2, 3].map(|axis| x.shape[axis]);
    let like = inputs.shape(like);
    let shape = [&like[..like.len() - 1], &[heads * head_size]].concat();
    Values { shape, ..swap_middle_axes(x, sizes) }
}

/// Reads `x` as `[a, b, c, d]` and gives `[a, c, b, d]`.
fn swap_middle_axes(x: &Values, [a, b, c, d]: [usize; 4]) -> Values {
    Values::from_fn(vec![a, c, b, d], |index| {
        let in_a = index / d / b / c;
        let in_c = index / d / b % c;
        let in_b = index / d % b;
        let in_d = index % d;
        x.data[((in_a * b + in_b) * c + in_c) * d + in_d]
    })
}
