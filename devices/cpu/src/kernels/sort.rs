//! Sorting lines, or finding their top k.
//!
//! Each value becomes an unsigned key in the wanted order, with its index in the bits below. No two
//! such entries are equal, so any sort of them is stable.

use bytemuck::Pod;
use tensorhal_hal::{DType, OpDesc};

use super::BodyOrReason;
use super::reduce::lines_along;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Tile, Tiling, scratch_for_numbers};
use crate::simd::*;

/// The values that are tested against the threshold together, with a bit for each.
const GROUP: usize = u32::BITS as usize;
/// Candidates are pruned at most once for this many new ones.
const MIN_SPARE_ENTRIES: usize = 4 * GROUP;
/// A sort takes about this many passes' worth of time over each element that it keeps.
const WORK_PER_KEPT: usize = 32;

/// A number that can be put in order.
trait SortKey: Number {
    type Key: Copy + Ord + Into<u64> + std::ops::Not<Output = Self::Key>;

    /// Keys ascend as the values do.
    fn key(self) -> Self::Key;
}

impl SortKey for f32 {
    type Key = u32;

    #[inline(always)]
    fn key(self) -> u32 {
        let middle = 1 << 31;
        let size = self.abs().to_bits();
        let key = if self < 0.0 { middle - size } else { middle + size };
        if self.is_nan() { u32::MAX } else { key }
    }
}

impl SortKey for i32 {
    type Key = u32;

    #[inline(always)]
    fn key(self) -> u32 {
        self.abs_diff(Self::MIN)
    }
}

impl SortKey for i64 {
    type Key = u64;

    #[inline(always)]
    fn key(self) -> u64 {
        self.abs_diff(Self::MIN)
    }
}

/// A key in the upper half, and an index in the lower.
trait Entry: Pod + Ord {
    fn new(key: u64, index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! entry {
    ($entry:ty, $half:ty) => {
        impl Entry for $entry {
            #[inline(always)]
            fn new(key: u64, index: usize) -> Self {
                Self::from(key) << <$half>::BITS | index as Self
            }

            #[inline(always)]
            fn index(self) -> usize {
                self as $half as usize
            }
        }
    };
}

entry!(u64, u32);
entry!(u128, u64);

#[derive(Clone, Copy)]
struct Sort {
    length: usize,
    kept: usize,
    descending: bool,
    /// The entries that there is room for: the whole line, or some more than are kept.
    capacity: usize,
}

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    axis: usize,
    descending: bool,
) -> BodyOrReason {
    let layouts = lines_along(desc, axis);
    let length = layouts[0].columns().size;
    let kept = layouts[1].columns().size;
    let capacity = length.min(kept + kept.max(MIN_SPARE_ENTRIES));
    let sort = Sort { length, kept, descending, capacity };
    Ok(match (layouts[0].dtype(), u32::try_from(length).is_ok()) {
        (DType::I64, _) => sort.kernel_body::<S, i64, u128>(simd, layouts),
        (DType::I32, true) => sort.kernel_body::<S, i32, u64>(simd, layouts),
        (_, true) => sort.kernel_body::<S, f32, u64>(simd, layouts),
        (_, false) => return Err("its lines have 2³² elements or more".to_owned()),
    })
}

impl Sort {
    fn kernel_body<S: Isa, T: SortKey, E: Entry>(
        self,
        simd: S,
        layouts: Vec<Layout>,
    ) -> KernelBody {
        let tiling = Tiling::of_lines(&layouts[0]);
        let [staged, results] =
            [self.length, self.kept].map(|size| scratch_for_numbers(tiling.height() * size));
        let lengths = [staged, results, results, self.capacity * size_of::<E>() / size_of::<f32>()];
        let lines = tiling.elements() / self.length;
        let work =
            tiling.elements().saturating_add((lines * self.kept).saturating_mul(WORK_PER_KEPT));
        let scratch = scratch_for(lengths);
        KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
            self.sort_tile::<S, T, E>(simd, frame, tile, split_scratch(scratch, lengths));
        })
    }

    fn sort_tile<S: Isa, T: SortKey, E: Entry>(
        self,
        simd: S,
        frame: &Frame<'_>,
        tile: Tile,
        [staged, value_buffer, index_buffer, entries]: [&mut [f32]; 4],
    ) {
        let x: &[T] = tile.of(frame.input(0)).numbers(simd, staged);
        let entries: &mut [E] = &mut bytemuck::cast_slice_mut(entries)[..self.capacity];
        let tile = Tile { columns: 0..self.kept, ..tile };
        let indices = frame.second_output().expect("a sort has indices");
        let mut fill = |values: &mut [T], indices: &mut [i64]| {
            let results = values.chunks_mut(self.kept).zip(indices.chunks_mut(self.kept));
            for (line, (values, indices)) in x.chunks(self.length).zip(results) {
                match self.descending {
                    true => self.select_first(simd, line, entries, |value: T| !value.key()),
                    false => self.select_first(simd, line, entries, T::key),
                }
                entries[..self.kept].sort_unstable();
                for ((value, index), entry) in values.iter_mut().zip(indices).zip(&*entries) {
                    (*value, *index) = (line[entry.index()], entry.index() as i64);
                }
            }
        };
        // SAFETY: Tiles are disjoint.
        unsafe {
            tile.of(frame.output()).fill_numbers(simd, value_buffer, |values| {
                tile.of(indices).fill_numbers(simd, index_buffer, |indices| fill(values, indices));
            });
        }
    }

    /// Leaves the entries that are kept at the start of `entries`, in any order.
    ///
    /// Candidates collect there. Whenever they fill it, the worse ones are pruned, and the worst
    /// that stays becomes the threshold which later values must beat.
    #[simd]
    fn select_first<S: Isa, T: SortKey, E: Entry>(
        self,
        simd: S,
        line: &[T],
        entries: &mut [E],
        key: impl Fn(T) -> T::Key,
    ) {
        let prune = |candidates: &mut [E]| {
            key(line[candidates.select_nth_unstable(self.kept - 1).1.index()])
        };
        for (index, (entry, &value)) in entries.iter_mut().zip(line).enumerate() {
            *entry = E::new(key(value).into(), index);
        }
        if self.kept == self.length {
            return;
        }
        let mut threshold = prune(entries);
        let mut count = self.kept;
        // The last group may reach back over values that have been seen.
        for unseen in (self.capacity..self.length).step_by(GROUP) {
            let first = unseen.min(self.length - GROUP);
            let group = &line[first..][..GROUP];
            let mut passing = 0u32;
            for (place, &value) in group.iter().enumerate() {
                passing |= u32::from(key(value) < threshold) << place;
            }
            passing &= u32::MAX << (unseen - first);
            if passing != 0 && count + GROUP > self.capacity {
                (threshold, count) = (prune(&mut entries[..count]), self.kept);
            }
            while passing != 0 {
                let place = passing.trailing_zeros() as usize;
                entries[count] = E::new(key(group[place]).into(), first + place);
                (count, passing) = (count + 1, passing & (passing - 1));
            }
        }
        prune(&mut entries[..count]);
    }
}
