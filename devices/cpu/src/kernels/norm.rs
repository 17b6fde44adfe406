//! Layer norm and RMS norm with the addition before them. Each operand is touched once; the
//! unrounded sum stays in the cache for the variance and the result.

use tensorhal_hal::{OpDesc, Real};

use super::{BodyOrReason, layouts, required};
use crate::caches::Caches;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Tiling};
use crate::simd::*;
use crate::threads::Tasks;

/// Enough to pay for finding a task's rows, and few enough to balance among threads.
const ELEMENTS_PER_TASK: usize = 8 << 10;

#[derive(Clone, Copy)]
struct Settings {
    tiling: Tiling,
    eps: f64,
    /// Whether the operands are more than the caches can keep.
    is_large: bool,
}

type Run<S> = fn(S, &Frame<'_>, Settings, &mut [f32], Tasks<'_>);

// The values of `CENTRED`, which says whether the mean is subtracted.
pub(super) const LAYER_NORM: bool = true;
pub(super) const RMS_NORM: bool = false;

pub(super) fn prepare<S: Isa, const CENTRED: bool>(
    simd: S,
    desc: &OpDesc,
    eps: Real,
    threads: usize,
) -> BodyOrReason {
    let x = required(desc, 0);
    let mut layouts: Vec<_> =
        layouts(desc).into_iter().map(|layout| layout.broadcast_to(x.shape())).collect();
    if !layouts.iter().all(|layout| layout.columns().is_dense()) {
        return Err("a norm needs its last axis to be contiguous".to_owned());
    }
    Layout::coalesce(&mut layouts, 1);
    let width = layouts[0].columns().size;
    let tiling = Tiling::new(&layouts[0], ELEMENTS_PER_TASK / width, width);
    let run: Run<S> = with_float!(x.dtype(), |E| run::<S, E, CENTRED>);
    let bytes_each: usize = desc.operands().map(|it| it.span_bytes() / threads).sum();
    let is_large = bytes_each > Caches::of_this_processor().last_level;
    let settings = Settings { tiling, eps: eps.get(), is_large };
    Ok(KernelBody {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements().saturating_mul(2),
        scratch: scratch_for([width; 4]),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            run(simd, frame, settings, scratch, tasks)
        }),
    })
}

/// What is the same for every row. The vectors are in `f32`.
struct Norm<'a> {
    gamma: &'a [f32],
    beta: &'a [f32],
    bias: &'a [f32],
    eps: f64,
    is_large: bool,
}

struct Row<'a, E> {
    x: &'a [E],
    residual: Option<&'a [E]>,
    y: &'a mut [E],
    sum: Option<&'a mut [E]>,
}

fn run<S: Isa, E: Element, const CENTRED: bool>(
    simd: S,
    frame: &Frame<'_>,
    Settings { tiling, eps, is_large }: Settings,
    scratch: &mut [f32],
    tasks: Tasks<'_>,
) {
    let width = tiling.width();
    let [values, gamma, beta, bias] = split_scratch(scratch, [width; 4]);
    for (slot, buffer) in [(1, &mut *gamma), (2, beta), (3, bias)] {
        match frame.optional_input(slot) {
            Some(vector) => vector.line(0).read(simd, buffer, width),
            // Adding this changes nothing, not even the sign of a zero.
            None => buffer[..width].fill(-0.0),
        }
    }
    let norm = Norm { gamma, beta, bias, eps, is_large };
    for tile in tasks.map(|task| tiling.tile(task)) {
        let x = tile.of(frame.input(0));
        let y = tile.of(frame.output());
        let [residual, sum] =
            [frame.optional_input(4), frame.second_output()].map(|operand| Some(tile.of(operand?)));
        for row in 0..tile.rows.len() {
            // SAFETY: Tiles are disjoint, and no output overlaps another operand.
            let (y, sum) = unsafe {
                (y.row(row).stored_mut(), sum.as_ref().map(|sum| sum.row(row).stored_mut()))
            };
            let residual = residual.as_ref().map(|residual| residual.row(row).stored(width));
            let row = Row { x: x.row(row).stored(width), residual, y, sum };
            norm.apply::<S, E, CENTRED>(simd, row, &mut values[..width]);
        }
    }
    if is_large {
        simd.finish_streaming();
    }
}

impl Norm<'_> {
    #[simd]
    fn apply<S: Isa, E: Element, const CENTRED: bool>(
        &self,
        simd: S,
        row: Row<'_, E>,
        values: &mut [f32],
    ) {
        // Slices of one length let the compiler drop the bounds checks.
        let Row { x, residual, y, sum } = row;
        let width = values.len();
        let y = &mut y[..width];
        let x = &x[..width];
        let gamma = &self.gamma[..width];
        let beta = &self.beta[..width];
        let bias = &self.bias[..width];

        match residual {
            Some(residual) => {
                let residual = &residual[..width];
                each_vector!(simd, 0..width, |span| {
                    span.store(values, span.load(x) + span.load(bias) + span.load(residual))
                })
            }
            None => each_vector!(simd, 0..width, |span| {
                span.store(values, span.load(x) + span.load(bias))
            }),
        }
        if let Some(sum) = sum {
            let sum = &mut sum[..width];
            each_vector!(simd, 0..width, |span| span.store(sum, span.load(values)));
        }

        // Non-temporal stores pay only for whole cache lines.
        let uses_streaming_stores = self.is_large
            && size_of::<E>() == size_of::<f32>()
            && (y.as_ptr().addr() | size_of_val(y)).is_multiple_of(CACHE_LINE);
        // Memory would idle during the passes over `values`, so they prefetch the rows that follow.
        let residual = residual.unwrap_or(x);
        let total = sum_of_vectors!(simd, width, |span| {
            span.prefetch_after(x);
            span.prefetch_after(residual);
            if !CENTRED && !uses_streaming_stores {
                span.prefetch_after(y);
            }
            let added = span.load(values);
            if CENTRED { added } else { added * added }
        });
        let (mean, error, variance) = if CENTRED {
            // The corrected two-pass algorithm: the mean of the deviations is the rounding error of
            // the first mean. Subtracting it too keeps a large mean from swamping them, and makes a
            // constant row zero.
            let mean = (total / width as f64) as f32;
            let mut residue = [simd.splat(0.0); 2];
            let squares = sum_of_vectors!(simd, width, |span| {
                if !uses_streaming_stores {
                    span.prefetch_after(y);
                }
                let deviations = span.padded(span.load(values) - mean, 0.0);
                residue = [residue[1], residue[0] + deviations];
                deviations * deviations
            });
            let error = f64::from((residue[0] + residue[1]).reduce_sum()) / width as f64;
            (mean, error as f32, (squares / width as f64 - error * error).abs())
        } else {
            (0.0, 0.0, total / width as f64)
        };
        let scale = (1.0 / (variance + self.eps).sqrt()) as f32;
        each_vector!(simd, 0..width, |span| {
            let centred =
                if CENTRED { span.load(values) - mean - error } else { span.load(values) };
            let result = (centred * scale).mul_add(span.load(gamma), span.load(beta));
            match uses_streaming_stores {
                // SAFETY: The row is aligned whole vectors of `f32`, and `run` finishes the stream.
                true => unsafe { simd.store_streaming(span.of(y).as_mut_ptr().cast(), result) },
                false => span.store(y, result),
            }
        });
    }
}
