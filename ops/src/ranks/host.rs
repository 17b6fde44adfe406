//! Collectives through the host, for any device.
//!
//! A sum adds the ranks in their order, in `f32` for 16-bit floats, so every rank gets the same
//! bits.

use std::convert::identity;
use std::ops::{Add, Range};

use bytemuck::{Pod, pod_read_unaligned};
use tensorhal_hal::{Collective, DType, Result, bf16, f16};

use super::link::{Link, ended};
use super::member::Member;
use super::message::{Kind, Message};

/// A tensor goes a piece at a time, which bounds the host's memory.
const PIECE_BYTES: usize = 2 << 20;
/// From this size a sum is a reduce-scatter followed by an all-gather. That takes two exchanges,
/// but each rank sends twice the tensor however many ranks there are.
const MIN_REDUCE_SCATTER_BYTES: usize = 64 << 10;

/// The device's side of a collective.
pub(crate) trait Operands {
    fn read_source(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
    fn write_destination(&self, offset: usize, bytes: &[u8]) -> Result<()>;
}

impl Member {
    /// `call` describes the collective to the other ranks, and `bytes` is the size of its source.
    pub(crate) fn run_on_host(
        &self,
        collective: Collective,
        call: &str,
        dtype: DType,
        bytes: usize,
        operands: &dyn Operands,
    ) -> Result<()> {
        let job = Job { link: self.link(), call, dtype, operands };
        // Even an empty tensor takes one exchange, in which the ranks agree.
        (0..bytes.max(1)).step_by(PIECE_BYTES).try_for_each(|start| {
            let piece = start..bytes.min(start + PIECE_BYTES);
            let is_large = job.link.size > 2 && piece.len() >= MIN_REDUCE_SCATTER_BYTES;
            match collective {
                Collective::Broadcast(root) => job.broadcast(piece, root),
                Collective::AllGather => job.gather(piece, bytes),
                _ if is_large => job.reduce_scatter_and_gather(piece),
                _ => job.add(piece),
            }
        })
    }
}

struct Job<'a> {
    link: &'a Link,
    call: &'a str,
    dtype: DType,
    operands: &'a dyn Operands,
}

impl Job<'_> {
    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut payload = Message::blank_payload(range.len(), self.call);
        self.operands.read_source(range.start, &mut payload)?;
        Ok(payload)
    }

    /// Only a transport that is broken can give a part of another size.
    fn write(&self, range: Range<usize>, bytes: &[u8]) -> Result<()> {
        if bytes.len() != range.len() {
            return Err(self
                .link
                .end(ended("the transport delivered a message of the wrong size")));
        }
        self.operands.write_destination(range.start, bytes)
    }

    fn broadcast(&self, piece: Range<usize>, root: usize) -> Result<()> {
        let own = if self.link.rank == root { self.read(piece.clone())? } else { Vec::new() };
        self.write(piece, self.link.exchange(self.call, own)?[root].payload())
    }

    fn gather(&self, piece: Range<usize>, bytes: usize) -> Result<()> {
        let parts = self.link.exchange(self.call, self.read(piece.clone())?)?;
        parts.iter().enumerate().try_for_each(|(rank, part)| {
            self.write(rank * bytes + piece.start..rank * bytes + piece.end, part.payload())
        })
    }

    fn add(&self, piece: Range<usize>) -> Result<()> {
        let parts = self.link.exchange(self.call, self.read(piece.clone())?)?;
        self.write(piece, &self.sum(&parts))
    }

    fn reduce_scatter_and_gather(&self, piece: Range<usize>) -> Result<()> {
        let link = self.link;
        let values = self.read(piece.clone())?;
        let each = piece.len().div_ceil(link.size).next_multiple_of(self.dtype.bytes_for(1));
        let edge = |rank: usize| piece.len().min(rank * each);
        let shares = (0..link.size).map(|rank| &values[edge(rank)..edge(rank + 1)]);
        let shares = shares.map(|share| Message::new(Kind::Part, self.call, share.to_vec()));
        let own = self.sum(&link.exchange_parts(shares.collect(), Some(link.timeout))?);
        link.exchange(self.call, own)?.iter().enumerate().try_for_each(|(rank, sum)| {
            self.write(piece.start + edge(rank)..piece.start + edge(rank + 1), sum.payload())
        })
    }

    fn sum(&self, parts: &[Message]) -> Vec<u8> {
        match self.dtype {
            DType::F16 => sum(parts, f16::to_f32, f32::add, f16::from_f32),
            DType::BF16 => sum(parts, bf16::to_f32, f32::add, bf16::from_f32),
            DType::I32 => sum(parts, identity, i32::wrapping_add, identity),
            DType::I64 => sum(parts, identity, i64::wrapping_add, identity),
            _ => sum(parts, identity, f32::add, identity),
        }
    }
}

/// The element-wise sum, which is as long as the shortest part.
fn sum<T: Pod, Sum: Copy>(
    parts: &[Message],
    widen: impl Fn(T) -> Sum,
    add: impl Fn(Sum, Sum) -> Sum,
    narrow: impl Fn(Sum) -> T,
) -> Vec<u8> {
    let widened = |bytes: &[u8]| widen(pod_read_unaligned(bytes));
    let mut sums: Vec<_> = parts[0].payload().chunks_exact(size_of::<T>()).map(widened).collect();
    for part in &parts[1..] {
        let terms = part.payload().chunks_exact(size_of::<T>());
        sums.truncate(terms.len());
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = add(*sum, widened(term)));
    }
    let mut bytes = vec![0; sums.len() * size_of::<T>()];
    for (place, sum) in bytes.chunks_exact_mut(size_of::<T>()).zip(sums) {
        place.copy_from_slice(bytemuck::bytes_of(&narrow(sum)));
    }
    bytes
}
