//! Convolution over two axes.
//!
//! The page says that `cubeMathType` 0 is not yet supported for `f32`. But the checks of 8.5 accept
//! it, 8.1 ships its kernel, and torch_npu passes it when HF32 is off, so it is accepted here.

use std::iter::zip;

use super::argument::{Nchw, Output};
use super::gemm::product;
use super::kernel;
use super::matmul::Precision;
use crate::failure::{BAD_ARGUMENT, INNER_CHECK_FAILED, Result, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

const LARGEST_DIM: usize = 1_000_000;
const LARGEST_PADDING: i64 = 255;
const MOST_GROUPS: i64 = 65_535;

pub(super) struct Convolution {
    pub(super) input: Nchw<Tensor>,
    pub(super) weight: Nchw<Tensor>,
    pub(super) bias: Option<Tensor>,
    pub(super) stride: Vec<i64>,
    pub(super) padding: Vec<i64>,
    pub(super) dilation: Vec<i64>,
    pub(super) is_transposed: bool,
    pub(super) groups: i64,
    pub(super) out: Nchw<Output>,
    pub(super) math: i8,
}

/// How the weight moves along one axis of the input.
struct Axis {
    size: usize,
    taps: usize,
    positions: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
}

impl Axis {
    /// The element under a tap at each position, or `None` in the padding.
    fn under(&self, tap: usize) -> impl Iterator<Item = Option<usize>> {
        (0..self.positions).map(move |position| {
            let padded = position * self.stride + tap * self.dilation;
            padded.checked_sub(self.padding).filter(|&element| element < self.size)
        })
    }
}

impl Convolution {
    pub(super) fn plan(self) -> Result<Task> {
        modelled!(!self.is_transposed, "a transposed convolution");
        modelled!(self.padding.len() != 4, "padding that differs between the ends");
        let [down, across] = [self.axis(0)?, self.axis(1)?];
        let Self { input: Nchw(input), weight: Nchw(weight), bias, out: Nchw(out), .. } = self;
        input.expect_dtype(DType::FLOATS)?;
        for tensor in [&input, &weight, &out].into_iter().chain(&bias) {
            tensor.expect_unconverted(input.dtype)?;
            modelled!(tensor.count() > 0, "an empty convolution");
        }
        let precision = Precision::chosen_by(self.math, input.dtype)?;

        require!((1..=MOST_GROUPS).contains(&self.groups), BAD_ARGUMENT, "{} groups", self.groups);
        let groups = self.groups as usize;
        let filters = weight.dims()[0];
        let depth = weight.dims()[1];
        let agree = input.dims()[1] == groups * depth && filters.is_multiple_of(groups);
        require!(agree, BAD_ARGUMENT, "the channels do not make {groups} groups");
        out.expect_dims(&[input.dims()[0], filters, down.positions, across.positions])?;
        bias.iter().try_for_each(|bias| bias.expect_dims(&[filters]))?;
        let fits = input.dims().iter().chain(weight.dims()).all(|&dim| dim <= LARGEST_DIM);
        require!(fits, INNER_CHECK_FAILED, "an axis is longer than {LARGEST_DIM}");

        let merged = merged_groups(input.dtype, [depth, filters / groups]).min(groups);
        kernel(move || {
            let pixels = precision.lower(input.singles()?);
            let weights = precision.lower(weight.singles()?);
            let biases = bias.as_ref().map_or(Ok(vec![0.0; filters]), |bias| bias.singles())?;
            let count = down.positions * across.positions;
            let dims @ [rows, inner, _] = [filters / groups, weight.count() / filters, count];
            let mut results = Vec::with_capacity(out.count());
            for image in pixels.chunks(pixels.len() / input.dims()[0]) {
                let patches = patches(image, [&down, &across]);
                let mut sums: Vec<_> =
                    zip(weights.chunks(rows * inner), patches.chunks(inner * count))
                        .flat_map(|(weights, patches)| product(weights, patches, dims))
                        .collect();
                let runs = zip(
                    sums.chunks_mut(merged * rows * count),
                    patches.chunks(merged * inner * count),
                );
                runs.for_each(|(sums, patches)| multiply_neighbours_by_zero(sums, patches, dims));
                for (plane, bias) in zip(sums.chunks(count), &biases) {
                    results.extend(plane.iter().map(|sum| f64::from(sum + bias)));
                }
            }
            out.write_reals(results)
        })
    }

    fn axis(&self, axis: usize) -> Result<Axis> {
        let arrays = [&self.stride, &self.padding, &self.dilation];
        require!(arrays.iter().all(|array| array.len() == 2), BAD_ARGUMENT, "not two of an option");
        let [stride, padding, dilation] = arrays.map(|array| array[axis]);
        require!(stride > 0 && dilation > 0 && padding >= 0, BAD_ARGUMENT, "an option is too low");
        require!(padding <= LARGEST_PADDING, INNER_CHECK_FAILED, "the padding is {padding}");
        modelled!(stride.max(dilation) <= i32::MAX.into(), "a step beyond 32 bits");
        let [stride, padding, dilation] = [stride, padding, dilation].map(|value| value as usize);
        let [size, taps] = [&self.input.0, &self.weight.0].map(|tensor| tensor.dims()[2 + axis]);
        let padded = size + 2 * padding;
        let reach = taps.saturating_sub(1) * dilation + 1;
        require!(reach <= padded, BAD_ARGUMENT, "the weight reaches {reach} of {padded}");
        Ok(Axis { size, taps, positions: (padded - reach) / stride + 1, stride, padding, dilation })
    }
}

/// `[C · Kh · Kw, Ho · Wo]`: what each tap meets at each position.
fn patches(image: &[f32], [down, across]: [&Axis; 2]) -> Vec<f32> {
    let mut patches = Vec::new();
    for plane in image.chunks(down.size * across.size) {
        for tap in 0..down.taps * across.taps {
            for row in down.under(tap / across.taps) {
                let pixel = |column: Option<usize>| Some(plane[row? * across.size + column?]);
                patches.extend(across.under(tap % across.taps).map(|at| pixel(at).unwrap_or(0.0)));
            }
        }
    }
    patches
}

/// The vendor's weight format joins groups until their input channels fill blocks of 32 bytes and
/// their filters blocks of 16. This is how many that takes.
fn merged_groups(dtype: DType, [channels, filters]: [usize; 2]) -> usize {
    let to_fill = |block: usize, size: usize| block >> size.trailing_zeros().min(block.ilog2());
    to_fill(32 / dtype.bytes(), channels).max(to_fill(16, filters))
}

/// Joined groups are one product, with zeros between them. So an infinity or a NaN in the input of
/// one makes NaN of the others.
fn multiply_neighbours_by_zero(
    sums: &mut [f32],
    patches: &[f32],
    [rows, inner, count]: [usize; 3],
) {
    for (index, _) in patches.iter().enumerate().filter(|(_, pixel)| !pixel.is_finite()) {
        let group = index / (inner * count);
        let position = index % count;
        for (_, plane) in sums.chunks_mut(count).enumerate().filter(|(row, _)| row / rows != group)
        {
            plane[position] = f32::NAN;
        }
    }
}
