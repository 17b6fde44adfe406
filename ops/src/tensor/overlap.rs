//! Tells exactly whether tensors share an element, where comparing their spans would not do:
//! the columns of one matrix interleave, and share nothing.

use std::ops::Range;

use super::Tensor;

/// The positions of two of `tensors` that share an element, in order. All have one type.
pub(crate) fn pair_that_overlaps(tensors: &[&Tensor]) -> Option<[usize; 2]> {
    let mut runs = Vec::new();
    for (position, tensor) in tensors.iter().enumerate() {
        let storage = tensor.storage().id();
        runs.extend(element_runs(tensor).into_iter().map(|run| (storage, run, position)));
    }
    runs.sort_unstable_by_key(|(storage, run, _)| (*storage, run.start));
    runs.iter().zip(runs.iter().skip(1)).find_map(|(earlier, later)| {
        let (storage, run, position) = earlier;
        let (next_storage, next_run, next_position) = later;
        let overlaps = storage == next_storage && next_run.start < run.end;
        overlaps.then(|| [*position.min(next_position), *position.max(next_position)])
    })
}

/// The runs of consecutive elements that `tensor` takes up in its storage.
fn element_runs(tensor: &Tensor) -> Vec<Range<usize>> {
    if tensor.is_empty() {
        return Vec::new();
    }
    let start = tensor.offset_elements();
    let one_run = |length: usize| Vec::from([Range { start, end: start + length }]);
    let Some(strides) = tensor.strides() else {
        return one_run(tensor.desc().span_bytes() / tensor.dtype().bytes_for(1));
    };
    let mut axes: Vec<_> = strides.iter().zip(tensor.shape()).collect();
    axes.sort_unstable();
    let mut runs = one_run(1);
    for (&stride, &size) in axes {
        runs = match &runs[..] {
            [only] if only.len() == stride => one_run(stride * size),
            _ => (0..size)
                .flat_map(|index| {
                    let offset = index * stride;
                    runs.iter().map(move |run| run.start + offset..run.end + offset)
                })
                .collect(),
        };
    }
    runs
}
