//! Attention's window and soft cap. A call with neither never runs on the kernels for them.

use std::ops::Range;

use super::{MAX_LENGTH, Shape};
use crate::decline::{Planning, Stop};
use crate::parameters::{AttentionCall, Causality, LimitedAttentionCall};

/// Without staged masks a score is scaled only inside the exponential, which needs a scale in this
/// range.
const ORDINARY_SCALES: Range<f64> = 1e-30..1e30;

#[derive(Clone, Copy)]
pub(crate) struct ScoreLimits {
    pub(crate) window: Option<usize>,
    pub(crate) soft_cap: Option<f64>,
}

impl ScoreLimits {
    /// Drops a window that hides nothing, so that a short prompt keeps the fastest kernels.
    pub(super) fn for_shape(self, shape: Shape) -> Self {
        Self { window: self.window.filter(|&it| it < shape.keys.max(shape.queries)), ..self }
    }

    pub(super) fn is_limited(self) -> bool {
        self.window.is_some() || self.soft_cap.is_some()
    }

    /// The most keys that the queries of a head see between them.
    pub(super) fn visible_keys(self, shape: Shape, causality: Causality) -> usize {
        let sides = if causality == Causality::None { 2 } else { 1 };
        self.window.map_or(shape.keys, |window| shape.keys.min(sides * window + shape.queries))
    }

    /// What the softmax multiplies scores by. A cap takes the place of `scale`, which then goes
    /// inside `tanh`.
    pub(super) fn outer_scale(self, scale: f64) -> f64 {
        self.soft_cap.unwrap_or(scale)
    }

    pub(super) fn has_ordinary_scale(self, scale: f64) -> bool {
        ORDINARY_SCALES.contains(&self.outer_scale(scale))
    }

    /// Without a window, this is longer than any distance from a query to a key.
    pub(super) fn window_length(self) -> usize {
        self.window.unwrap_or(MAX_LENGTH).min(MAX_LENGTH)
    }

    pub(super) fn scale_over_cap(self, scale: f64) -> Planning<f32> {
        let ratio = self.soft_cap.map_or(1.0, |cap| scale / cap) as f32;
        if scale != 0.0 && !ratio.is_normal() {
            return Err(Stop::Declined("its scale and its soft cap are too far apart for f32"));
        }
        Ok(ratio)
    }

    /// A function that adds the limits to a call, or `None` if there are none.
    pub(super) fn for_kernel(
        self,
        scale: f64,
    ) -> Planning<Option<impl Fn(AttentionCall) -> LimitedAttentionCall + Send + Sync + use<>>>
    {
        let scale_over_cap = self.scale_over_cap(scale)?;
        let window = self.window_length() as i32;
        let is_capped = self.soft_cap.is_some();
        let limited =
            move |attention| LimitedAttentionCall { attention, window, scale_over_cap, is_capped };
        Ok(self.is_limited().then_some(limited))
    }
}
