//! Matrix products and linear layers, on the cube unit.

use tensorhal_hal::Activation;

use super::cube::{KEEP_DTYPE, cube_math_type, rows_of};
use super::{Operands, as_if_contiguous, banded};
use crate::arguments::{NzWeight, Scalar};
use crate::fast_paths::FastPath;
use crate::operators::{Addmm, AddmmWeightNz, Matmul, MatmulWeightNz};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer, Dims};

const MAX_MATMUL_RANK: usize = 6;
const NZ_ALIGNMENT: usize = 32;

/// The right side of a product, as `[.., K, N]`.
#[derive(Clone, Copy)]
enum Weight {
    Nd(AscendView),
    Nz(NzWeight),
}

pub(super) fn matmul(
    planner: &mut Planner,
    operands: Operands<'_>,
    transpose_b: bool,
) -> Result<AscendView, Reason> {
    if !transpose_b && let Some(product) = banded::product(planner, operands)? {
        return Ok(product);
    }
    let dtype = operands.output(0)?.dtype;
    if dtype == DataType::F32
        && let Some(product) = unrounded(planner, operands, transpose_b)?
    {
        return Ok(product);
    }
    // Otherwise a product has the type of its inputs, so an unrounded one needs them in `f32`.
    let a = planner.cast(operands.input(0)?, dtype);
    Ok(match weight(planner, operands, transpose_b, dtype)? {
        Weight::Nd(b) if b.rank() > 2 => batched(planner, a, b, cube_math_type(operands, a)),
        b => rows_by_matrix(planner, a, b, None, cube_math_type(operands, a)),
    })
}

pub(super) fn linear(
    planner: &mut Planner,
    operands: Operands<'_>,
    activation: Activation,
) -> Result<AscendView, Reason> {
    let x = operands.input(0)?;
    let is_transposed = true;
    // An activation needs the unrounded sum.
    let dtype = if activation == Activation::None { x.dtype } else { DataType::F32 };
    if dtype == DataType::F32
        && let Some(mut sum) = unrounded(planner, operands, is_transposed)?
    {
        if let Some(bias) = operands.optional(2)? {
            // With a bias in the product, CANN has no kernel from 16 bits to `f32`.
            let bias = planner.widen(bias);
            sum = planner.add(sum, bias);
        }
        return planner.activation(activation, sum);
    }
    let math = cube_math_type(operands, x);
    let x = planner.cast(x, dtype);
    let weight = weight(planner, operands, is_transposed, dtype)?;
    let bias = operands.optional(2)?.map(|bias| planner.cast(bias, dtype));
    let sum = rows_by_matrix(planner, x, weight, bias, math);
    if activation == Activation::None { Ok(sum) } else { planner.activation(activation, sum) }
}

/// The `f32` product of 16-bit rows and one matrix, with neither of them cast, if CANN can be asked
/// for it. With a K or N of 1 it picks other kernels than the one that the trial has seen.
fn unrounded(
    planner: &mut Planner,
    operands: Operands<'_>,
    is_transposed: bool,
) -> Result<Option<AscendView>, Reason> {
    let x = operands.input(0)?;
    let desc = operands.input_desc(1)?;
    let is_matrix = desc.shape().len() == 2 && !desc.shape().contains(&1);
    if x.dtype == DataType::F32
        || !is_matrix
        || !planner.try_fast_path(FastPath::UnroundedProduct(desc.dtype()))
    {
        return Ok(None);
    }
    let matrix = operands.input(1)?;
    let mat2 = if is_transposed { matrix.transposed(0, 1) } else { matrix };
    let [depth, width] = mat2.sizes();
    let this = rows_of(planner, x, depth);
    let product = |out| Matmul { this, mat2, out, cube_math_type: KEEP_DTYPE };
    Ok(Some(planner.compute(DataType::F32, &[this.shape[0], width], product)))
}

/// Input 1 in `dtype`. The NZ operators take one 16-bit matrix, and refuse a K or N of 1.
fn weight(
    planner: &mut Planner,
    operands: Operands<'_>,
    is_transposed: bool,
    dtype: DataType,
) -> Result<Weight, Reason> {
    let oriented = |view: AscendView| match is_transposed {
        true => view.transposed(view.rank() - 2, view.rank() - 1),
        false => view,
    };
    let desc = operands.input_desc(1)?;
    let Some(layout) = desc.nz_layout() else {
        return Ok(Weight::Nd(oriented(planner.cast(operands.input(1)?, dtype))));
    };
    let view = oriented(as_if_contiguous(Buffer::Input(1), desc)?);
    if dtype == DataType::F32 {
        Err("CANN multiplies by NZ only for a 16-bit result".into())
    } else if view.rank() > 2 || view.shape.contains(&1) || desc.alignment() < NZ_ALIGNMENT {
        Err("CANN multiplies only by one NZ matrix, with K and N above 1".into())
    } else {
        Ok(Weight::Nz(NzWeight { view, layout }))
    }
}

/// `x [.., K] · weight [K, N] + bias`, with the leading axes merged.
fn rows_by_matrix(
    planner: &mut Planner,
    x: AscendView,
    weight: Weight,
    bias: Option<AscendView>,
    cube_math_type: i8,
) -> AscendView {
    let (Weight::Nd(matrix) | Weight::Nz(NzWeight { view: matrix, .. })) = weight;
    let [depth, width] = matrix.sizes();
    let mat1 = rows_of(planner, x, depth);
    let out = planner.temporary(x.dtype, &[mat1.shape[0], width]);
    let [alpha, beta] = [Scalar::one(); 2];
    match (weight, bias) {
        (Weight::Nd(mat2), None) => planner.push(Matmul { this: mat1, mat2, out, cube_math_type }),
        (Weight::Nz(mat2), None) => {
            planner.push(MatmulWeightNz { this: mat1, mat2, out, cube_math_type });
        }
        (Weight::Nd(mat2), Some(this)) => {
            planner.push(Addmm { this, mat1, mat2, beta, alpha, out, cube_math_type });
        }
        (Weight::Nz(mat2), Some(this)) => {
            planner.push(AddmmWeightNz { this, mat1, mat2, beta, alpha, out, cube_math_type });
        }
    }
    out
}

fn batched(planner: &mut Planner, a: AscendView, b: AscendView, cube_math_type: i8) -> AscendView {
    let split = |x: AscendView| {
        let (batch, matrix) = x.shape.split_at(x.rank() - 2);
        (Dims::from(batch), [matrix[0], matrix[1]])
    };
    let (a_batch, [rows, _]) = split(a);
    let (b_batch, [_, columns]) = split(b);
    let mut batch = a_batch.broadcast(b_batch).to_vec();
    let [mut this, mut mat2] = [a, b];
    if batch.len() + 2 > MAX_MATMUL_RANK {
        let merged = vec![batch.iter().product()];
        [this, mat2] = [a, b].map(|x| {
            let under = |batch: &[usize]| [batch, &split(x).1].concat();
            planner.reshape(x.expanded(&under(&batch)), &under(&merged))
        });
        batch = merged;
    }
    let shape = [&batch[..], &[rows, columns]].concat();
    planner.compute(a.dtype, &shape, |out| Matmul { this, mat2, out, cube_math_type })
}
