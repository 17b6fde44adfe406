//! A copy of one operand between guard bytes, and what a kernel may change in it.

use std::iter;
use std::ops::Range;

use tensorhal::Result;
use tensorhal::hal::{ALIGNMENT, Device, Launch, Region, TensorDesc};

use crate::array::strided_offsets;

const GUARD_BYTES: usize = 4096;
/// A NaN in every float type, so that an unwritten output or a stray read spoils the result.
const POISON: u8 = 0xff;
/// Around outputs. It differs from the poison, which a stray write may be a copy of.
const CANARY: u8 = 0xa5;

/// What a kernel does with an operand.
#[derive(Clone, Copy)]
pub(super) enum Use<'a> {
    Input,
    Output { desc: &'a TensorDesc, is_read: bool },
    Scratch,
}

/// What a kernel is given in place of an operand, during one launch.
pub(super) struct GuardedCopy<'a> {
    pub(super) original: Region,
    /// The copy alone.
    pub(super) inner: Region,
    /// The copy with its guards.
    outer: Region,
    /// What `outer` held before the launch.
    before: Vec<u8>,
    usage: Use<'a>,
}

impl<'a> GuardedCopy<'a> {
    /// Copies `original` to scratch, at the same alignment.
    ///
    /// # Safety
    ///
    /// `original` is an operand or scratch of `call`, which is in progress on `device`.
    pub(super) unsafe fn new(
        device: &dyn Device,
        call: &mut Launch<'_>,
        original: Region,
        usage: Use<'a>,
    ) -> Result<Self> {
        let start = GUARD_BYTES + original.offset_bytes() % ALIGNMENT;
        let outer = call.scratch(start + original.bytes() + GUARD_BYTES)?;
        let filler = if matches!(usage, Use::Input) { POISON } else { CANARY };
        let mut before = vec![filler; outer.bytes()];
        let copy = &mut before[start..start + original.bytes()];
        if matches!(usage, Use::Scratch) {
            copy.fill(POISON);
        } else {
            // SAFETY: The caller vouches for the operand, which is as long as the slice.
            unsafe { device.download(original, copy) }?;
        }
        if let Use::Output { desc, is_read } = usage {
            let runs = runs(desc);
            flip_gaps(&runs, copy);
            runs.into_iter().filter(|_| !is_read).for_each(|run| copy[run].fill(POISON));
        }
        // SAFETY: The scratch is live, and as long as the bytes.
        unsafe { device.upload(outer, &before) }?;
        let inner = Region::new(outer.memory(), outer.offset_bytes() + start, original.bytes());
        Ok(Self { original, inner, outer, before, usage })
    }

    /// Undoes what a launch wrote to an output.
    ///
    /// # Safety
    ///
    /// The launch that this was made for is still in progress on `device`.
    pub(super) unsafe fn reset(&self, device: &dyn Device) -> Result<()> {
        if !matches!(self.usage, Use::Output { .. }) {
            return Ok(());
        }
        // SAFETY: Scratch lives as long as its launch, and the copy is as long as the span.
        unsafe { device.upload(self.inner, &self.before[self.span()]) }
    }

    /// Copies an output back, and says what the kernel did to the operand that it should not have.
    ///
    /// # Safety
    ///
    /// The launch that this was made for is still in progress on `device`.
    pub(super) unsafe fn check_and_copy_back(
        &self,
        device: &dyn Device,
    ) -> Result<Option<&'static str>> {
        let mut after = vec![0; self.before.len()];
        // SAFETY: Scratch lives as long as its launch, and `new` wrote all of it.
        unsafe { device.download(self.outer, &mut after) }?;
        let fault = self.fault_in(&after);
        if let Use::Output { desc, .. } = self.usage {
            let copy = &mut after[self.span()];
            flip_gaps(&runs(desc), copy);
            // SAFETY: The launch may write its output, which is as long as the span.
            unsafe { device.upload(self.original, copy) }?;
        }
        Ok(fault)
    }

    /// Where `inner` lies in `outer`.
    fn span(&self) -> Range<usize> {
        let start = self.inner.offset_bytes() - self.outer.offset_bytes();
        start..start + self.inner.bytes()
    }

    fn fault_in(&self, after: &[u8]) -> Option<&'static str> {
        let span = self.span();
        if after[..span.start] != self.before[..span.start] {
            return Some("wrote before the start of");
        }
        if after[span.end..] != self.before[span.end..] {
            return Some("wrote past the end of");
        }
        let after = &after[span.clone()];
        let before = &self.before[span];
        let desc = match self.usage {
            Use::Input => return (after != before).then_some("changed"),
            Use::Scratch => return None,
            Use::Output { desc, .. } => desc,
        };
        if gaps(&runs(desc)).any(|gap| after[gap.clone()] != before[gap]) {
            return Some("wrote between the elements of");
        }
        let is_dirty = padding(desc).into_iter().flatten().any(|at| after[at] != 0);
        is_dirty.then_some("did not zero the NZ padding of")
    }
}

/// The bytes of an output's span that a kernel writes, in ascending order.
fn runs(desc: &TensorDesc) -> Vec<Range<usize>> {
    let Some(strides) = desc.strides().filter(|_| !desc.is_contiguous()) else {
        return Vec::from_iter(iter::once(0..desc.span_bytes()));
    };
    // Taking the axes as they lie in memory leaves the sort of the offsets little to do.
    let mut axes: Vec<_> = strides.iter().copied().zip(desc.shape().iter().copied()).collect();
    axes.sort_unstable();
    let (strides, shape): (Vec<_>, Vec<_>) = axes.into_iter().rev().unzip();
    let mut offsets = strided_offsets(&shape, &strides);
    offsets.sort_unstable();
    let width = desc.dtype().bytes_for(1);
    let neighbours = offsets.chunk_by(|offset, next| next - offset <= 1);
    neighbours.map(|run| run[0] * width..(run[run.len() - 1] + 1) * width).collect()
}

fn gaps(runs: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    runs.windows(2).map(|pair| pair[0].end..pair[1].start)
}

/// Flips bits in the gaps between an output's elements. An input's gaps often hold the same filler,
/// so a kernel that copied them would otherwise go unnoticed. A second call undoes it.
fn flip_gaps(runs: &[Range<usize>], span: &mut [u8]) {
    gaps(runs).for_each(|gap| span[gap].iter_mut().for_each(|byte| *byte ^= CANARY));
}

/// The bytes of an output's span that are NZ padding.
fn padding(desc: &TensorDesc) -> Vec<Range<usize>> {
    let (Some(nz), &[.., rows, columns]) = (desc.nz_layout(), desc.shape()) else {
        return Vec::new();
    };
    let width = desc.dtype().bytes_for(1);
    let line_bytes = nz.strip_width() * width;
    let unused = |line: usize| {
        let row = line % nz.padded_rows();
        let strip = line / nz.padded_rows() % nz.strips();
        let in_strip = nz.strip_width().min(columns - strip * nz.strip_width());
        let used = if row < rows { in_strip } else { 0 };
        line * line_bytes + used * width..(line + 1) * line_bytes
    };
    (0..desc.span_bytes() / line_bytes).map(unused).filter(|bytes| !bytes.is_empty()).collect()
}
