//! `cumulative_sum`: running totals along one axis.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CumulativeSum {
    #[serde(default = "last_axis")]
    axis: isize,
}

impl Operation for CumulativeSum {
    const NAME: &str = "cumulative_sum";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::CumulativeSum];
    /// The first is along the last axis, and the second along any.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] =
        &[clauses::lines::cumulative_sum, clauses::integers::cumulative_sum];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.cumulative_sum(inputs.get("x"), self.axis)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let mut y = inputs.get("x");
        let (_, length, stride) = y.split_at_axis(self.axis);
        for index in (0..y.data.len()).filter(|index| !(index / stride).is_multiple_of(length)) {
            y.data[index] += y.data[index - stride];
        }
        vec![y]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&NUMBERS);
        let shape = builder.shape(1);
        if dtype.is_index() {
            // Sums must not wrap, and should pass what an `f32` holds.
            let reach = builder.pick(&[3.0, if dtype == DType::I32 { 1e6 } else { 1e12 }]);
            builder.input("x", dtype, &shape, |unit| ((unit + 0.01) * reach).round());
        } else if builder.flag() {
            builder.any_values("x", dtype, &shape);
        } else {
            // Terms of one sign, which a 16-bit total would soon stop noticing.
            builder.input("x", dtype, &shape, |unit| 1.0 + unit / 2.0);
        }
        json!({"axis": if variant == 0 { -1 } else { builder.below(shape.len()) as isize }})
    }
}
