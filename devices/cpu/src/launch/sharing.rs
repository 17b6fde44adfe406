//! Cuts work into parts, for the caches and for the threads.

use std::ops::Range;

use crate::layout::Layout;

/// The work that makes another thread worth its cost, in elements of a simple pass over memory.
const WORK_PER_THREAD: usize = 16 << 10;
/// The multiply-adds that take about as long as one such element.
pub(crate) const MULTIPLY_ADDS_PER_ELEMENT: usize = 8;
/// With fewer tasks than this for each thread, one is left working while the others wait.
const TASKS_PER_THREAD: usize = 8;

/// The work of a matrix product of `depth` into `y`. With few rows, the time goes on reading the
/// right-hand side rather than on arithmetic.
pub(crate) fn product_work(y: &Layout, depth: usize) -> usize {
    (y.matrices() * y.columns().size)
        .saturating_mul(depth)
        .saturating_mul(y.rows().size.div_ceil(MULTIPLY_ADDS_PER_ELEMENT))
}

/// How many of the `available` threads `work` is worth.
pub(crate) fn threads_for(work: usize, available: usize) -> usize {
    (work / WORK_PER_THREAD).clamp(1, available)
}

/// How many tasks `work` should be cut into, at least.
pub(crate) fn tasks_for(work: usize, available_threads: usize) -> usize {
    match threads_for(work, available_threads) {
        1 => 1,
        threads => TASKS_PER_THREAD * threads,
    }
}

/// Splits `total` into the fewest equal parts of at most `max_size`, each a multiple of `unit`, and
/// returns their size. A part is at least one `unit`, even if `max_size` is less.
pub(crate) fn even_part_size(total: usize, max_size: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit);
    units.div_ceil(units.div_ceil((max_size / unit).max(1))) * unit
}

/// `0..total` in parts of `size`, of which the last may be shorter.
pub(crate) fn chunks(total: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total).step_by(size).map(move |start| start..total.min(start + size))
}
