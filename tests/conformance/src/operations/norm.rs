//! What `layer_norm` and `rms_norm` share: their options, their formula and most of their inputs.

use super::linear::dot;
use super::prelude::*;
use crate::tolerance::rms;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Norm {
    pub(super) eps: f64,
    #[serde(default)]
    pub(super) store_sum: bool,
}

/// What the variance of a row is measured around.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Centre {
    Mean,
    Zero,
}

/// The sum that is normalised, and the centre and the deviation of each of its rows.
fn moments(inputs: &Inputs<'_>, eps: f64, centre: Centre) -> (Values, Vec<(f64, f64)>) {
    let [bias, residual] = ["bias", "residual"].map(|name| inputs.optional(name));
    let sum = inputs.get("x").map(|index, x| x + term_at(&bias, index) + term_at(&residual, index));
    let width = sum.width();
    let of_row = |row: &[f64]| {
        let mean =
            if centre == Centre::Mean { row.iter().sum::<f64>() / width as f64 } else { 0.0 };
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64;
        (mean, (variance + eps).sqrt())
    };
    let moments = sum.data.chunks(width.max(1)).map(of_row).collect();
    (sum, moments)
}

/// `y` and the sum.
pub(super) fn reference(inputs: &Inputs<'_>, eps: f64, centre: Centre) -> Vec<Values> {
    let [gamma, beta] = ["gamma", "beta"].map(|name| inputs.optional(name));
    let (sum, moments) = moments(inputs, eps, centre);
    let y = sum.map(|index, value| {
        let (mean, deviation) = moments[index / sum.width()];
        (value - mean) / deviation * term_at(&gamma, index) + term_at(&beta, index)
    });
    vec![y, sum]
}

pub(super) fn gradients(
    inputs: &Inputs<'_>,
    eps: f64,
    centre: Centre,
) -> Vec<(&'static str, Values)> {
    let [gamma, dy, d_sum] = ["gamma", "gradient.y", "gradient.sum"].map(|it| inputs.optional(it));
    let (sum, moments) = moments(inputs, eps, centre);
    let width = sum.width();
    let normal = sum.map(|at, value| (value - moments[at / width].0) / moments[at / width].1);
    let dy = sum.map(|at, _| term_at(&dy, at));
    let d_normal = dy.map(|at, dy| dy * term_at(&gamma, at));
    // What reaches an element by way of its row's mean, and of its deviation.
    let by_moments = |row| {
        let total = if centre == Centre::Mean { d_normal.row(row).iter().sum() } else { 0.0 };
        (total / width as f64, dot(d_normal.row(row), normal.row(row)) / width as f64)
    };
    let by_moments: Vec<_> = (0..moments.len()).map(by_moments).collect();
    let dx = d_normal.map(|at, direct| {
        let (by_mean, by_deviation) = by_moments[at / width];
        let (_, deviation) = moments[at / width];
        (direct - by_mean - normal.data[at] * by_deviation) / deviation + term_at(&d_sum, at)
    });
    vec![
        ("gamma", dy.map(|at, dy| dy * normal.data[at]).sum_of_rows()),
        ("beta", dy.sum_of_rows()),
        ("bias", dx.sum_of_rows()),
        ("residual", dx.clone()),
        ("x", dx),
    ]
}

/// Each addition may be rounded, then the normalised value, and then its product with `gamma`. The
/// moments are still taken in `f32`.
pub(super) fn rounding_errors(
    inputs: &Inputs<'_>,
    eps: f64,
    centre: Centre,
    rounding: Rounding,
) -> Vec<Values> {
    let gamma = inputs.optional("gamma");
    let added = ["bias", "residual"].map(|name| inputs.optional(name));
    let of_sum = inputs.get("x").map(|index, x| {
        let reach = added.iter().fold(x.abs(), |reach, term| reach + term_at(term, index).abs());
        added.iter().flatten().count() as f64 * rounding.of(reach)
    });
    // Neither a row's mean nor its deviation moves by more than the RMS of its errors.
    let of_moments: Vec<_> = of_sum.data.chunks(of_sum.width().max(1)).map(rms).collect();
    let (sum, moments) = moments(inputs, eps, centre);
    let of_y = sum.map(|index, value| {
        let row = index / sum.width();
        let gamma = term_at(&gamma, index).abs();
        let (mean, deviation) = moments[row];
        let normal = ((value - mean) / deviation).abs();
        let moved_moments = of_moments[row] * (f64::from(centre == Centre::Mean) + normal);
        let of_normal = (of_sum.data[index] + moved_moments) / deviation + rounding.of(normal);
        of_normal * gamma + rounding.of(normal * gamma)
    });
    vec![of_y, of_sum]
}

/// The choices that a norm's further inputs must match, and its options.
pub(super) struct Generated {
    pub(super) dtype: DType,
    pub(super) width: usize,
    pub(super) scale: f64,
    pub(super) attrs: Value,
}

pub(super) fn generate(builder: &mut CaseBuilder<'_>, has_residual: bool) -> Generated {
    let dtype = builder.dtype(&FLOATS);
    let mut shape = builder.shape(1);
    let last = shape.len() - 1;
    // In a narrower row the terms of the gradient all but cancel, however large they are.
    if builder.is_for_gradients() {
        shape[last] = shape[last].max(3);
    }
    let width = shape[last];
    let scale = builder.scale(dtype);
    let centre =
        builder.pick(&[0.0, 0.0, 1.0, if builder.is_for_gradients() { -2.0 } else { 8.0 }]);
    builder.input("x", dtype, &shape, |unit| (centre + unit) * scale);
    builder.input("gamma", dtype, &[width], |unit| 1.0 + unit / 2.0);
    if has_residual {
        builder.floats("residual", dtype, &shape, scale);
        builder.maybe_alias("residual", "x");
    }
    let attrs =
        json!({"eps": builder.pick(&[1e-5, 1e-12, 1e-6, 0.1]), "store_sum": builder.flag()});
    Generated { dtype, width, scale, attrs }
}
