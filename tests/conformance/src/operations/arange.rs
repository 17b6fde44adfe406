//! `arange`: consecutive integers.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Arange {
    #[serde(default)]
    start: i64,
    end: i64,
}

impl Operation for Arange {
    const NAME: &str = "arange";
    const INPUTS: &[&str] = &[];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::indexing::arange];
    const GRADIENTS: Gradients = Gradients::Absent;

    fn call(&self, context: &Context, _: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.arange(self.start..self.end)?])
    }

    fn reference(&self, _: &Inputs<'_>) -> Vec<Values> {
        let length = (self.start..self.end).count();
        vec![Values::from_fn(vec![length], |index| self.start as f64 + index as f64)]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let [length] = builder.sizes();
        let start = builder.pick(&[0, 5, -3, 1i64 << 40]);
        json!({"start": start, "end": start + length as i64})
    }
}
