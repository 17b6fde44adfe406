//! The gradient of a layer norm or an RMS norm with respect to its input. Each operand is touched
//! once.
//!
//! With `n` the normalised row, `r` the factor that scaled it and `g = dy · gamma`, the gradient is
//! `r · (g - mean(g) - n · mean(g · n))`. An RMS norm has no `mean(g)`.

use tensorhal_hal::slots::layer_norm_gradient::{D_SUM, DY, GAMMA, X};
use tensorhal_hal::{Op, OpDesc, Real};

use super::{BodyOrReason, layouts, required};
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::layout::{Layout, Tiling};
use crate::simd::slices::dot;
use crate::simd::*;

/// What is the same for every row.
struct Norm<'a> {
    gamma: &'a [f32],
    eps: f64,
    is_centred: bool,
}

struct Row<'a> {
    /// A copy, which is worked on in place.
    x: &'a mut [f32],
    dy: &'a [f32],
    d_sum: Option<&'a [f32]>,
    dx: &'a mut [f32],
}

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, eps: Real) -> BodyOrReason {
    let shape = required(desc, X).shape();
    let mut layouts: Vec<_> = layouts(desc).into_iter().map(|it| it.broadcast_to(shape)).collect();
    Layout::coalesce(&mut layouts, 1);
    // Tall tiles use whole cache lines of an operand whose rows are not dense.
    let scattered = layouts.iter().find(|layout| !layout.columns().is_dense());
    let tiling = Tiling::of_lines(scattered.unwrap_or(&layouts[0]));
    let width = tiling.width();
    let length = tiling.height() * tiling.width();
    let lengths = [width, length, length, length, length];
    let is_centred = matches!(desc.op(), Op::LayerNormGradient { .. });
    Ok(KernelBody {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements().saturating_mul(3),
        scratch: scratch_for(lengths),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            let [gamma, x, dy, d_sum, dx] = split_scratch(scratch, lengths);
            let gamma = frame.input(GAMMA).line(0).flat_values(simd, gamma);
            let norm = Norm { gamma, eps: eps.get(), is_centred };
            for tile in tasks.map(|task| tiling.tile(task)) {
                tile.of(frame.input(X)).read(simd, x, width);
                let dy = tile.of(frame.input(DY)).flat_values(simd, dy);
                let d_sum =
                    frame.optional_input(D_SUM).map(|it| tile.of(it).flat_values(simd, d_sum));
                let each_row = |dx: &mut [f32]| {
                    for (dx, start) in dx.chunks_exact_mut(width).zip((0..).step_by(width)) {
                        let d_sum = d_sum.map(|it| &it[start..]);
                        norm.apply(simd, Row { x: &mut x[start..], dy: &dy[start..], d_sum, dx });
                    }
                };
                // SAFETY: Tiles are disjoint, and the output overlaps no input.
                unsafe { tile.of(frame.output()).write_with(simd, dx, each_row) };
            }
        }),
    })
}

impl Norm<'_> {
    #[simd]
    fn apply<S: Isa>(&self, simd: S, row: Row<'_>) {
        let Row { x, dy, d_sum, dx } = row;
        let gamma = self.gamma;
        let width = self.gamma.len();
        // Slices of one length let the compiler drop the bounds checks.
        let x = &mut x[..width];
        let dy = &dy[..width];
        let dx = &mut dx[..width];
        each_vector!(simd, 0..width, |span| span.store(dx, span.load(dy) * span.load(gamma)));
        if self.is_centred {
            // The second pass removes the first mean's rounding error, as the norm itself does.
            centre(simd, x);
            centre(simd, x);
            centre(simd, dx);
        }
        let variance = dot(simd, x, x) / width as f64 + self.eps;
        let projection = (dot(simd, x, dx) / width as f64 / variance) as f32;
        let scale = variance.sqrt().recip() as f32;
        each_vector!(simd, 0..width, |span| {
            let gradient = span.load(x).mul_add(-projection, span.load(dx)) * scale;
            span.store(dx, span.add(gradient, d_sum))
        });
    }
}

/// Subtracts their mean from `values`.
#[simd]
fn centre<S: Isa>(simd: S, values: &mut [f32]) {
    let total = sum_of_vectors!(simd, values.len(), |span| span.load(values));
    let mean = (total / values.len() as f64) as f32;
    each_vector!(simd, 0..values.len(), |span| span.store(values, span.load(values) - mean));
}
