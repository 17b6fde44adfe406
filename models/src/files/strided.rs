//! Reads a strided view out of a file, into row-major order.

use std::io;

use tensorhal_files::Reader;

/// The largest span of the file that is read at once to gather elements from.
const MAX_SPAN_BYTES: usize = 1 << 20;
/// Reading through this much costs about as much as the system call that would skip it.
const SKIP_BYTES: usize = 2 << 10;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    /// The bytes from one index to the next, in the file and in the result.
    file_step: usize,
    result_step: usize,
}

/// Runs of bytes that are contiguous in both the file and the result.
#[derive(Clone)]
pub(super) struct Runs {
    axes: Vec<Axis>,
    run_bytes: usize,
}

impl Runs {
    /// `strides` count elements, each of which takes `element_bytes`. No size is 0.
    pub(super) fn new(shape: &[usize], strides: &[usize], element_bytes: usize) -> Self {
        let mut runs = Self { axes: Vec::new(), run_bytes: element_bytes };
        let mut result_step = element_bytes;
        for (&size, stride) in shape.iter().zip(strides).rev().filter(|(size, _)| **size > 1) {
            let file_step = stride * element_bytes;
            if runs.axes.is_empty() && file_step == runs.run_bytes {
                runs.run_bytes *= size;
            } else {
                runs.axes.insert(0, Axis { size, file_step, result_step });
            }
            result_step *= size;
        }
        runs
    }

    /// A view with large gaps is split in half recursively until the parts are dense enough to read
    /// whole, so neither time nor memory grows with the gaps.
    pub(super) fn read(
        &self,
        file: &mut Reader<'_>,
        start: usize,
        result: &mut [u8],
    ) -> io::Result<()> {
        let divisible = self.axes.iter().enumerate().filter(|(_, axis)| axis.size > 1);
        let Some((index, &widest)) = divisible.max_by_key(|(_, axis)| axis.file_step) else {
            return file.read_exact_at(&mut result[..self.run_bytes], start as u64);
        };
        let reach: usize = self.axes.iter().map(|axis| (axis.size - 1) * axis.file_step).sum();
        let span_bytes = reach + self.run_bytes;
        let runs: usize = self.axes.iter().map(|axis| axis.size).product();
        if span_bytes <= runs.saturating_mul(self.run_bytes + SKIP_BYTES).min(MAX_SPAN_BYTES) {
            let mut span = vec![0; span_bytes];
            file.read_exact_at(&mut span, start as u64)?;
            gather(&self.axes, self.run_bytes, &span, result);
            return Ok(());
        }
        let middle = widest.size / 2;
        let mut half = self.clone();
        for indices in [0..middle, middle..widest.size] {
            half.axes[index].size = indices.len();
            let rest = &mut result[indices.start * widest.result_step..];
            half.read(file, start + indices.start * widest.file_step, rest)?;
        }
        Ok(())
    }
}

fn gather(axes: &[Axis], run_bytes: usize, span: &[u8], result: &mut [u8]) {
    let Some((axis, inner)) = axes.split_first() else {
        return result[..run_bytes].copy_from_slice(&span[..run_bytes]);
    };
    for index in 0..axis.size {
        let from = &span[index * axis.file_step..];
        gather(inner, run_bytes, from, &mut result[index * axis.result_step..]);
    }
}

#[cfg(test)]
mod tests {
    use tensorhal_files::InputFile;

    use super::*;

    #[test]
    fn every_kind_of_view_gets_the_elements_that_its_strides_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("counting");
        let counting: Vec<_> = (0..600_000u32).flat_map(u32::to_le_bytes).collect();
        std::fs::write(&path, counting).unwrap();
        let file = InputFile::open(&path).unwrap();
        for (shape, strides) in [
            ([2, 3, 4], [12, 4, 1]),
            ([1, 5, 1], [7, 1, 9]),
            ([4, 3, 5], [1, 20, 4]),
            ([3, 4, 5], [0, 1, 0]),
            ([3, 50, 7], [190_000, 3_000, 1]),
            ([2, 3, 1999], [1, 2, 300]),
            ([2, 1, 300_000], [3, 1, 1]),
        ] {
            let mut result = vec![0; 4 * shape.iter().product::<usize>()];
            let runs = Runs::new(&shape, &strides, 4);
            file.read(|reader| runs.read(reader, 4 * 11, &mut result)).unwrap().unwrap();
            for (index, element) in result.as_chunks().0.iter().enumerate() {
                let at =
                    [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
                let expected = 11 + (0..3).map(|axis| at[axis] * strides[axis]).sum::<usize>();
                assert_eq!(u32::from_le_bytes(*element) as usize, expected, "{shape:?} at {at:?}");
            }
        }
    }
}
