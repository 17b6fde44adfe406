//! Packing and unpacking a weight. Like the vendor's own packer, it takes the bits through the
//! host, since the vector unit has no operator that moves half bytes.

use std::iter::zip;
use std::sync::Arc;

use tensorhal_hal::{Format, Kernel, Launch, Op, OpDesc, Region, Result};

use super::Planes;
use crate::stream::AscendStream;

/// The host holds this many blocks at a time, which is a few megabytes.
const BAND_BLOCKS: usize = 1 << 16;

#[derive(Clone, Copy)]
enum Direction {
    Pack,
    Unpack,
}

pub(crate) struct Repack {
    name: String,
    stream: Arc<AscendStream>,
    planes: Planes,
    direction: Direction,
}

impl Repack {
    /// The kernel for a valid descriptor, if it is a copy between blocks and our packing of them.
    pub(crate) fn of(desc: &OpDesc, stream: &Arc<AscendStream>) -> Option<Self> {
        let source = desc.input(0)?;
        let destination = &desc.outputs()[0];
        let (direction, packed) = match (desc.op(), source.format(), destination.format()) {
            (Op::Copy, Format::Quantized, Format::Packed) => (Direction::Pack, destination),
            (Op::Copy, Format::Packed, Format::Quantized) => (Direction::Unpack, source),
            _ => return None,
        };
        let planes = Planes::of(packed).ok()?;
        let name = format!("staged.{}.copy", planes.scheme);
        Some(Self { name, stream: stream.clone(), planes, direction })
    }
}

fn part(region: Region, start: usize, bytes: usize) -> Region {
    Region::new(region.memory(), region.offset_bytes() + start, bytes)
}

// SAFETY: The operands have one shape and scheme, so the bands cover each of them exactly.
unsafe impl Kernel for Repack {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let bound = self.stream.bind()?;
        let planes = self.planes;
        let source = call.inputs()[0].expect("a launch has its descriptor's inputs");
        let (blocks, packed) = match self.direction {
            Direction::Pack => (source, call.outputs()[0]),
            Direction::Unpack => (call.outputs()[0], source),
        };
        let read = |region: Region| {
            let mut bytes = vec![0; region.bytes()];
            // SAFETY: The region is part of an operand, and as long as the bytes.
            unsafe { bound.download(region, &mut bytes) }.map(|()| bytes)
        };
        // SAFETY: The region is part of the output, and the bytes are those of the same blocks.
        let write = |region, bytes: Vec<u8>| unsafe { bound.upload(region, &bytes) };

        for first in (0..planes.blocks).step_by(BAND_BLOCKS) {
            let count = BAND_BLOCKS.min(planes.blocks - first);
            let size = planes.scheme.block_bytes();
            let starts = planes.sizes(first);
            let lengths = planes.sizes(count);
            let band = part(blocks, first * size, count * size);
            let quants = part(packed, starts[0], lengths[0]);
            let scales = part(packed, planes.scales_offset_bytes() + starts[1], lengths[1]);
            match self.direction {
                Direction::Pack => zip([quants, scales], planes.split(&read(band)?))
                    .try_for_each(|(region, bytes)| write(region, bytes))?,
                Direction::Unpack => write(band, planes.join(&[read(quants)?, read(scales)?]))?,
            }
        }
        Ok(())
    }
}
