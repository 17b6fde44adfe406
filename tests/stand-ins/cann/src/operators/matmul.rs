//! Matrix products, with or without an addend, of ND or NZ weights.
//!
//! The crate's documentation lists which products of 16-bit operands reach an `f32` result unrounded.

use std::iter::zip;

use super::argument::Output;
use super::gemm::product;
use super::kernel;
use super::nz::NzMatrix;
use crate::failure::{BAD_ARGUMENT, Failure, Result, require};
use crate::release;
use crate::task::Task;
use crate::tensor::{DType, Layout, Scalar, Tensor, common_shape};

/// What `cubeMathType` does to the operands.
#[derive(Clone, Copy)]
pub(super) enum Precision {
    Kept,
    Hf32,
    F16,
}

impl Precision {
    /// Also makes the checks of types and of the output that all products share.
    fn of(left: &Tensor, right: &Tensor, out: &Tensor, math: i8) -> Result<Self> {
        let dtype = left.dtype;
        left.expect_dtype(DType::FLOATS)?;
        right.expect_dtype(match dtype {
            DType::Bf16 => &[DType::Bf16],
            _ => &[DType::F32, DType::F16],
        })?;
        right.expect_unconverted(dtype)?;
        out.expect_dtype(&[dtype, DType::F32])?;
        out.expect_contiguous()?;
        Self::chosen_by(math, dtype)
    }

    pub(super) fn chosen_by(math: i8, dtype: DType) -> Result<Self> {
        match (math, dtype) {
            (1 | 3, DType::F32) => Ok(Self::Hf32),
            (2, DType::F32 | DType::F16) => Ok(Self::F16),
            (0 | 1, _) => Ok(Self::Kept),
            (4, _) => Err(Failure::not_modelled("grouped accumulation")),
            _ => Err(Failure::new(BAD_ARGUMENT, format!("cubeMathType {math} with {dtype:?}"))),
        }
    }

    /// The type that a product of two ND matrices without a bias is written in.
    fn plain_product_dtype(self, left: &Tensor, out: &Tensor) -> DType {
        if matches!(self, Self::F16) || release::is_8_1() { left.dtype } else { out.dtype }
    }

    pub(super) fn lower(self, mut values: Vec<f32>) -> Vec<f32> {
        const HF32_BITS: u32 = !0x1FFF;
        match self {
            Self::Kept => {}
            Self::Hf32 => {
                values.iter_mut().for_each(|x| *x = f32::from_bits(x.to_bits() & HF32_BITS))
            }
            Self::F16 => values.iter_mut().for_each(|x| *x = half::f16::from_f32(*x).to_f32()),
        }
        values
    }
}

/// Splits a shape into its batch and its last two axes, or its only one.
fn split_batch(tensor: &Tensor) -> (&[usize], &[usize]) {
    tensor.dims().split_at(tensor.rank().saturating_sub(2))
}

/// A vector is a row on the left and a column on the right, and its extra axis is dropped.
pub(super) fn batched(left: Tensor, right: Tensor, out: Output, math: i8) -> Result<Task> {
    let precision = Precision::of(&left, &right, &out, math)?;
    for tensor in [&left, &right, &out] {
        tensor.expect_rank(1..=6)?;
    }
    let (left_batch, left_matrix) = split_batch(&left);
    let (right_batch, right_matrix) = split_batch(&right);
    let (rows, k) = left_matrix.split_at(left_matrix.len() - 1);
    let (right_k, columns) = right_matrix.split_at(1);
    require!(k == right_k, BAD_ARGUMENT, "the inner dimensions are {k:?} and {right_k:?}");
    let batch = common_shape(&[left_batch, right_batch]);
    let matrices = |own| Layout::contiguous(own).broadcast(&batch).map(|all| all.positions());
    let pairs = zip(matrices(left_batch)?, matrices(right_batch)?);
    out.expect_dims(&[&batch, rows, columns].concat())?;
    let [m, k, n] = [rows, k, columns].map(|dims| dims.iter().product::<usize>());
    // Some of the vendor's batched kernels widen `f16`, but only for shapes that its tiling picks.
    let is_plain = right.rank() <= 2;
    let written = if is_plain { precision.plain_product_dtype(&left, &out) } else { left.dtype };
    kernel(move || {
        let left = precision.lower(left.singles()?);
        let right = precision.lower(right.singles()?);
        let mut results = Vec::with_capacity(out.count());
        for (i, j) in pairs.clone() {
            let left = &left[i * m * k..][..m * k];
            let right = &right[j * k * n..][..k * n];
            results.extend(product(left, right, [m, k, n]).into_iter().map(f64::from));
        }
        out.write_reals(results.into_iter().map(|result| written.round(result)))
    })
}

