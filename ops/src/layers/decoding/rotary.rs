//! Rotary embeddings, and their tables on the device.

use tensorhal_hal::Result;

use crate::{Context, Tensor};

/// A rotary position embedding, as [`Context::rope`] applies it. Start from [`new`](Self::new) and
/// set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotary {
    /// The radians that each pair turns by from one position to the next.
    pub frequencies: Vec<f32>,
    /// Multiplies the cosines and sines.
    pub amplitude: f32,
    /// Pairs are neighbours, rather than one from each half.
    pub is_interleaved: bool,
}

impl Rotary {
    /// Rotates halves, with an amplitude of 1.
    pub fn new(frequencies: impl IntoIterator<Item = f32>) -> Self {
        Self { frequencies: Vec::from_iter(frequencies), amplitude: 1.0, is_interleaved: false }
    }

    /// The cosines and then the sines of `positions`, as `f32` `[2, positions, pairs]`. Angles are
    /// `f32` too, because models were trained with that rounding.
    pub fn table(
        &self,
        context: &Context,
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<Tensor> {
        let mut cosines = Vec::new();
        let mut sines = Vec::new();
        let mut count = 0;
        for position in positions {
            for frequency in &self.frequencies {
                let (sin, cos) = (position as f32 * frequency).sin_cos();
                cosines.push(self.amplitude * cos);
                sines.push(self.amplitude * sin);
            }
            count += 1;
        }
        cosines.append(&mut sines);
        context.tensor(&[2, count, self.frequencies.len()], &cosines)
    }
}

/// A rotary table on the device. It grows with the longest sequence, since a table for the whole
/// context could outweigh a small model.
#[derive(Debug)]
pub(super) struct Table {
    rotary: Rotary,
    values: Tensor,
}

/// The cosines and sines for one step's tokens, `[tokens, pairs]` each.
#[derive(Debug)]
pub(super) struct Angles {
    pub(super) cos: Tensor,
    pub(super) sin: Tensor,
    pub(super) is_interleaved: bool,
}

impl Table {
    pub(super) fn new(context: &Context, rotary: Rotary) -> Result<Self> {
        Ok(Self { values: rotary.table(context, [])?, rotary })
    }

    /// A graph keeps the table that it was captured with, so `positions` must cover all its
    /// replays.
    pub(super) fn cover(&mut self, context: &Context, positions: usize) -> Result<()> {
        if self.values.shape()[1] < positions {
            self.values = self.rotary.table(context, 0..positions)?;
        }
        Ok(())
    }

    pub(super) fn angles(&self, context: &Context, positions: &Tensor) -> Result<Angles> {
        let [cos, sin] = super::cache::halves(&context.gather(&self.values, 1, positions)?)?;
        Ok(Angles { cos, sin, is_interleaved: self.rotary.is_interleaved })
    }
}
