//! Ranges over pieces that lie end to end.

use std::ops::Range;

/// The index of each piece that overlaps `range`, with the overlap relative to that piece's start.
pub(crate) fn overlaps(
    sizes: impl IntoIterator<Item = usize>,
    range: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    sizes.into_iter().enumerate().filter_map(move |(number, size)| {
        let start = end;
        end += size;
        let overlap = range.start.max(start)..range.end.min(end);
        (!overlap.is_empty()).then(|| (number, overlap.start - start..overlap.end - start))
    })
}
