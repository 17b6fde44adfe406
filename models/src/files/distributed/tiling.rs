//! Whether chunks hold each element of a tensor exactly once.

use std::collections::BTreeMap;

use crate::files::pickle::Parsed;
use crate::files::stored::Region;

/// Uses an n-dimensional difference array. The number of chunks that cover an element is the prefix
/// sum of their signed corners, so it is 1 everywhere only if those cancel the tensor's own
/// corners. This avoids comparing every pair of chunks.
pub(super) fn check(shape: &[usize], regions: &[Region]) -> Parsed<()> {
    let is_beyond = |region: &&Region| region.iter().zip(shape).any(|(own, &size)| own.end > size);
    if let Some(region) = regions.iter().find(is_beyond) {
        return Err(format!("its chunk {region:?} reaches beyond its shape, {shape:?}"));
    }
    let whole: Region = shape.iter().map(|&size| 0..size).collect();
    let mut steps = BTreeMap::<Vec<usize>, isize>::new();
    for (region, sign) in regions.iter().map(|region| (region, 1)).chain([(&whole, -1)]) {
        for ends in 0..1u32 << shape.len() {
            let axes = region.iter().enumerate();
            let corner = axes.map(|(axis, own)| [own.start, own.end][ends as usize >> axis & 1]);
            *steps.entry(corner.collect()).or_default() += sign * (-1isize).pow(ends.count_ones());
        }
    }
    // Every element before the first nonzero difference is covered once, so the fault is there.
    match steps.into_iter().find(|(_, step)| *step != 0) {
        None => Ok(()),
        Some((element, 1..)) => Err(format!("its chunks overlap at {element:?}")),
        Some((element, _)) => Err(format!("its chunks leave a gap at {element:?} of {shape:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_element_that_is_not_held_once_is_named() {
        // No straight cut divides these five.
        let mut pinwheel =
            [[0..1, 0..2], [0..2, 2..3], [2..3, 1..3], [1..3, 0..1], [1..2, 1..2]].map(Vec::from);
        assert_eq!(check(&[3, 3], &pinwheel), Ok(()));
        assert!(check(&[3, 3], &pinwheel[..4]).unwrap_err().contains("gap at [1, 1]"));
        assert!(check(&[4, 3], &pinwheel).unwrap_err().contains("gap at [3, 0]"));
        assert!(check(&[3, 2], &pinwheel).unwrap_err().contains("beyond"));
        // The number of elements is still right.
        pinwheel[4] = vec![0..1, 1..2];
        assert!(check(&[3, 3], &pinwheel).unwrap_err().contains("overlap at [0, 1]"));
    }
}
