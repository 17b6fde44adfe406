//! Convolution: as a matrix product where many filters share each input, and directly where few do.

mod direct;
mod patches;
mod product;

use tensorhal_hal::slots::convolution::{WEIGHT, X};
use tensorhal_hal::{OpDesc, Sweep};

use super::{BodyOrReason, required};
use crate::simd::Isa;

/// One of the two axes that the weight moves along.
#[derive(Clone, Copy)]
struct Extent {
    /// The input's size, without padding.
    size: usize,
    taps: usize,
    /// The output's size.
    positions: usize,
    sweep: Sweep,
}

#[derive(Clone, Copy)]
struct Geometry {
    batch: usize,
    groups: usize,
    group_channels: usize,
    group_filters: usize,
    down: Extent,
    across: Extent,
}

impl Geometry {
    fn taps(&self) -> usize {
        self.down.taps * self.across.taps
    }

    /// The terms of each sum.
    fn depth(&self) -> usize {
        self.group_channels * self.taps()
    }
}

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    sweeps: [Sweep; 2],
    groups: usize,
    threads: usize,
) -> BodyOrReason {
    let x = required(desc, X);
    let weight = required(desc, WEIGHT);
    let y = &desc.outputs()[0];
    let [down, across] = [0, 1].map(|axis| Extent {
        size: x.shape()[2 + axis],
        taps: weight.shape()[2 + axis],
        positions: y.shape()[2 + axis],
        sweep: sweeps[axis],
    });
    let geometry = Geometry {
        batch: x.shape()[0],
        groups,
        group_channels: weight.shape()[1],
        group_filters: weight.shape()[0] / groups,
        down,
        across,
    };
    match direct::kernel_body(simd, desc, geometry) {
        Some(body) => Ok(body),
        None => product::prepare(simd, desc, geometry, threads),
    }
}
