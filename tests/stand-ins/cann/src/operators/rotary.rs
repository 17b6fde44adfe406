//! Rotary position embedding: `x * cos + rotate(x) * sin`. The vendor's kernels compute in `f32`.

use super::argument::Output;
use super::kernel;
use crate::failure::{Result, TILING_FAILED, require};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

const HALVES: i64 = 0;
const NEIGHBOURS: i64 = 1;

/// Whether the page allows these leading dimensions, read as BNSD, BSND or SBND.
fn is_documented(x: [usize; 3], table: [usize; 3], mode: i64) -> bool {
    [(0, 1), (0, 2), (1, 2)].into_iter().any(|(batch, heads)| {
        let mut shared_by_heads = x;
        shared_by_heads[heads] = 1;
        let mut shared_by_all = shared_by_heads;
        shared_by_all[batch] = 1;
        if mode == HALVES {
            x[batch].max(x[heads]) < 1000 && [shared_by_all, shared_by_heads, x].contains(&table)
        } else {
            x[batch] * x[heads] < 1000 && table == shared_by_all
        }
    })
}

/// Whether the tiling for halves turns a BNSD call away as too slow, which the page omits.
fn is_declined_by_tiling(x: [usize; 3], table: [usize; 3], width: usize, dtype: DType) -> bool {
    const VECTOR_CORES: usize = 48;
    let [batch, heads, length] = x;
    if batch == table[0] || heads == table[1] || table == [1; 3] {
        false
    } else if (width / 2 * dtype.bytes()).is_multiple_of(32) {
        batch * heads > 8 * length
    } else {
        2 * batch * heads > length.div_ceil(VECTOR_CORES) && width < 80
    }
}

fn check_shapes(x: &Tensor, cos: &Tensor, mode: i64) -> Result {
    let leading = |tensor: &Tensor| [0, 1, 2].map(|axis| tensor.dims()[axis]);
    let outer = leading(x);
    let table = leading(cos);
    let width = x.dims()[3];
    let fits = width.is_multiple_of(2) && width < 896 && cos.dims()[3] == width;
    require!(fits, TILING_FAILED, "the widths are {width} and {}", cos.dims()[3]);
    require!(is_documented(outer, table, mode), TILING_FAILED, "cos is {table:?} for {outer:?}");
    let is_declined = mode == HALVES && is_declined_by_tiling(outer, table, width, x.dtype);
    require!(!is_declined, TILING_FAILED, "BNSD {outer:?} has too many heads for its length");
    Ok(())
}

pub(super) fn rotate(x: Tensor, cos: Tensor, sin: Tensor, mode: i64, out: Output) -> Result<Task> {
    x.expect_dtype(DType::FLOATS)?;
    for tensor in [&x, &cos, &sin, &out] {
        tensor.expect_dtype(&[x.dtype])?;
        tensor.expect_rank(4..=4).map_err(|failure| failure.with_code(TILING_FAILED))?;
    }
    out.expect_contiguous()?;
    require!(matches!(mode, HALVES | NEIGHBOURS), TILING_FAILED, "mode {mode} is not supported");
    require!(out.dims() == x.dims() && sin.dims() == cos.dims(), TILING_FAILED, "shapes differ");
    if x.count() == 0 {
        return kernel(|| Ok(()));
    }
    check_shapes(&x, &cos, mode)?;
    let cos = cos.broadcast(x.dims())?;
    let sin = sin.broadcast(x.dims())?;
    let distance = if mode == HALVES { x.dims()[3] / 2 } else { 1 };
    kernel(move || {
        let x = x.reals()?;
        let cos = cos.reals()?;
        let sin = sin.reals()?;
        out.write_reals((0..x.len()).map(|i| {
            let is_first = (i / distance).is_multiple_of(2);
            let partner = if is_first { -x[i + distance] } else { x[i - distance] };
            DType::F32.round(x[i] * cos[i]) + DType::F32.round(partner * sin[i])
        }))
    })
}
