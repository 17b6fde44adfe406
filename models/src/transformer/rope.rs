//! The angles of a rotary embedding.
//!
//! They are worked out for the tokens of each pass rather than for the whole context, whose tables
//! could outweigh a small model.

use tensorhal::layers::decoding::Rotary;
use tensorhal::{Context, Tensor};

use crate::{Result, Rope, RopeScaling};

pub(super) struct Angles {
    /// `[tokens, pairs]` each.
    cos: Tensor,
    sin: Tensor,
    /// `[1, tokens]`, counting up.
    rows: Tensor,
    is_interleaved: bool,
}

impl Rope {
    pub(super) fn rotary(&self) -> Rotary {
        let mut rotary = Rotary::new(self.frequencies());
        rotary.is_interleaved = self.is_interleaved;
        if let RopeScaling::Yarn { attention_factor, .. } = self.scaling {
            rotary.amplitude = attention_factor as f32;
        }
        rotary
    }
}

impl Angles {
    pub(super) fn new(context: &Context, rope: &Rope, positions: &[usize]) -> Result<Self> {
        let table = rope.rotary().table(context, positions.iter().copied())?;
        Ok(Self {
            cos: table.slice(0, ..1)?.squeeze(0)?,
            sin: table.slice(0, 1..)?.squeeze(0)?,
            rows: context.arange(0..positions.len() as i64)?.unsqueeze(0)?,
            is_interleaved: rope.is_interleaved,
        })
    }

    /// Rotates `heads [count, tokens, size]`.
    pub(super) fn rotate(&self, context: &Context, heads: &Tensor) -> Result<Tensor> {
        let heads = heads.unsqueeze(0)?;
        let rope = context.rope(&heads, &self.cos, &self.sin, &self.rows);
        Ok(rope.interleaved(self.is_interleaved).run()?.squeeze(0)?)
    }
}
