//! `rope_and_cache`: rotates queries and keys, and writes the keys and values to slots of a cache.

use super::prelude::*;
use super::rope::{Term, rounding_of_terms, sum_of_terms, turn};
use crate::setup::{Placement, View};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RopeAndCache {
    #[serde(default)]
    interleaved: bool,
}

impl RopeAndCache {
    fn turned(&self, inputs: &Inputs<'_>, name: &str, join: &dyn Fn([Term; 2]) -> f64) -> Values {
        let x = inputs.get(name);
        turn(&x, inputs, self.interleaved, &|row| row / x.shape[1], join)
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
        let (_, capacity, token) = cache.around(1);
        let halves = [self.turned(inputs, "k", &sum_of_terms), inputs.get("v")];
        for (half, source) in halves.iter().enumerate() {
            for (index, &value) in source.data.iter().enumerate() {
                let slot = slots.data[index / token] as usize;
                cache.data[(half * capacity + slot) * token + index % token] = value;
            }
        }
        vec![self.turned(inputs, "q", &sum_of_terms), cache]
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        let errors = |name| self.turned(inputs, name, &|terms| rounding_of_terms(terms, rounding));
        let mut of_cache = inputs.get("cache").map(|_, _| 0.0);
        let slots = inputs.get("slots");
        let (_, _, token) = of_cache.around(1);
        for (index, error) in errors("k").data.into_iter().enumerate() {
            of_cache.data[slots.data[index / token] as usize * token + index % token] = error;
        }
        vec![errors("q"), of_cache]
    }

    fn generate(draft: &mut Draft<'_>, variant: usize) -> Value {
        let dtype = draft.dtype(&FLOATS);
        draft.reduced_if(variant == 1);
        let tokens = draft.size(&[1, 2, 3, 0, 8, 17]);
        let size = if draft.flag() { draft.head_size() } else { draft.size(&[64, 128, 256]) };
        let key_heads = draft.few();
        let heads = key_heads * draft.pick(&[1, 2, 3]);
        let pairs = draft.pick(&[size / 2, size / 2, size / 4]);
        let scale = draft.scale(dtype);
        let table_dtype = draft.pick(&[DType::F32, DType::F32, dtype]);
        let capacity = tokens + draft.size(&[1, 0, 9]);
        let shift = draft.below(8);
        let is_as_in_a_model = !draft.rarely();
        for (name, heads) in [("q", heads), ("k", key_heads), ("v", key_heads)] {
            draft.floats(name, dtype, &[tokens, heads, size], scale);
        }
        draft.floats("cos", table_dtype, &[tokens, pairs], 1.0);
        draft.floats("sin", table_dtype, &[tokens, pairs], 1.0);
        // NaN shows any write to another slot, and a number shows one of NaN.
        let unused = if draft.flag() || draft.is_gentle() { scale } else { f64::NAN };
        draft.floats("cache", dtype, &[2, capacity, key_heads, size], unused);
        draft.unrepeated("cache");
        let index_dtype = draft.pick(&[DType::I32, DType::I64]);
        draft.fixed("slots", index_dtype, &[tokens], |at| {
            (capacity - 1 - (at + shift) % capacity) as f64
        });
        if is_as_in_a_model {
            // They are some of the heads of one projection.
            let part = View { order: vec![0, 1, 2], steps: vec![1; 3], margins: vec![0, 1, 0] };
            let placements = [Placement::View(part), Placement::Nd];
            for (slot, &name) in Self::INPUTS.iter().enumerate() {
                let placement = placements[usize::from(slot > 2)].clone();
                draft.setup.layouts.insert(name.to_owned(), placement);
            }
        } else {
            draft.maybe_alias("v", "k");
        }
        json!({"interleaved": draft.flag()})
    }
}
