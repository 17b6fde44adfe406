//! What `layer_norm` and `rms_norm` share: their options, their formula and most of their inputs.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Norm {
    pub(super) eps: f64,
    #[serde(default)]
    pub(super) store_sum: bool,
}

/// What the variance of a row is measured around.
#[derive(PartialEq)]
pub(super) enum Centre {
    Mean,
    Zero,
}

/// `y` and the sum.
pub(super) fn reference(inputs: &Inputs<'_>, eps: f64, centre: Centre) -> Vec<Values> {
    let [gamma, beta, bias, residual] =
        ["gamma", "beta", "bias", "residual"].map(|name| inputs.optional(name));
    let sum = inputs.get("x").map(|index, x| x + term_at(&bias, index) + term_at(&residual, index));
    let width = sum.width();
    let moments = |row: &[f64]| {
        let mean =
            if centre == Centre::Mean { row.iter().sum::<f64>() / width as f64 } else { 0.0 };
        (mean, row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64)
    };
    let moments: Vec<_> = sum.data.chunks(width.max(1)).map(moments).collect();
    let y = sum.map(|index, value| {
        let (mean, variance) = moments[index / width];
        (value - mean) / (variance + eps).sqrt() * term_at(&gamma, index) + term_at(&beta, index)
    });
    vec![y, sum]
}

/// The choices that a norm's further inputs must match, and its options.
pub(super) struct Drawn {
    pub(super) dtype: DType,
    pub(super) width: usize,
    pub(super) scale: f64,
    pub(super) attrs: Value,
}

pub(super) fn generate(draft: &mut Draft<'_>, has_residual: bool) -> Drawn {
    let dtype = draft.dtype(&FLOATS);
    let shape = draft.shape(1);
    let width = shape[shape.len() - 1];
    let scale = draft.scale(dtype);
    let centre = draft.pick(&[0.0, 0.0, 1.0, 8.0]);
    draft.input("x", dtype, &shape, |unit| (centre + unit) * scale);
    draft.input("gamma", dtype, &[width], |unit| 1.0 + unit / 2.0);
    if has_residual {
        draft.floats("residual", dtype, &shape, scale);
        draft.maybe_alias("residual", "x");
    }
    let attrs = json!({"eps": draft.pick(&[1e-5, 1e-12, 1e-6, 0.1]), "store_sum": draft.flag()});
    Drawn { dtype, width, scale, attrs }
}
