//! Whole numbers of eight or four bits with scales: as a product's weight, and on their own.
//!
//! The page of the product asks for K and N in multiples of 32 bytes, but the vendor checks that
//! only on the 950, and its users on the A2 do not keep to it.

use std::iter::zip;

use super::argument::{Output, Quantized};
use super::gemm::product;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Result, modelled, require};
use crate::task::Task;
use crate::tensor::{DType, Layout, Tensor};

const HALVES: &[DType] = &[DType::F16, DType::Bf16];
const LONGEST_AXIS: usize = 65_535;
const SMALLEST_GROUP: usize = 32;

/// `y = x · ((weight + offset) × scale) + bias`.
pub(super) struct WeightOnlyProduct {
    pub(super) x: Tensor,
    pub(super) weight: Quantized,
    pub(super) scale: Tensor,
    pub(super) offset: Option<Tensor>,
    pub(super) result_scale: Option<Tensor>,
    pub(super) result_offset: Option<Tensor>,
    pub(super) bias: Option<Tensor>,
    pub(super) group_size: i32,
    pub(super) y: Output,
}

/// Whether a matrix is exactly transposed. If not, it must be contiguous.
fn is_transposed(matrix: &Tensor) -> Result<bool> {
    matrix.expect_rank(2..=2)?;
    matrix.expect_elements()?;
    let is_transposed = matrix.count() > 1 && matrix.layout.strides == [1, matrix.dims()[0]];
    if !is_transposed {
        matrix.expect_contiguous()?;
    }
    Ok(is_transposed)
}

/// Scales or offsets as the kernel finds them. Beside a transposed weight the vendor takes a matrix
/// of them to be transposed too, and never looks at its strides.
fn as_read(factors: Tensor, is_weight_transposed: bool) -> Result<Tensor> {
    match *factors.dims() {
        [groups, _] if is_weight_transposed => {
            let layout = Layout { strides: vec![1, groups], ..factors.layout };
            Ok(Tensor { layout, ..factors })
        }
        _ => factors.expect_contiguous().map(|()| factors),
    }
}

impl WeightOnlyProduct {
    pub(super) fn plan(self) -> Result<Task> {
        self.check_types()?;
        let is_weight_transposed = is_transposed(&self.weight.0)?;
        let [m, k, n] = self.check_sizes(is_weight_transposed)?;
        let group = self.check_groups(k, n)?;
        let Self { x, weight: Quantized(weight), scale, offset, bias, y, .. } = self;
        let by_group =
            |factors| as_read(factors, is_weight_transposed)?.broadcast(&[k.div_ceil(group), n]);
        let scale = by_group(scale)?;
        let offset = offset.map(by_group).transpose()?;
        kernel(move || {
            let dtype = x.dtype;
            let scales = scale.reals()?;
            let offsets = offset.as_ref().map(|offset| offset.reals()).transpose()?;
            let wholes = weight.reals()?;
            let mut decoded = Vec::with_capacity(k * n);
            // The vector unit decodes the weight in `x`'s type before the cube unit sees it.
            for (row, wholes) in wholes.chunks(n).enumerate() {
                decoded.extend(zip(wholes, row / group * n..).map(|(&whole, at)| {
                    let shifted = offsets.as_ref().map_or(whole, |by| dtype.round(whole + by[at]));
                    dtype.round(shifted * scales[at]) as f32
                }));
            }
            let biases = bias.as_ref().map_or(Ok(vec![0.0]), |bias| bias.reals())?;
            let sums = product(&x.singles()?, &decoded, [m, k, n]);
            y.write_reals(zip(sums, biases.iter().cycle()).map(|(sum, bias)| f64::from(sum) + bias))
        })
    }

    fn check_types(&self) -> Result {
        let dtype = self.x.dtype;
        self.x.expect_dtype(HALVES)?;
        modelled!(self.result_scale.is_none(), "a result of eight bits");
        require!(self.result_offset.is_none(), BAD_ARGUMENT, "the result's offset has no scale");
        modelled!(self.scale.dtype != DType::I64, "scales for the fixed-function pipe");
        self.scale.expect_dtype(&[dtype])?;
        if let Some(bias) = &self.bias {
            bias.expect_dtype(&[if dtype == DType::Bf16 { DType::F32 } else { dtype }])?;
        }
        self.y.expect_dtype(&[dtype])
    }

