//! `uniform`: random `f32` values from 0 up to 1.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Uniform {
    shape: Vec<usize>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    offset: u64,
}

impl Operation for Uniform {
    const NAME: &str = "uniform";
    const INPUTS: &[&str] = &[];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::random::uniform];
    const GRADIENTS: Gradients = Gradients::Absent;

    fn call(&self, context: &Context, _: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let seed = Seed::new(self.seed).with_offset(self.offset);
        Ok(vec![context.uniform(&self.shape, DType::F32, 0.0..1.0, seed)?])
    }

    fn reference(&self, _: &Inputs<'_>) -> Vec<Values> {
        vec![Values::from_fn(self.shape.clone(), |index| {
            f64::from(random::word(index, self.seed, self.offset) >> 8) / 2f64.powi(24)
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let shape = builder.shape(0);
        let (seed, offset) = builder.seed_and_offset();
        builder.is_exact = true;
        json!({"shape": shape, "seed": seed, "offset": offset})
    }
}
