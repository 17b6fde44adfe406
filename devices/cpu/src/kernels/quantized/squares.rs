//! A quantised weight as squares of 32 rows by 32 columns, which a backward product transposes.

use std::ops::Range;

use super::Weight;
use super::schemes::{GROUP, Group, Scheme, load_group, prefetch_group};
use crate::layout::Operand;
use crate::simd::*;

/// The fewest rows that are both whole panels and whole groups.
pub(super) fn row_alignment<S: Isa>() -> usize {
    S::PANEL_WIDTH.max(GROUP)
}

/// The squares of a few of the weight's panels, as part of a block.
pub(super) struct Squares<'a> {
    panels: &'a [&'a [u8]],
    /// The groups along the weight's rows.
    pub(super) across: Range<usize>,
    /// The squares that these panels make up, counted from the top of the block.
    pub(super) down: Range<usize>,
    /// The squares from the top of the block to its bottom.
    pub(super) all_down: usize,
}

impl Squares<'_> {
    /// Visits a block whose `columns` are whole groups, and whose `rows` start at a multiple of
    /// [`row_alignment`]. `scratch` has room for that many.
    pub(super) fn visit<S: Isa>(
        weight: Weight,
        operand: Operand<'_>,
        [rows, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
        mut visit: impl FnMut(&Squares<'_>),
    ) {
        let all_down = rows.len().div_ceil(GROUP);
        for top in rows.clone().step_by(row_alignment::<S>()) {
            let mut panels = [&[][..]; GROUP / 8];
            let mut scratch = &mut *scratch;
            let count = (rows.end - top).min(row_alignment::<S>()).div_ceil(S::PANEL_WIDTH);
            for (index, panel) in (top / S::PANEL_WIDTH..).zip(&mut panels[..count]) {
                let buffer = scratch.split_off_mut(..weight.scratch_length::<S>());
                let buffer = buffer.expect("there is room for each panel");
                *panel = weight.part_of_panel::<S>(operand, index, &columns, buffer);
            }
            let first = (top - rows.start) / GROUP;
            visit(&Squares {
                panels: &panels[..count],
                across: columns.start / GROUP..columns.end / GROUP,
                down: first..all_down.min(first + row_alignment::<S>() / GROUP),
                all_down,
            });
        }
    }

    /// The strips in the square that is `down`. It may reach beyond the last panel, where it would
    /// meet only zeros.
    #[inline(always)]
    pub(super) fn strips<S: Isa>(&self, down: usize) -> usize {
        (GROUP / S::LANES).min(self.panels.len() * S::TILE_VECTORS - self.first_strip::<S>(down))
    }

    #[inline(always)]
    pub(super) fn group<S: Isa, Q: Scheme>(
        &self,
        simd: S,
        [down, across]: [usize; 2],
        strip: usize,
    ) -> Group<S> {
        let (panel, strip) = self.find::<S>(down, strip);
        load_group::<S, Q>(simd, panel, strip, across)
    }

    #[inline(always)]
    pub(super) fn prefetch_group<S: Isa, Q: Scheme>(
        &self,
        simd: S,
        [down, across]: [usize; 2],
        strip: usize,
    ) {
        let (panel, strip) = self.find::<S>(down, strip);
        prefetch_group::<S, Q>(simd, panel, strip, across);
    }

    /// The panel that has a `strip` of a square, and which of the panel's strips that is.
    #[inline(always)]
    fn find<S: Isa>(&self, down: usize, strip: usize) -> (&[u8], usize) {
        let strip = self.first_strip::<S>(down) + strip;
        (self.panels[strip / S::TILE_VECTORS], strip % S::TILE_VECTORS)
    }

    #[inline(always)]
    fn first_strip<S: Isa>(&self, down: usize) -> usize {
        (down - self.down.start) * (GROUP / S::LANES)
    }
}
