//! `dropout`: zeroes elements at random, and scales up the rest.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Dropout {
    #[serde(default)]
    p: f64,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    offset: u64,
}

impl Operation for Dropout {
    const NAME: &str = "dropout";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Dropout];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::random::dropout];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let seed = Seed::new(self.seed).with_offset(self.offset);
        Ok(vec![context.dropout(inputs.get("x"), self.p, seed)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let Self { p, seed, offset } = *self;
        vec![inputs.get("x").map(|index, x| random::dropout(x, index, p, seed, offset))]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(0);
        let (seed, offset) = builder.seed_and_offset();
        // No value is near zero, so a single wrong bit of the mask is far beyond any tolerance.
        builder.input("x", dtype, &shape, |unit| unit + unit.signum());
        json!({"p": builder.pick(&[0.5, 0.1, 0.9, 0.0, 1.0]), "seed": seed, "offset": offset})
    }
}
