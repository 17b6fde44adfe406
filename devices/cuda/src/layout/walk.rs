//! Fits several views to one space with as few axes as they allow, which saves kernels a division
//! for each axis that is merged away.

use super::{Addresses, Axis, CudaView, Place};
use crate::parameters::{Access, CHUNK, Divisor, Element, MAX_ROW_AXES, Operand, Space};

/// ND is addressed as NZ with a single strip, 2⁶² columns wide.
const ENDLESS_STRIP_SHIFT: i64 = 62;

/// What becomes of the last axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Columns {
    /// It may be merged with the axes before it.
    Any,
    /// It stays as it is, because the kernel works along it.
    Kept,
}

/// A kernel's [`Operand`] before its address is known. The default is an absent operand.
#[derive(Clone, Copy, Default)]
pub(crate) struct OperandLayout {
    operand: Operand,
    place: Option<Place>,
}

impl OperandLayout {
    pub(crate) fn at(&self, addresses: &Addresses<'_>) -> Operand {
        let address = self.place.map_or(0, |place| place.at(addresses));
        Operand { address, ..self.operand }
    }

    /// Whether it is absent, or ND with whole chunks that are aligned vectors.
    pub(crate) fn is_plain_vector(&self) -> bool {
        self.place.is_none()
            || (self.operand.access == Access::Vector && self.operand.strip_stride == 0)
    }

    /// For a kernel that adds multiples of `step` elements to the address, which may misalign
    /// vectors.
    pub(crate) fn indexed_by(mut self, step: i64) -> Self {
        let element = self.operand.element;
        if self.operand.access == Access::Vector && !keeps_alignment(element, step as usize) {
            self.operand.access = Access::Single;
        }
        self
    }

    /// `view` with each of its axes kept, after leading ones up to `rank`.
    pub(crate) fn unmerged(view: Option<&CudaView>, rank: usize) -> Self {
        let Some(view) = view else { return Self::default() };
        let strides: Vec<_> = (0..rank).map(|axis| view.stride(axis, rank)).collect();
        Self::new(view, &strides[..rank - 1], strides[rank - 1])
    }

    pub(crate) fn new(view: &CudaView, row_strides: &[usize], column_stride: usize) -> Self {
        let is_aligned = view.alignment() >= vector_bytes(view.element)
            && row_strides.iter().all(|&stride| keeps_alignment(view.element, stride))
            && view.strips.is_none_or(|strips| strips.width >= CHUNK);
        let operand = Operand {
            address: 0,
            row_strides: padded(row_strides.iter().map(|&stride| stride as i64)),
            column_stride: column_stride as i64,
            strip_stride: view.strips.map_or(0, |strips| strips.stride as i64),
            strip_shift: view
                .strips
                .map_or(ENDLESS_STRIP_SHIFT, |strips| strips.width.ilog2().into()),
            element: view.element,
            access: match column_stride {
                0 => Access::Repeated,
                1 if is_aligned => Access::Vector,
                _ => Access::Single,
            },
        };
        Self { operand, place: Some(view.place()) }
    }
}

fn vector_bytes(element: Element) -> usize {
    (CHUNK * element.bytes()).min(16)
}

fn keeps_alignment(element: Element, step: usize) -> bool {
    (step * element.bytes()).is_multiple_of(vector_bytes(element))
}

fn padded<T: Default>(mut values: impl Iterator<Item = T>) -> [T; MAX_ROW_AXES] {
    std::array::from_fn(|_| values.next().unwrap_or_default())
}

impl Divisor {
    /// The multiplier is the reciprocal, rounded up to 64 bits, which is exact for every dividend
    /// below 2⁶³ (Granlund and Montgomery, 1994).
    pub(crate) fn new(value: usize) -> Self {
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (1u128 << (63 + shift)).div_ceil(value.max(1) as u128) as u64;
        Self { value: value as i64, multiplier, shift: shift.into() }
    }
}

impl Space {
    pub(crate) fn new(
        row_sizes: impl ExactSizeIterator<Item = usize> + Clone,
        width: usize,
    ) -> Self {
        Self {
            rank: row_sizes.len() as i64,
            rows: row_sizes.clone().product::<usize>() as i64,
            sizes: padded(row_sizes.map(Divisor::new)),
            width: width as i64,
            chunks_per_row: Divisor::new(width.div_ceil(CHUNK)),
        }
    }

    pub(crate) fn chunks(&self) -> usize {
        self.rows as usize * self.chunks_per_row.value as usize
    }

    /// Whether every chunk of `operands` is whole, and an aligned vector in ND.
    pub(crate) fn is_aligned(&self, operands: &[OperandLayout]) -> bool {
        (self.width as usize).is_multiple_of(CHUNK)
            && operands.iter().all(OperandLayout::is_plain_vector)
    }
}

/// Drops axes of size 1, and joins neighbours that every view steps through evenly. The order of
/// the elements stays.
pub(crate) fn merged<const N: usize>(
    axes: impl Iterator<Item = Axis<[usize; N]>>,
) -> Vec<Axis<[usize; N]>> {
    let mut merged = Vec::<Axis<_>>::new();
    for inner in axes.filter(|axis| axis.size > 1) {
        match merged.last_mut() {
            Some(outer) if outer.stride == inner.stride.map(|stride| stride * inner.size) => {
                *outer = Axis { size: outer.size * inner.size, ..inner };
            }
            _ => merged.push(inner),
        }
    }
    merged
}

/// The space of `shape`, and `views`, which broadcast to it, as its operands.
pub(crate) fn walk<const N: usize>(
    shape: &[usize],
    columns: Columns,
    views: [Option<&CudaView>; N],
) -> (Space, [OperandLayout; N]) {
    let mut axes = shape.iter().enumerate().map(|(axis, &size)| {
        let stride = views.map(|view| view.map_or(0, |view| view.stride(axis, shape.len())));
        Axis { size, stride }
    });
    let has_strips = views.iter().flatten().any(|view| view.has_strips());
    let kept = if columns == Columns::Kept || has_strips { axes.next_back() } else { None };
    let mut rows = merged(axes);
    let last = kept.or_else(|| rows.pop()).unwrap_or(Axis { size: 1, stride: [0; N] });

    let operands = std::array::from_fn(|n| {
        let row_strides: Vec<_> = rows.iter().map(|axis| axis.stride[n]).collect();
        views[n].map_or_else(OperandLayout::default, |view| {
            OperandLayout::new(view, &row_strides, last.stride[n])
        })
    });
    (Space::new(rows.iter().map(|axis| axis.size), last.size), operands)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_by_a_divisor_divides_exactly() {
        const LARGEST: u64 = i64::MAX as u64;
        let near_powers = (1..62).flat_map(|power| [-1, 0, 1].map(|by| (1 << power) + by));
        for value in near_powers.chain([7, 641, 1_000_003, i64::MAX]).map(i64::cast_unsigned) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            let last_multiple = LARGEST / value * value;
            for dividend in [0, value - 1, value, last_multiple - 1, last_multiple, LARGEST] {
                let high = (u128::from(2 * dividend) * u128::from(multiplier)) >> 64;
                assert_eq!(high as u64 >> shift, dividend / value, "{dividend} / {value}");
            }
        }
    }
}
