//! A tensor whose chunks lie in many files.
//!
//! Its [`Stored`] has the strides and offsets of one contiguous row-major tensor, so it is sliced
//! like any other. Reading a view reads only the overlapping part of each chunk.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tensorhal_files::InputFile;

use super::{Stored, has_too_many_elements, row_major};
use crate::Result;
use crate::error::InFile;
use crate::files::{StoredType, TorchFile};

/// A range of indices along each axis.
pub(in crate::files) type Region = Vec<Range<usize>>;

#[derive(Debug)]
pub(in crate::files) struct Chunk {
    region: Region,
    file: Arc<InputFile>,
    archive: Range<usize>,
    /// Its archive is opened when it is first read from.
    stored: OnceLock<Stored>,
}

#[derive(Debug)]
pub(super) struct Chunked {
    shape: Vec<usize>,
    /// In the order of their starts along the first axis.
    chunks: Vec<Chunk>,
    /// The running maximum of the chunks' ends along that axis, for binary search.
    reaches: Vec<usize>,
}

impl Stored {
    /// `chunks` hold each element once. Errors about the whole name the file `index`.
    pub(in crate::files) fn in_chunks(
        index: &Arc<InputFile>,
        name: &str,
        stored_type: StoredType,
        shape: Vec<usize>,
        mut chunks: Vec<Chunk>,
    ) -> Result<Self, String> {
        if has_too_many_elements(&shape) {
            return Err(format!("its shape, {shape:?}, has too many elements"));
        }
        for Chunk { region, archive, .. } in &chunks {
            if stored_type.bytes_for(sizes(region).iter().product()) > archive.len() {
                return Err(format!("its chunk {region:?} cannot fit in {} bytes", archive.len()));
            }
        }
        chunks.sort_by_key(|chunk| first_axis(&chunk.region).start);
        let reaches = chunks.iter().scan(0, |reach, chunk| {
            *reach = first_axis(&chunk.region).end.max(*reach);
            Some(*reach)
        });
        let chunked = Chunked { shape: shape.clone(), reaches: reaches.collect(), chunks };
        let empty = Self::new(index, name, 0..0, stored_type, vec![0], None)?;
        Ok(Self { strides: row_major(&shape), shape, chunked: Some(Arc::new(chunked)), ..empty })
    }

    /// The slice at `index` of the first axis, without that axis. Not for quantised or interleaved
    /// tensors.
    pub(crate) fn at(&self, index: usize) -> Self {
        let mut view = self.rows(index..index + 1);
        view.shape.remove(0);
        view.strides.remove(0);
        view
    }

    /// Its own [file](Self::path), and those of its chunks.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let chunks = self.chunked.iter().flat_map(|all| all.candidates(&all.region_of(self)));
        chunks.map(|chunk| chunk.file.path()).chain([self.path()])
    }
}

impl Chunked {
    /// Fills `result`, which is not empty, with the row-major bytes of `view`.
    pub(super) fn read(&self, view: &Stored, result: &mut [u8]) -> Result<()> {
        let is_region =
            view.interleaving.is_none() && row_major(&self.shape).ends_with(&view.strides);
        assert!(is_region, "a tensor in chunks is only ever narrowed");
        let wanted = self.region_of(view);
        let mut buffer = Vec::new();
        let element_bytes = view.stored_type.bytes();
        let steps = row_major(&sizes(&wanted));
        for chunk in self.candidates(&wanted) {
            let axes = chunk.region.iter().zip(&wanted);
            let overlap: Region = axes
                .map(|(own, other)| own.start.max(other.start)..own.end.min(other.end))
                .collect();
            if overlap.iter().any(Range::is_empty) {
                continue;
            }
            let mut part = chunk.open(view)?.clone();
            part.first_byte += distance(&chunk.region, &overlap, &part.strides) * element_bytes;
            part.shape = sizes(&overlap);
            let place = &mut result[distance(&wanted, &overlap, &steps) * element_bytes..];
            let mut inner =
                overlap.iter().zip(&wanted).skip_while(|(own, _)| own.len() == 1).skip(1);
            if inner.all(|(own, other)| own == other) {
                part.read_into(&mut place[..part.bytes()])?;
            } else {
                scatter(part.read(&mut buffer)?, &part.shape, &steps, element_bytes, place);
            }
        }
        Ok(())
    }

