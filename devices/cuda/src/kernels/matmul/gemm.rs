//! Our own kernel for any product.

use super::Product;
use crate::layout::{Addresses, CudaView, OperandLayout, merged};
use crate::modules::Module;
use crate::parameters::{GemmCall, Matrices, Space};
use crate::sequence::Grid;

pub(super) const GEMM: (Module, &str) = (Module::GEMM, "gemm");
/// `TILE` and `THREADS` in `gemm.cu`.
const GEMM_TILE: usize = 64;
const GEMM_THREADS: usize = 128;

pub(super) fn last_size(view: &CudaView) -> usize {
    view.axes[view.axes.len() - 1].size
}

impl Product {
    /// The grid and the call of [`GEMM`].
    pub(super) fn as_gemm(
        &self,
    ) -> (Grid, impl Fn(&Addresses<'_>) -> GemmCall + Send + Sync + use<>) {
        let mut axes = self.leading_axes();
        let rows = axes.pop().map_or(1, |axis| axis.size);
        let batch = merged(axes.into_iter());
        let columns = last_size(&self.y);
        let space = Space::new(batch.iter().map(|axis| axis.size), columns);

        let views = [&self.a, &self.b, &self.y];
        let stacks: [_; 3] = std::array::from_fn(|n| {
            let strides: Vec<_> = batch.iter().map(|axis| axis.stride[n]).collect();
            let row_stride = views[n].stride(0, 2) as i64;
            let first_rows = OperandLayout::new(views[n], &strides, views[n].stride(1, 2));
            (first_rows.indexed_by(row_stride), row_stride)
        });
        let bias = OperandLayout::unmerged(self.bias.as_ref(), 1);
        let depth = last_size(&self.a) as i64;
        let Self { function, is_b_transposed, .. } = *self;
        let make_call = move |at: &Addresses<'_>| {
            let [a, b, y] = stacks
                .map(|(planned, row_stride)| Matrices { operand: planned.at(at), row_stride });
            let bias = bias.at(at);
            GemmCall { space, a, b, y, bias, rows: rows as i64, depth, function, is_b_transposed }
        };
        let tiles = space.rows as usize * rows.div_ceil(GEMM_TILE) * columns.div_ceil(GEMM_TILE);
        (Grid::striding(tiles, GEMM_THREADS), make_call)
    }
}
