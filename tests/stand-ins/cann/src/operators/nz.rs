//! Weights in FRACTAL_NZ: column strips 16 wide, each holding all rows, padded to 16 with zeros.

use crate::descriptors;
use crate::failure::{BAD_ARGUMENT, CORE_EXCEPTION, Failure, Result, modelled, require, uphold};
use crate::handles::Handle;
use crate::tensor::{DType, Layout, Tensor};

const TILE: usize = 16;

/// The right operand of a product, viewed as `[K, N]`.
pub(super) struct NzMatrix {
    descriptor: Handle,
    pub(super) dims: [usize; 2],
    /// Whether it was packed from `[N, K]`.
    transposed: bool,
    pub(super) tiles: Tensor,
}

impl NzMatrix {
    pub(super) fn new(descriptor: Handle, view: &Layout, tiles: Tensor) -> Result<Self> {
        tiles.expect_dtype(&[DType::F16, DType::Bf16])?;
        let &[k, n] = view.dims.as_slice() else {
            return Err(Failure::new(BAD_ARGUMENT, "an NZ weight has a view of rank 2"));
        };
        require!(k != 1 && n != 1, BAD_ARGUMENT, "an NZ weight cannot be [{k}, {n}]");
        modelled!(k > 0 && n > 0, "an empty NZ weight");
        modelled!(view.offset == 0, "an offset into an NZ weight");
        let transposed = view.strides == [1, k];
        let is_dense = transposed || view.strides == [n, 1];
        require!(is_dense, BAD_ARGUMENT, "an NZ [{k}, {n}] has strides {:?}", view.strides);
        let [rows, columns] = if transposed { [n, k] } else { [k, n] };
        tiles.expect_dims(&[columns.div_ceil(TILE), rows.div_ceil(TILE), TILE, TILE])?;
        Ok(Self { descriptor, dims: [k, n], transposed, tiles })
    }

    /// Leaves the caller's descriptor as `aclnnMatmulWeightNz` does: unfit for a second call.
    pub(super) fn alter_descriptor(&self) {
        if self.transposed {
            descriptors::swap_view_dims(self.descriptor);
        }
    }

    /// The matrix as row-major `[K, N]`.
    pub(super) fn unpack(&self) -> Result<Vec<f32>> {
        let [k, n] = self.dims;
        let padded_rows = self.tiles.dims()[1] * TILE;
        let mut matrix = vec![0.0; k * n];
        for (line, values) in self.tiles.singles()?.chunks(TILE).enumerate() {
            let strip = line / padded_rows;
            let row = line % padded_rows;
            for (column, &value) in (strip * TILE..).zip(values) {
                let (i, j) = if self.transposed { (column, row) } else { (row, column) };
                if i < k && j < n {
                    matrix[i * n + j] = value;
                } else {
                    uphold!(value == 0.0, CORE_EXCEPTION, "an NZ weight is padded with {value}");
                }
            }
        }
        Ok(matrix)
    }
}