    fn check_sizes(&self, is_weight_transposed: bool) -> Result<[usize; 3]> {
        let weight = &self.weight.0;
        let is_x_transposed = is_transposed(&self.x)?;
        let [m, k, n] = [self.x.dims()[0], self.x.dims()[1], weight.dims()[1]];
        weight.expect_dims(&[k, n])?;
        let longest = k.max(n).max(if is_x_transposed { m } else { 0 });
        require!(longest <= LONGEST_AXIS, BAD_ARGUMENT, "an axis of {longest} is too long");
        let inner = if is_weight_transposed { k } else { n };
        let fills_bytes = weight.dtype == DType::I8 || inner.is_multiple_of(2);
        require!(fills_bytes, BAD_ARGUMENT, "the inner axis of an I4 weight is odd");
        if let Some(bias) = &self.bias {
            bias.expect_dims(&[1, n][usize::from(bias.rank() == 1)..])?;
            bias.expect_contiguous()?;
        }
        self.y.expect_dims(&[m, n])?;
        self.y.expect_contiguous()?;
        Ok([m, k, n])
    }

    /// Gives the number of the weight's rows that share a scale.
    fn check_groups(&self, k: usize, n: usize) -> Result<usize> {
        if let Some(offset) = &self.offset {
            offset.expect_like(&self.scale)?;
        }
        if self.group_size == 0 {
            let dims = self.scale.dims();
            let fits = matches!(*dims, [count] | [1, count] if count == 1 || count == n);
            require!(fits, BAD_ARGUMENT, "scales of {dims:?} need a group size");
            return Ok(k);
        }
        let group = usize::try_from(self.group_size).unwrap_or(0);
        let fits = (SMALLEST_GROUP..k).contains(&group) && group.is_multiple_of(SMALLEST_GROUP);
        require!(fits, BAD_ARGUMENT, "a group of {} with K = {k}", self.group_size);
        self.scale.expect_dims(&[k.div_ceil(group), n])?;
        Ok(group)
    }
}

/// `y = (x + offset) × scale`, with factors for the whole tensor or along its last axis.
pub(super) fn dequantize(
    Quantized(x): Quantized,
    scale: Tensor,
    offset: Option<Tensor>,
    dtype: i64,
    scales_twice: bool,
    y: Output,
) -> Result<Task> {
    y.expect_dtype(HALVES)?;
    let is_named = i32::try_from(dtype).is_ok_and(|it| DType::from_code(it).ok() == Some(y.dtype));
    require!(is_named, BAD_ARGUMENT, "y is {:?}, not of type {dtype}", y.dtype);
    y.expect_dims(x.dims())?;
    if x.dtype == DType::I4 {
        let fills_bytes = x.dims().last().is_some_and(|last| last.is_multiple_of(2));
        require!(fills_bytes, BAD_ARGUMENT, "the last axis of I4 values is odd");
        // The copy that would make them contiguous has no kernel for this type.
        x.expect_contiguous()?;
    }
    scale.expect_dtype(&[DType::F32, DType::Bf16])?;
    scale.expect_rank(1..=1)?;
    if let Some(offset) = &offset {
        offset.expect_like(&scale)?;
    }
    let scale = scale.broadcast(y.dims())?;
    let offset = offset.map(|offset| offset.broadcast(y.dims())).transpose()?;
    kernel(move || {
        let offsets = offset.as_ref().map_or(Ok(vec![0.0]), |offset| offset.reals())?;
        let shifted = zip(x.reals()?, offsets.iter().cycle()).map(|(x, offset)| x + offset);
        let power = 1 + i32::from(scales_twice);
        y.write_reals(zip(shifted, scale.reals()?).map(|(x, scale)| x * scale.powi(power)))
    })
}
