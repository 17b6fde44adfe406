//! Runs one sequence on values from the host, in memory of its own, without the runtime.

use std::sync::Arc;

use tensorhal_hal::{
    DType, Error, ErrorKind, Kernel, Launch, Memory, OpDesc, Region, Result, TensorDesc, bf16, f16,
};

use crate::fast_paths::AllowedPaths;
use crate::kernels;
use crate::sequence::Resources;
use crate::stream::BoundStream;

/// The bytes of the one output of `desc`, given those of each input that is present.
///
/// # Panics
///
/// If the inputs are not as long as `desc` says.
pub(super) fn run(
    resources: &Arc<Resources>,
    paths: AllowedPaths,
    desc: &OpDesc,
    inputs: &[&[u8]],
) -> Result<Vec<u8>> {
    desc.validate()?;
    let sequence = kernels::plan(desc, resources, paths)
        .map_err(|reason| Error::new(ErrorKind::Unsupported, reason).into_refusal())?;
    // Declared after the sequence, so that it waits for the work before the sequence is dropped.
    let mut allocations = Allocations { bound: resources.stream.bind()?, memories: Vec::new() };
    let mut regions = vec![None; desc.inputs().len()];
    let mut known = vec![None; desc.inputs().len()];
    let mut given = inputs.iter().copied();
    for (slot, input) in desc.inputs().iter().enumerate() {
        let Some(input) = input else { continue };
        let bytes = given.next().filter(|bytes| bytes.len() == input.span_bytes());
        regions[slot] =
            Some(allocations.upload(bytes.expect("a trial's values fit its descriptor"))?);
        known[slot] = bytes;
    }
    let mut result = vec![0; desc.outputs()[0].span_bytes()];
    let output = allocations.upload(&result)?;
    let mut scratch = |bytes| allocations.allocate(bytes);
    // SAFETY: The descriptor is valid, as are a trial's indices. Each operand is a live block of
    // its own, as long as its span, that no other work knows of. The stream orders concurrent
    // callers.
    unsafe {
        sequence
            .launch(&mut Launch::new(&regions, &[output], &mut scratch).with_host_copies(&known))
    }?;
    // SAFETY: The block is live, and as long as the result.
    unsafe { allocations.bound.download(output, &mut result) }?;
    Ok(result)
}

struct Allocations<'a> {
    bound: BoundStream<'a>,
    memories: Vec<Memory>,
}

impl Allocations<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Region> {
        let memory = self.bound.alloc(bytes)?;
        self.memories.push(memory);
        Ok(Region::new(memory, 0, bytes))
    }

    fn upload(&mut self, bytes: &[u8]) -> Result<Region> {
        let region = self.allocate(bytes.len())?;
        // SAFETY: The block is live, and as long as the bytes.
        unsafe { self.bound.upload(region, bytes) }?;
        Ok(region)
    }
}

impl Drop for Allocations<'_> {
    fn drop(&mut self) {
        // The first wait may only report a fault. If the second fails too, work may still be
        // running, and leaking is the safe course.
        if self.bound.wait().or_else(|_| self.bound.wait()).is_ok() {
            for &memory in &self.memories {
                // SAFETY: This owns the block, and the work on it has run.
                _ = unsafe { self.bound.free(memory) };
            }
        }
    }
}

pub(super) fn encode(desc: &TensorDesc, value_at: impl Fn(usize) -> f32) -> Vec<u8> {
    let values = (0..desc.elements()).map(value_at);
    match desc.dtype() {
        DType::BF16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        DType::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        _ => values.flat_map(f32::to_le_bytes).collect(),
    }
}

pub(super) fn decode(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let value_of = |bytes: &[u8]| match dtype {
        DType::BF16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        DType::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        _ => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
    };
    bytes.chunks_exact(dtype.bytes_for(1)).map(value_of).collect()
}
