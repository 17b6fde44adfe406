//! Matrix products and linear layers: streamed for a few rows, and otherwise in tiles.

use tensorhal_hal::{Activation, DECODING_ROWS, DType, slots};

use super::elementwise::activation_code;
use crate::dispatch::ELEMENT_WORK;
use crate::layout::{Space, VulkanView};
use crate::pipelines::shader;
use crate::sequence::{Grid, Planner, Planning};

/// The operands, as `epilogue.glsl` numbers them.
const A: usize = 0;
const B: usize = 1;
const BIAS: usize = 2;
const EARLIER: usize = 3;
const Y: usize = 4;

/// The rows and columns of a tile of `product.comp`.
const TILE: usize = 64;
/// A deeper product takes several steps, which also keeps each sum short enough to be accurate.
const STEP_DEPTH: usize = 2048;
/// The rows and columns that a workgroup of `matvec.comp` computes, and the largest K that it
/// takes.
const MATVEC_ROWS: usize = 4;
const MATVEC_COLUMNS: usize = 8;
const MATVEC_DEPTH: usize = 1 << 17;

pub(super) fn matmul(planner: &mut Planner<'_>, transpose_b: bool) -> Planning {
    Product::new(planner, transpose_b, None, Activation::None)?.plan(planner)
}

pub(super) fn linear(planner: &mut Planner<'_>, activation: Activation) -> Planning {
    let bias = planner.optional(slots::linear::BIAS)?;
    Product::new(planner, true, bias, activation)?.plan(planner)
}

struct Product {
    /// Its outer axes are the batch.
    space: Space,
    rows: usize,
    depth: usize,
    transpose_b: bool,
    elements: [u32; 2],
    activation: u32,
}

impl Product {
    fn new(
        planner: &mut Planner<'_>,
        transpose_b: bool,
        bias: Option<VulkanView>,
        activation: Activation,
    ) -> Planning<Self> {
        let a = planner.input(slots::matmul::A)?;
        let b = planner.weight(slots::matmul::B)?;
        let rows_of_b = b.last_axis() - 1;
        let b = b.with_rows_along(rows_of_b)?;
        let y = planner.output(0)?;
        let operands = [Some(&a), Some(&b), bias.as_ref(), None, Some(&y)];
        let mut space = Space::new(&y.shape, &operands).with_rows_merged();
        let rows = space.take_matrix_rows(B);
        let elements = [a.code(), b.code()];
        Ok(Self {
            space,
            rows,
            depth: a.width(),
            transpose_b,
            elements,
            activation: activation_code(activation)?,
        })
    }

    fn plan(mut self, planner: &mut Planner<'_>) -> Planning {
        // A chunk is one wide load only where it is contiguous.
        let b_has_depth_across = self.transpose_b != self.space.make_columns_contiguous(B);
        if b_has_depth_across && self.rows <= DECODING_ROWS && self.depth <= MATVEC_DEPTH {
            return self.stream_weight(planner);
        }
        let a_has_depth_across = !self.space.make_columns_contiguous(A);

        let tiles = self.rows.div_ceil(TILE) * self.space.width().div_ceil(TILE);
        let sums = (self.depth > STEP_DEPTH).then(|| self.scratch_for_sums(planner)).transpose()?;
        for first_depth in (0..self.depth).step_by(STEP_DEPTH) {
            let end_depth = self.depth.min(first_depth + STEP_DEPTH);
            let mut space = self.space.clone();
            let mut activation = self.activation;
            *space.operand_mut(EARLIER) = sums.clone().filter(|_| first_depth > 0);
            if end_depth < self.depth {
                *space.operand_mut(Y) = sums.clone();
                *space.operand_mut(BIAS) = None;
                activation = activation_code(Activation::None)?;
            }
            let options = [
                self.rows as u32,
                first_depth as u32,
                end_depth as u32,
                a_has_depth_across.into(),
                b_has_depth_across.into(),
                activation,
            ];
            let work_per_group =
                (TILE * TILE) as u64 * ((end_depth - first_depth) as u64 + ELEMENT_WORK);
            let grid = Grid { groups: space.row_count() * tiles, work_per_group };
            planner.dispatch(shader!("product"), &self.elements, &space, &options, grid)?;
        }
        Ok(())
    }

    fn stream_weight(self, planner: &mut Planner<'_>) -> Planning {
        let groups = self.rows.div_ceil(MATVEC_ROWS) * self.space.width().div_ceil(MATVEC_COLUMNS);
        let work_per_group = (MATVEC_COLUMNS * self.depth) as u64 * ELEMENT_WORK;
        let grid = Grid { groups: self.space.row_count() * groups, work_per_group };
        let options =
            [self.rows as u32, 0, self.depth as u32, true.into(), true.into(), self.activation];
        planner.dispatch(shader!("matvec"), &self.elements, &self.space, &options, grid)
    }

    /// An `f32` result, for the steps before the last.
    fn scratch_for_sums(&self, planner: &mut Planner<'_>) -> Planning<VulkanView> {
        let shape = [self.space.outer_shape(), &[self.rows, self.space.width()]].concat();
        let mut sums = planner.scratch(DType::F32, &shape)?;
        let rows_axis = sums.last_axis() - 1;
        sums.shape.remove(rows_axis);
        sums.row_stride = sums.strides.remove(rows_axis);
        Ok(sums)
    }
}
