//! Matrix products and linear layers: on cuBLASLt where it can take them, and otherwise on our own
//! kernel.

use tensorhal_hal::{DType, Precision, TensorDesc};

use super::elementwise::activate;
use crate::blas::{Epilogue, Matrix, Problem};
use crate::layout::{Axis, Planned, View, merged};
use crate::modules::Module;
use crate::parameters::{ActivationFunction, Element, GemmCall, Matrices, Space};
use crate::plan::{Grid, Planner, Planning, Stop};

/// `TILE` and `THREADS` in `gemm.cu`.
const TILE: usize = 64;
const THREADS: usize = 128;

/// `y = function(a · b + bias)`
struct Product {
    a: View,
    b: View,
    y: View,
    bias: Option<View>,
    function: ActivationFunction,
    is_b_transposed: bool,
}

pub(super) fn matmul(
    planner: &mut Planner<'_>,
    is_b_transposed: bool,
    function: ActivationFunction,
) -> Planning {
    let (a, b, y, bias) =
        (planner.input(0)?, planner.input(1)?, planner.output(0)?, planner.optional(2)?);
    let product = Product { a, b, y, bias, function, is_b_transposed };
    if planner.bound.queue.blas.is_some() && product.plan_on_cublas(planner)? {
        return Ok(());
    }
    product.plan_on_own_kernel(planner)
}

impl Product {
    /// The axes before the columns, with the strides of `a`, `b` and `y`.
    fn leading_axes(&self, y: &View) -> Vec<Axis<[usize; 3]>> {
        let rank = y.axes.len();
        let mut axes: Vec<_> = (0..rank - 1)
            .map(|axis| Axis {
                size: y.axes[axis].size,
                stride: [&self.a, &self.b, y].map(|view| view.stride(axis, rank)),
            })
            .collect();
        // Every row of the result takes the same `b`.
        axes[rank - 2].stride[1] = 0;
        axes
    }

    /// cuBLASLt's GELU is the tanh form, and may use an approximate tanh, so it serves only that
    /// form and only for a 16-bit result. Its ReLU is not promised to keep NaN.
    fn epilogue(&self) -> Option<Epilogue> {
        let is_bias_plain =
            self.bias.iter().all(|bias| bias.axes[0].size == 1 || bias.axes[0].stride == 1);
        match self.function {
            _ if !is_bias_plain => None,
            ActivationFunction::None => Some(Epilogue::None),
            ActivationFunction::GeluTanh if self.y.element != Element::F32 => {
                Some(Epilogue::GeluTanh)
            }
            _ => None,
        }
    }

    /// False if cuBLASLt cannot do it. Where converting an operand would help, this declines.
    fn plan_on_cublas(&self, planner: &mut Planner<'_>) -> Planning<bool> {
        // Any other epilogue is ours, on the unrounded sums.
        let sums_desc = TensorDesc::contiguous(DType::F32, &self.y.shape())?;
        let (epilogue, sums) = match self.epilogue() {
            Some(epilogue) => (Some(epilogue), self.y.clone()),
            None => (None, View::new(planner.next_scratch(), &sums_desc)?),
        };
        let Some([a, b, y]) = self.matrices(&sums)? else {
            let is_plain = |desc: &TensorDesc| desc.is_contiguous() || desc.packing().is_some();
            return match planner.desc.operands().all(is_plain) {
                true => Ok(false),
                false => Err(Stop::Declined("cuBLASLt cannot follow these strides")),
            };
        };
        let problem = Problem {
            a,
            b,
            y,
            bias: epilogue.and(self.bias.as_ref()).map(|bias| (bias.slot, bias.alignment())),
            epilogue: epilogue.unwrap_or(Epilogue::None),
            allows_tf32: planner.desc.precision() == Precision::Reduced
                && self.a.element == Element::F32,
        };
        let Some(algorithm) = problem.choose(&planner.bound, planner.limits.workspace_bytes)?
        else {
            return Ok(false);
        };
        if epilogue.is_none() {
            planner.scratch(sums_desc.span_bytes());
        }
        let step = algorithm.with_workspace(|bytes| planner.scratch(bytes));
        planner.push("cublaslt", step);
        if epilogue.is_none() {
            activate(planner, self.function, &sums, [self.bias.as_ref(), None], &self.y)?;
        }
        Ok(true)
    }

    /// `a`, `b` and `y` as cuBLASLt takes them: stacks of equally spaced matrices.
    fn matrices(&self, y: &View) -> Planning<Option<[Matrix; 3]>> {
        let [a, b] = [self.a.clone().without_strips()?, self.b.clone().without_strips()?];
        const ONE: Axis<[usize; 3]> = Axis { size: 1, stride: [0; 3] };
        let mut axes = merged(self.leading_axes(y).into_iter());
        let rows = axes.pop_if(|axis| axis.stride[1] == 0).unwrap_or(ONE);
        let (batch, is_one_stack) = (axes.pop().unwrap_or(ONE), axes.is_empty());

        let from_end = |view: &View, back: usize| view.axes[view.axes.len() - back];
        let part =
            |axis: Axis<[usize; 3]>, n: usize| Axis { size: axis.size, stride: axis.stride[n] };
        let b_axes =
            if self.is_b_transposed { [1, 2] } else { [2, 1] }.map(|back| from_end(&b, back));
        let a = Matrix::new(&a, part(batch, 0), [part(rows, 0), from_end(&a, 1)]);
        let b = Matrix::new(&b, part(batch, 1), b_axes);
        let y = Matrix::new(y, part(batch, 2), [part(rows, 2), from_end(y, 1)]);
        Ok(match (a, b, y) {
            (Some(a), Some(b), Some(y)) if is_one_stack && y.is_row_major() => Some([a, b, y]),
            _ => None,
        })
    }

    fn plan_on_own_kernel(self, planner: &mut Planner<'_>) -> Planning {
        let mut axes = self.leading_axes(&self.y);
        let rows = axes.pop().map_or(1, |axis| axis.size);
        let batch = merged(axes.into_iter());
        let last_size = |view: &View| view.axes[view.axes.len() - 1].size;
        let (depth, columns) = (last_size(&self.a), last_size(&self.y));
        let space = Space::new(batch.iter().map(|axis| axis.size), columns);

        let views = [&self.a, &self.b, &self.y];
        let stacks: [_; 3] = std::array::from_fn(|n| {
            let strides: Vec<_> = batch.iter().map(|axis| axis.stride[n]).collect();
            let row_stride = views[n].stride(0, 2) as i64;
            let first_rows = Planned::new(views[n], &strides, views[n].stride(1, 2));
            (first_rows.moving_by(row_stride), row_stride)
        });
        let bias = Planned::unmerged(self.bias.as_ref(), 1);
        let Self { function, is_b_transposed, .. } = self;
        let tiles = space.rows as usize * rows.div_ceil(TILE) * columns.div_ceil(TILE);
        planner.launch((Module::GEMM, "gemm"), Grid::striding(tiles, THREADS), move |at| {
            let [a, b, y] = stacks
                .map(|(planned, row_stride)| Matrices { operand: planned.at(at), row_stride });
            let (bias, rows, depth) = (bias.at(at), rows as i64, depth as i64);
            GemmCall { space, a, b, y, bias, rows, depth, function, is_b_transposed }
        })
    }
}
