//! `rope_and_cache`: rotates queries and keys, and writes the keys and values to slots of a cache.

use super::prelude::*;
use super::rope::{Term, rotate, rounding_of_terms, sum_of_terms};
use crate::setup::{Placement, ViewLayout};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RopeAndCache {
    #[serde(default)]
    interleaved: bool,
}

impl RopeAndCache {
    fn rotated(&self, inputs: &Inputs<'_>, name: &str, join: &dyn Fn([Term; 2]) -> f64) -> Values {
        let x = inputs.get(name);
        rotate(&x, inputs, self.interleaved, &|row| row / x.shape[1], join)
    }
}

impl Operation for RopeAndCache {
    const NAME: &str = "rope_and_cache";
    const INPUTS: &[&str] = &["q", "k", "v", "cos", "sin", "cache", "slots"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y", "cache"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::RopeAndCache];
    /// The second is at reduced precision.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::paged::rope_and_cache];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let [q, k, v, cos, sin, cache, slots] =
            ["q", "k", "v", "cos", "sin", "cache", "slots"].map(|name| inputs.get(name));
        let call = context.rope_and_cache([q, k, v], cos, sin, cache, slots);
        Ok(vec![call.interleaved(self.interleaved).run()?, cache.clone()])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let mut cache = inputs.get("cache");
        let slots = inputs.get("slots");
        let (_, capacity, token) = cache.split_at_axis(1);
        let halves = [self.rotated(inputs, "k", &sum_of_terms), inputs.get("v")];
        for (half, source) in halves.iter().enumerate() {
            for (index, &value) in source.data.iter().enumerate() {
                let slot = slots.data[index / token] as usize;
                cache.data[(half * capacity + slot) * token + index % token] = value;
            }
        }
        vec![self.rotated(inputs, "q", &sum_of_terms), cache]
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        let errors = |name| self.rotated(inputs, name, &|terms| rounding_of_terms(terms, rounding));
        let mut of_cache = inputs.get("cache").map(|_, _| 0.0);
        let slots = inputs.get("slots");
        let (_, _, token) = of_cache.split_at_axis(1);
        for (index, error) in errors("k").data.into_iter().enumerate() {
            of_cache.data[slots.data[index / token] as usize * token + index % token] = error;
        }
        vec![errors("q"), of_cache]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        builder.reduced_if(variant == 1);
        let tokens = builder.size(&[1, 2, 3, 0, 8, 17]);
        let size = if builder.flag() { builder.head_size() } else { builder.size(&[64, 128, 256]) };
        let key_heads = builder.few();
        let heads = key_heads * builder.pick(&[1, 2, 3]);
        let pairs = builder.pick(&[size / 2, size / 2, size / 4]);
        let scale = builder.scale(dtype);
        let table_dtype = builder.pick(&[DType::F32, DType::F32, dtype]);
        let capacity = tokens + builder.size(&[1, 0, 9]);
        let shift = builder.below(8);
        let is_as_in_a_model = !builder.rarely();
        for (name, heads) in [("q", heads), ("k", key_heads), ("v", key_heads)] {
            builder.floats(name, dtype, &[tokens, heads, size], scale);
        }
        builder.floats("cos", table_dtype, &[tokens, pairs], 1.0);
        builder.floats("sin", table_dtype, &[tokens, pairs], 1.0);
        // A cache of NaN exposes a stray write of a number, and a cache of numbers one of NaN.
        let unused = if builder.flag() || builder.is_for_gradients() { scale } else { f64::NAN };
        builder.floats("cache", dtype, &[2, capacity, key_heads, size], unused);
        builder.forbid_broadcast("cache");
        let index_dtype = builder.pick(&[DType::I32, DType::I64]);
        builder.fixed("slots", index_dtype, &[tokens], |at| {
            (capacity - 1 - (at + shift) % capacity) as f64
        });
        if is_as_in_a_model {
            // They are some of the heads of one projection.
            let part =
                ViewLayout { order: vec![0, 1, 2], steps: vec![1; 3], margins: vec![0, 1, 0] };
            let placements = [Placement::View(part), Placement::Nd];
            for (slot, &name) in Self::INPUTS.iter().enumerate() {
                let placement = placements[usize::from(slot > 2)].clone();
                builder.setup.layouts.insert(name.to_owned(), placement);
            }
        } else {
            builder.maybe_alias("v", "k");
        }
        json!({"interleaved": builder.flag()})
    }
}
