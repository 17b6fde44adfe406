//! Attention's window and soft cap. A call with neither never meets their kernels.

use super::{MAX_LENGTH, Shape};
use crate::parameters::{AttentionCall, Causality, LimitedAttentionCall};
use crate::plan::{Planning, Stop};

#[derive(Clone, Copy)]
pub(crate) struct ScoreLimits {
    pub(crate) window: Option<usize>,
    pub(crate) soft_cap: Option<f64>,
}

impl ScoreLimits {
    /// Without a window that hides nothing, so that a short prompt keeps the fastest kernels.
    pub(super) fn for_shape(self, shape: Shape) -> Self {
        Self { window: self.window.filter(|&it| it < shape.keys.max(shape.queries)), ..self }
    }

    /// The most keys that the queries of a head see between them.
    pub(super) fn visible_keys(self, shape: Shape, causality: Causality) -> usize {
        let sides = if causality == Causality::None { 2 } else { 1 };
        self.window.map_or(shape.keys, |window| shape.keys.min(sides * window + shape.queries))
    }

    pub(super) fn scale_over_cap(self, scale: f64) -> Planning<f32> {
        let ratio = self.soft_cap.map_or(1.0, |cap| scale / cap) as f32;
        if scale != 0.0 && !ratio.is_normal() {
            return Err(Stop::Declined("its scale and its soft cap are too far apart for f32"));
        }
        Ok(ratio)
    }

    /// What adds the limits to a call, if there are any.
    pub(super) fn for_kernel(
        self,
        scale: f64,
    ) -> Planning<Option<impl Fn(AttentionCall) -> LimitedAttentionCall + Send + Sync + use<>>>
    {
        let scale_over_cap = self.scale_over_cap(scale)?;
        let window = self.window.unwrap_or(MAX_LENGTH) as i32;
        let is_capped = self.soft_cap.is_some();
        let limited =
            move |attention| LimitedAttentionCall { attention, window, scale_over_cap, is_capped };
        Ok((self.window.is_some() || is_capped).then_some(limited))
    }
}
