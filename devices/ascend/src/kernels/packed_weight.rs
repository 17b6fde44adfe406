//! A quantised weight that has been packed: its rows, and the values that they decode to.

use std::ops::Range;

use super::Operands;
use crate::arguments::Quants;
use crate::fast_paths::FastPath;
use crate::operators::AscendAntiQuant;
use crate::quantized::{GROUP, Planes};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer};

/// A weight is decoded in this many bands, so that the floats take less room than the blocks do.
const BANDS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct PackedWeight {
    /// `[N, K]`
    pub(super) quants: Quants,
    /// `[N, K / 32]`
    pub(super) scales: AscendView,
}

impl PackedWeight {
    pub(super) fn of(
        planner: &mut Planner,
        operands: Operands<'_>,
        slot: usize,
    ) -> Result<Self, Reason> {
        let desc = operands.input_desc(slot)?;
        let buffer = Buffer::Input(slot);
        let planes = Planes::of(desc)?;
        if desc.alignment() < Quants::ALIGNMENT {
            return Err("the packed weight is not aligned".into());
        }
        if !planner.try_fast_path(FastPath::PackedBlocks(planes.scheme)) {
            return Err(format!("this CANN failed a trial of {} weights", planes.scheme).into());
        }
        let rows = desc.shape()[0];
        let groups = desc.shape()[1] / GROUP;
        let row_words = groups * planes.group_bytes() / DataType::I32.bytes();
        let words = AscendView::new(buffer, DataType::I32, &[rows, row_words]);
        let offset = planes.scales_offset_bytes() / DataType::F16.bytes();
        let scales =
            AscendView { offset, ..AscendView::new(buffer, DataType::F16, &[rows, groups]) };
        Ok(Self { quants: Quants { words, dtype: planes.quant, is_transposed: false }, scales })
    }

    /// `[N, K]`
    pub(super) fn sizes(self) -> [usize; 2] {
        [self.scales.shape[0], self.scales.shape[1] * GROUP]
    }

    /// Cuts it into `count` pieces or fewer, each with the range of its rows. Each starts aligned.
    pub(super) fn pieces(self, count: usize) -> impl Iterator<Item = (Range<usize>, Self)> {
        let [all, _] = self.sizes();
        let step = all.div_ceil(count).next_multiple_of(Quants::ALIGNMENT);
        (0..all).step_by(step).map(move |first| {
            let rows = first..all.min(first + step);
            (rows.clone(), self.map_planes(|plane| plane.sliced(0, rows.clone())))
        })
    }

    pub(super) fn bands(self) -> impl Iterator<Item = (Range<usize>, Self)> {
        self.pieces(BANDS)
    }

    /// A copy of some of its columns, which start on a multiple of 64 and end on a block.
    pub(super) fn columns(self, planner: &mut Planner, columns: Range<usize>) -> Self {
        let [_, all] = self.sizes();
        self.map_planes(|plane| {
            let [first, end] = [columns.start, columns.end].map(|at| at * plane.shape[1] / all);
            planner.contiguous(plane.sliced(1, first..end))
        })
    }

    /// The weight with `select` applied to each plane.
    fn map_planes(self, mut select: impl FnMut(AscendView) -> AscendView) -> Self {
        let quants = Quants { words: select(self.quants.words), ..self.quants };
        Self { quants, scales: select(self.scales) }
    }

    /// Its values in `dtype`, rounded once.
    pub(super) fn decoded(self, planner: &mut Planner, dtype: DataType) -> AscendView {
        // This operator's scales run along the wrong axis, so it only widens.
        let x = self.quants;
        let scale = planner.full(DataType::F32, &[1], 1.0);
        let dst_type = DataType::F16.code();
        let quants = planner.compute(DataType::F16, &self.sizes(), |y| AscendAntiQuant {
            x,
            scale,
            offset: None,
            dst_type,
            sqrt_mode: false,
            y,
        });
        let [quants, scales] = [quants, self.scales].map(|factor| match dtype {
            DataType::F16 => factor,
            _ => planner.widen(factor),
        });
        let values = planner.mul(quants.split(1, GROUP), scales.unsqueezed(2));
        let values = planner.cast(values, dtype);
        planner.reshape(values, &self.sizes())
    }
}

pub(super) fn gather(
    planner: &mut Planner,
    operands: Operands<'_>,
    axis: usize,
) -> Result<AscendView, Reason> {
    let table = PackedWeight::of(planner, operands, 0)?;
    let index = operands.input(1)?;
    if axis != 0 {
        return Err("only the rows of a quantised weight can be gathered".into());
    }
    let rows = table.map_planes(|plane| planner.gather(plane, 0, index));
    Ok(rows.decoded(planner, operands.output(0)?.dtype))
}

pub(super) fn decode(planner: &mut Planner, operands: Operands<'_>) -> Result<(), Reason> {
    let weight = PackedWeight::of(planner, operands, 0)?;
    let output = operands.output(0)?;
    if DataType::of(operands.input_desc(0)?.dtype()) != Some(output.dtype) {
        return Err("blocks decode only to their own type".into());
    }
    for (rows, band) in weight.bands() {
        planner.with_scoped_temporaries(|planner| {
            let values = band.decoded(planner, output.dtype);
            planner.copy(output.sliced(0, rows), values);
        });
    }
    Ok(())
}