    /// The region that `view` covers. It may have dropped leading axes.
    fn region_of(&self, view: &Stored) -> Region {
        let first = view.first_byte / view.stored_type.bytes().max(1);
        let lost = std::iter::repeat_n(&1, self.shape.len() - view.shape.len());
        let axes = self.shape.iter().zip(row_major(&self.shape)).zip(lost.chain(&view.shape));
        axes.map(|((&whole, stride), size)| {
            let start = first / stride.max(1) % whole.max(1);
            start..start + size
        })
        .collect()
    }

    /// The chunks that may overlap `region`, judged by the first axis alone.
    fn candidates(&self, region: &Region) -> &[Chunk] {
        let Range { start, end } = first_axis(region);
        let count = self.chunks.partition_point(|chunk| first_axis(&chunk.region).start < end);
        &self.chunks[self.reaches[..count].partition_point(|&reach| reach <= start)..count]
    }
}

impl Chunk {
    /// `archive` is the bytes of `file` that `torch.save` wrote for it.
    pub(in crate::files) fn new(
        region: Region,
        file: Arc<InputFile>,
        archive: Range<usize>,
    ) -> Self {
        Self { region, file, archive, stored: OnceLock::new() }
    }

    fn open(&self, whole: &Stored) -> Result<&Stored> {
        if let Some(stored) = self.stored.get() {
            return Ok(stored);
        }
        let name = &whole.name;
        let shape = sizes(&self.region);
        let found = TorchFile::read_within(&self.file, self.archive.clone())
            .and_then(|archive| archive.only_tensor(name))
            .and_then(|stored| {
                if stored.shape != shape {
                    Err(format!(
                        "the index gives it shape {shape:?}, but it has {:?}",
                        stored.shape
                    ))
                } else if !stored.has_type_of(whole) {
                    Err("it has another dtype than the index gives it".to_owned())
                } else {
                    Ok(stored)
                }
            });
        let with_name = |problem| format!("the chunk {:?} of {name}: {problem}", self.region);
        let stored = found.map_err(with_name).in_file(self.file.path())?;
        Ok(self.stored.get_or_init(|| stored))
    }
}

fn sizes(region: &Region) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

fn first_axis(region: &Region) -> Range<usize> {
    region.first().cloned().unwrap_or(0..1)
}

/// The elements from the first of `outer` to the first of `inner`.
fn distance(outer: &Region, inner: &Region, strides: &[usize]) -> usize {
    let axes = outer.iter().zip(inner).zip(strides);
    axes.map(|((outer, inner), stride)| (inner.start - outer.start) * stride).sum()
}

/// Copies row-major `bytes` to where `steps`, which count elements, put them in `result`.
fn scatter(
    bytes: &[u8],
    shape: &[usize],
    steps: &[usize],
    element_bytes: usize,
    result: &mut [u8],
) {
    if shape.len() <= 1 {
        return result[..bytes.len()].copy_from_slice(bytes);
    }
    for (index, slice) in bytes.chunks(bytes.len() / shape[0]).enumerate() {
        let rest = &mut result[index * steps[0] * element_bytes..];
        scatter(slice, &shape[1..], &steps[1..], element_bytes, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{DistributedFolder, IndexFile};

    #[test]
    fn a_narrowed_view_gets_its_elements_and_opens_only_the_chunks_that_hold_them() {
        let key = "decoder.layers.self_attention.linear_qkv.weight";
        let index = IndexFile::open("tests/fixtures/megatron-dist-gpt2/release".as_ref()).unwrap();
        let open = || DistributedFolder::new(&index).unwrap().tensor(key, &[key]).unwrap();
        let bytes = |view: &Stored| view.read(&mut Vec::new()).unwrap().to_vec();
        let whole = bytes(&open());
        // It is [2, 72, 24] in f16, cut at row 7 and column 20.
        for (rows, columns, chunks) in [(0..7, 3..20, 1), (9..10, 18..24, 2), (5..70, 19..21, 4)] {
            let stack = open();
            let view = stack.at(1).rows(rows.clone()).transposed().rows(columns.clone());
            let starts = rows.map(|row| 2 * ((72 + row) * 24 + columns.start));
            let want = starts.flat_map(|start| whole[start..][..2 * columns.len()].to_vec());
            assert_eq!(bytes(&view.transposed()), want.collect::<Vec<_>>());
            let all = stack.chunked.as_ref().unwrap().chunks.iter();
            assert_eq!(all.filter(|chunk| chunk.stored.get().is_some()).count(), chunks);
        }
    }
}
