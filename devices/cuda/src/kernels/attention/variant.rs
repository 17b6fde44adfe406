//! The attention kernels, with the sizes of their tiles.

use crate::decline::{Planning, Stop};
use crate::modules::Module;
use crate::parameters::{CHUNK, Element};

/// The rows of a block of the general kernel.
pub(super) const GENERAL_ROWS: usize = 64;

/// The head size of the kernel that takes heads of `size`.
pub(super) fn kernel_head_size(size: usize) -> Planning<usize> {
    match size.next_power_of_two().max(64) {
        head @ ..=256 => Ok(head),
        _ => Err(Stop::Declined("its heads are larger than 256")),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Algorithm {
    /// Takes masks and dropout, and can split the keys.
    General,
    /// For many rows, with no mask but a causal one.
    Long,
    /// The same, on Hopper's warpgroup products.
    Hopper,
    /// The general one, with a window and a soft cap.
    Limited,
}

pub(super) struct Variant {
    pub(super) module: Module,
    pub(super) name: &'static str,
    /// The largest head that it takes.
    pub(super) head: usize,
    pub(super) rows: usize,
    pub(super) threads: usize,
    keys: usize,
    /// How many tiles of keys it holds, and how many of values.
    stages: usize,
    /// The size of one row of a tile in shared memory.
    row_bytes: usize,
}

impl Variant {
    /// `element` is `F32` for the kernel that takes any type. Where there is no kernel for
    /// `algorithm`, this is the general one.
    pub(super) fn new(element: Element, size: usize, algorithm: Algorithm) -> Planning<Self> {
        if algorithm == Algorithm::Limited {
            return Self::limited(element, size);
        }
        let general = Self::general(element, size)?;
        let hopper = match (element, general.head) {
            (Element::F16, 64) => Module::ATTENTION_HOPPER_F16_64,
            (Element::F16, 128) => Module::ATTENTION_HOPPER_F16_128,
            (Element::Bf16, 64) => Module::ATTENTION_HOPPER_BF16_64,
            (Element::Bf16, 128) => Module::ATTENTION_HOPPER_BF16_128,
            _ => return Ok(general),
        };
        Ok(match algorithm {
            Algorithm::General | Algorithm::Limited => general,
            Algorithm::Long => {
                let keys = if general.head == 64 { 64 } else { 32 };
                Self { name: "attention_long", rows: 128, keys, ..general }
            }
            Algorithm::Hopper => {
                let keys = if general.head == 64 { 128 } else { 64 };
                Self { module: hopper, rows: 128, threads: 256, keys, stages: 2, ..general }
            }
        })
    }

    fn limited(element: Element, size: usize) -> Planning<Self> {
        // The plain kernel skips the columns that a head lacks, so small heads need no module.
        let general =
            Self::general(element, if element == Element::F32 { size.max(128) } else { size })?;
        let module = match (element, general.head) {
            (Element::F16, 64) => Module::ATTENTION_LIMITED_F16_64,
            (Element::F16, 128) => Module::ATTENTION_LIMITED_F16_128,
            (Element::F16, _) => Module::ATTENTION_LIMITED_F16_256,
            (Element::Bf16, 64) => Module::ATTENTION_LIMITED_BF16_64,
            (Element::Bf16, 128) => Module::ATTENTION_LIMITED_BF16_128,
            (Element::Bf16, _) => Module::ATTENTION_LIMITED_BF16_256,
            (_, 128) => Module::ATTENTION_LIMITED_PLAIN_128,
            _ => Module::ATTENTION_LIMITED_PLAIN_256,
        };
        Ok(Self { module, ..general })
    }

    fn general(element: Element, size: usize) -> Planning<Self> {
        let head = kernel_head_size(size)?;
        let module = match (element, head) {
            (Element::F16, 64) => Module::ATTENTION_F16_64,
            (Element::F16, 128) => Module::ATTENTION_F16_128,
            (Element::F16, 256) => Module::ATTENTION_F16_256,
            (Element::Bf16, 64) => Module::ATTENTION_BF16_64,
            (Element::Bf16, 128) => Module::ATTENTION_BF16_128,
            (Element::Bf16, 256) => Module::ATTENTION_BF16_256,
            (_, 64) => Module::ATTENTION_PLAIN_64,
            (_, 128) => Module::ATTENTION_PLAIN_128,
            _ => Module::ATTENTION_PLAIN_256,
        };
        let is_plain = element == Element::F32;
        let padding_bytes = if is_plain { 16 } else { 0 };
        Ok(Self {
            module,
            name: "attention",
            head,
            rows: GENERAL_ROWS,
            threads: 128,
            keys: if is_plain || head == 256 { 32 } else { 64 },
            stages: 1,
            row_bytes: head * element.bytes() + padding_bytes,
        })
    }

    /// The size of the tiles in the kernel's `Shared`.
    pub(super) fn tile_bytes(&self) -> usize {
        (self.rows + 2 * self.stages * self.keys) * self.row_bytes
    }

    /// The size of the masks that follow them, if any are staged.
    pub(super) fn mask_bytes(&self) -> usize {
        self.rows * ((self.keys + CHUNK) * size_of::<f32>() + self.keys / CHUNK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_blocks_with_heads_of_128_fit_the_shared_memory_of_a_consumer_card() {
        // That of sm_86, sm_89 and sm_120, of which the driver reserves a part for each block.
        const MULTIPROCESSOR_BYTES: usize = 100 << 10;
        const RESERVED_BYTES: usize = 1 << 10;
        for algorithm in [Algorithm::General, Algorithm::Long] {
            let Ok(variant) = Variant::new(Element::F16, 128, algorithm) else {
                panic!("declined")
            };
            assert!(2 * (variant.tile_bytes() + RESERVED_BYTES) <= MULTIPROCESSOR_BYTES);
        }
    }
}
