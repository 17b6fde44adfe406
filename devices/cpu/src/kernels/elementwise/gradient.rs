//! The gradients of an activation, plain or gated. Each operand is touched once.

use tensorhal_hal::slots::activation_gradient::{DY, UP, X};
use tensorhal_hal::{Activation, OpDesc};

use super::tiled_layouts;
use crate::kernels::{BodyOrReason, unknown};
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::simd::*;

pub(crate) fn prepare<S: Isa>(simd: S, desc: &OpDesc, activation: Activation) -> BodyOrReason {
    if !math::ACTIVATIONS.contains(&activation) {
        return Err(unknown(activation));
    }
    let (layouts, tiling) = tiled_layouts(desc, None);
    let lengths = [tiling.height() * tiling.width(); 5];
    let work = tiling.elements().saturating_mul(2);
    let scratch = scratch_for(lengths);
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        let [x, dy, up, factors, result] = split_scratch(scratch, lengths);
        let x = tile.of(frame.input(X)).flat_values(simd, x);
        let dy = tile.of(frame.input(DY)).flat_values(simd, dy);
        let up = frame.optional_input(UP).map(|it| tile.of(it).flat_values(simd, up));
        let factors = &mut factors[..x.len()];

        factors.copy_from_slice(x);
        derivatives::differentiate(simd, activation, factors);
        let dx = tile.of(frame.output());
        // SAFETY: Tiles are disjoint, and no output overlaps another operand.
        unsafe { dx.write_with(simd, result, |dx| multiply(simd, factors, dy, up, dx)) };

        let Some(d_up) = frame.second_output().map(|it| tile.of(it)) else { return };
        factors.copy_from_slice(x);
        math::activate(simd, activation, factors);
        // SAFETY: As for `dx`.
        unsafe { d_up.write_with(simd, result, |to| multiply(simd, factors, dy, None, to)) };
    }))
}

#[simd]
fn multiply<S: Isa>(simd: S, factors: &[f32], dy: &[f32], up: Option<&[f32]>, product: &mut [f32]) {
    each_vector!(simd, 0..product.len(), |span| {
        let incoming = match up {
            Some(up) => span.load(dy) * span.load(up),
            None => span.load(dy),
        };
        span.store(product, incoming * span.load(factors))
    });
}
