//! `residual_add`: the sum that ends a transformer block, with its biases.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResidualAdd {
    mp_size: usize,
    #[serde(default)]
    mlp_after_attn: bool,
    #[serde(default)]
    pre_layer_norm: bool,
    #[serde(default)]
    add_bias: bool,
}

impl Operation for ResidualAdd {
    const NAME: &str = "residual_add";
    const INPUTS: &[&str] = &["hidden", "residual"];
    const OPTIONAL_INPUTS: &[&str] = &["attn_output", "attn_bias", "final_bias"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::ResidualAdd];
    /// The second writes in place.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::rows::residual_add];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let call = context
            .residual_add(inputs.get("hidden"), inputs.get("residual"))
            .attn_output(inputs.optional("attn_output"))
            .attn_bias(inputs.optional("attn_bias"))
            .final_bias(inputs.optional("final_bias"))
            .mp_size(self.mp_size)
            .mlp_after_attn(self.mlp_after_attn)
            .pre_layer_norm(self.pre_layer_norm)
            .add_bias(self.add_bias);
        Ok(vec![if inputs.case.setup.in_place { call.run_in_place()? } else { call.run()? }])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let terms = ["residual", "attn_output", "attn_bias", "final_bias"]
            .map(|name| inputs.optional(name));
        let m = self.mp_size as f64;
        vec![inputs.get("hidden").map(|index, hidden| {
            let [residual, attn_output, attn_bias, final_bias] =
                terms.each_ref().map(|term| term_at(term, index));
            if terms[2].is_none() && terms[3].is_none() {
                hidden + (residual + attn_output) / m
            } else if self.mlp_after_attn && self.pre_layer_norm {
                hidden + (residual + attn_output + attn_bias + final_bias) / m
            } else if self.mlp_after_attn {
                hidden + residual + final_bias
            } else {
                let extra = if self.add_bias { attn_bias / m } else { 0.0 };
                hidden + attn_output + (residual + final_bias) / m + extra
            }
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(1);
        let scale = builder.scale(dtype);
        let vector = &shape[shape.len() - 1..];
        builder.floats("residual", dtype, &shape, scale);
        builder.forbid_broadcast("residual");
        builder.floats("hidden", dtype, &shape, scale);
        builder.maybe_alias("hidden", "residual");
        for (name, shape) in
            [("attn_output", &shape[..]), ("attn_bias", vector), ("final_bias", vector)]
        {
            if builder.flag() {
                builder.floats(name, dtype, shape, scale);
            }
        }
        builder.setup.in_place = variant == 1;
        json!({
            "mp_size": builder.pick(&[1, 2, 3, 4]),
            "mlp_after_attn": builder.flag(),
            "pre_layer_norm": builder.flag(),
            "add_bias": builder.flag(),
        })
    }
}
