//! Products on our own kernels: one for a few rows, and one for anything.

use super::Product;
use crate::kernels::reduce::threads_for;
use crate::layout::{Columns, Planned, View, merged, walk};
use crate::modules::Module;
use crate::parameters::{CHUNK, GemmCall, MATVEC_COLUMNS, Matrices, MatvecCall, Space};
use crate::plan::{Addresses, Grid, Planner, Planning};

pub(super) const GEMM: (Module, &str) = (Module::GEMM, "gemm");
/// `TILE` and `THREADS` in `gemm.cu`.
const GEMM_TILE: usize = 64;
const GEMM_THREADS: usize = 128;

/// One block sums the whole common axis, so a longer one is better split over the card.
const MAX_MATVEC_DEPTH: usize = 1 << 16;
const MAX_MATVEC_THREADS: usize = 128;

fn last_size(view: &View) -> usize {
    view.axes[view.axes.len() - 1].size
}

impl Product {
    /// False unless this is a linear layer of `most_rows` at most, with aligned operands.
    pub(super) fn plan_as_matvec(
        &self,
        planner: &mut Planner<'_>,
        most_rows: usize,
    ) -> Planning<bool> {
        if !self.is_b_transposed || self.b.axes.len() != 2 {
            return Ok(false);
        }
        let (space, [x, y]) = walk(&self.y.shape(), Columns::Kept, [&self.a, &self.y].map(Some));
        let weight = Planned::unmerged(Some(&self.b), 2);
        let depth = last_size(&self.a);
        let is_aligned =
            depth.is_multiple_of(CHUNK) && x.is_plain_vector() && weight.is_plain_vector();
        if !is_aligned || space.rows as usize > most_rows || depth > MAX_MATVEC_DEPTH {
            return Ok(false);
        }
        let bias = Planned::unmerged(self.bias.as_ref(), 1);
        let function = self.function;
        let blocks = space.rows as usize * (space.width as usize).div_ceil(MATVEC_COLUMNS);
        let grid = Grid::exact(blocks, threads_for(depth, 2).min(MAX_MATVEC_THREADS))?;
        planner.launch((Module::MATVEC, "matvec"), grid, move |at| MatvecCall {
            space,
            x: x.at(at),
            weight: weight.at(at),
            bias: bias.at(at),
            y: y.at(at),
            depth: depth as i32,
            function,
        })?;
        Ok(true)
    }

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
            let first_rows = Planned::new(views[n], &strides, views[n].stride(1, 2));
            (first_rows.moving_by(row_stride), row_stride)
        });
        let bias = Planned::unmerged(self.bias.as_ref(), 1);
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