pub(super) enum Right {
    Nd(Tensor),
    Nz(NzMatrix),
}

/// A checked product of two matrices.
struct Product {
    left: Tensor,
    right: Right,
    precision: Precision,
    dims: [usize; 3],
}

impl Product {
    fn new(left: Tensor, right: Right, out: &Tensor, math: i8) -> Result<Self> {
        let (stored, right_dims) = match &right {
            Right::Nd(tensor) => (tensor, tensor.dims()),
            Right::Nz(matrix) => (&matrix.tiles, matrix.dims.as_slice()),
        };
        let precision = Precision::of(&left, stored, out, math)?;
        let dims = match (left.dims(), right_dims) {
            (&[m, k], &[right_k, n]) if k == right_k => [m, k, n],
            (left, right) => {
                let message = format!("{left:?} and {right:?} are not matrices that multiply");
                return Err(Failure::new(BAD_ARGUMENT, message));
            }
        };
        out.expect_dims(&[dims[0], dims[2]])?;
        Ok(Self { left, right, precision, dims })
    }

    fn compute(&self) -> Result<impl Iterator<Item = f64>> {
        let left = self.precision.lower(self.left.singles()?);
        let right = self.precision.lower(match &self.right {
            Right::Nd(tensor) => tensor.singles()?,
            Right::Nz(matrix) => matrix.unpack()?,
        });
        Ok(product(&left, &right, self.dims).into_iter().map(f64::from))
    }
}

pub(super) fn with_nz_weight(left: Tensor, right: NzMatrix, out: Output, math: i8) -> Result<Task> {
    // Unlike the other products, this one has no cast after it.
    out.expect_dtype(&[left.dtype])?;
    right.alter_descriptor();
    let product = Product::new(left, Right::Nz(right), &out, math)?;
    kernel(move || out.write_reals(product.compute()?))
}

/// The terms of `beta * bias + alpha * product`.
pub(super) struct Addend {
    pub(super) bias: Tensor,
    pub(super) beta: Scalar,
    pub(super) alpha: Scalar,
}

/// The vendor adds only a plain row of biases in the accumulator. Anything else is a separate
/// kernel, which sees the product in the type that it was written in.
pub(super) fn addmm(
    Addend { bias, beta, alpha }: Addend,
    left: Tensor,
    right: Right,
    out: Output,
    math: i8,
) -> Result<Task> {
    let product = Product::new(left, right, &out, math)?;
    bias.expect_rank(1..=2)?;
    bias.expect_dtype(DType::FLOATS)?;
    let operands = product.left.dtype;
    if operands == DType::F32 {
        bias.expect_unconverted(operands)?;
    }
    for Scalar { dtype, .. } in [beta, alpha] {
        require!(
            !matches!(dtype, DType::Bf16 | DType::Bool),
            BAD_ARGUMENT,
            "a factor is {dtype:?}"
        );
    }
    let beta = beta.real();
    let alpha = alpha.real();
    let n = product.dims[2];
    let is_row = bias.dims() == [n] || bias.dims() == [1, n];
    let has_kernel = !(operands == DType::Bf16 && bias.dtype == DType::F16);
    let bias = bias.broadcast(out.dims())?;
    if beta == 1.0 && alpha == 1.0 && is_row && has_kernel {
        // The vendor asks for an `f32` result only from a kernel that has no bias.
        return kernel(move || {
            let terms = zip(bias.reals()?, product.compute()?);
            out.write_reals(terms.map(|(bias, product)| operands.round(bias + product)))
        });
    }
    let written = match product.right {
        Right::Nd(_) => product.precision.plain_product_dtype(&product.left, &out),
        Right::Nz(_) => operands,
    };
    let summed = if beta == 0.0 || bias.dtype == written { written } else { DType::F32 };
    kernel(move || {
        let addend = |term: f64| if beta == 0.0 { 0.0 } else { bias.dtype.round(beta * term) };
        let scaled = |product| summed.round(alpha * written.round(product));
        let terms = zip(bias.reals()?, product.compute()?);
        out.write_reals(terms.map(|(bias, product)| summed.round(addend(bias) + scaled(product))))
    })
}
