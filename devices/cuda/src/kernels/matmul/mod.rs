//! Matrix products and linear layers: on cuBLASLt where it can take them, and otherwise on our own
//! kernels.

mod gemm;
mod matvec;

use tensorhal_hal::{DType, Precision, TensorDesc};

use super::elementwise::activate;
use crate::blas::{Epilogue, Matrix, Problem};
use crate::layout::{Axis, View, merged};
use crate::parameters::{ActivationFunction, Element};
use crate::plan::{Planner, Planning, SpareKernel, Stop};
use gemm::GEMM;

/// cuBLASLt's kernels have been seen to fault on a bias that is aligned to less.
const BIAS_ALIGNMENT: usize = 16;

/// `y = function(a · b + bias)`
#[derive(Clone)]
pub(super) struct Product {
    pub(super) a: View,
    pub(super) b: View,
    pub(super) y: View,
    pub(super) bias: Option<View>,
    pub(super) function: ActivationFunction,
    pub(super) is_b_transposed: bool,
}

pub(super) fn matmul(
    planner: &mut Planner<'_>,
    is_b_transposed: bool,
    function: ActivationFunction,
) -> Planning {
    let a = planner.input(0)?;
    let b = planner.input(1)?;
    let y = planner.output(0)?;
    let bias = planner.optional(2)?;
    Product { a, b, y, bias, function, is_b_transposed }.plan(planner)
}

/// `y = a · b`, as a step of another operation.
pub(super) fn multiply(planner: &mut Planner<'_>, a: View, b: View, y: View) -> Planning {
    let function = ActivationFunction::None;
    Product { a, b, y, bias: None, function, is_b_transposed: false }.plan(planner)
}

impl Product {
    pub(super) fn plan(&self, planner: &mut Planner<'_>) -> Planning {
        let is_planned = self.plan_as_matvec(planner)?
            || (planner.bound.queue.blas.is_some() && self.plan_on_cublas(planner)?);
        if is_planned { Ok(()) } else { self.plan_as_gemm(planner) }
    }

    fn plan_as_gemm(&self, planner: &mut Planner<'_>) -> Planning {
        let (grid, make_call) = self.as_gemm();
        planner.launch(GEMM, grid, make_call)
    }

    /// The axes before the columns, with the strides of `a`, `b` and `y`.
    fn leading_axes(&self) -> Vec<Axis<[usize; 3]>> {
        let y = &self.y;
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
        let is_bias_plain = self.bias.iter().all(|bias| {
            (bias.axes[0].size == 1 || bias.axes[0].stride == 1)
                && bias.alignment() >= BIAS_ALIGNMENT
        });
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
        let epilogue = self.epilogue();
        let mut on_library = self.clone();
        if epilogue.is_none() {
            on_library.y = View::new(planner.next_scratch(), &sums_desc)?;
            on_library.bias = None;
            on_library.function = ActivationFunction::None;
        }
        let Some([a, b, y]) = on_library.matrices()? else {
            let is_plain = |desc: &TensorDesc| {
                desc.is_contiguous() || desc.packing().is_some() || desc.quantization().is_some()
            };
            return match planner.desc.operands().all(is_plain) {
                true => Ok(false),
                false => Err(Stop::Declined("cuBLASLt cannot follow these strides")),
            };
        };
        let problem = Problem {
            a,
            b,
            y,
            bias: on_library.bias.as_ref().map(|bias| (bias.place(), bias.alignment())),
            epilogue: epilogue.unwrap_or(Epilogue::None),
            allows_tf32: planner.desc.precision() == Precision::Reduced
                && self.a.element == Element::F32,
        };
        let (grid, make_call) = on_library.as_gemm();
        let spare = Box::new(SpareKernel { kernel: GEMM, grid, make_call });
        let Some(algorithm) =
            problem.choose(&planner.bound, planner.limits.workspace_bytes, spare)?
        else {
            return Ok(false);
        };
        if epilogue.is_none() {
            planner.scratch(sums_desc.span_bytes());
        }
        let step = algorithm.with_workspace(|bytes| planner.scratch(bytes));
        planner.push("cublaslt", step);
        if epilogue.is_none() {
            activate(planner, self.function, &on_library.y, [self.bias.as_ref(), None], &self.y)?;
        }
        Ok(true)
    }

    /// `a`, `b` and `y` as cuBLASLt takes them: stacks of equally spaced matrices.
    fn matrices(&self) -> Planning<Option<[Matrix; 3]>> {
        let y = &self.y;
        let [a, b] = [self.a.clone().without_strips()?, self.b.clone().without_strips()?];
        const ONE: Axis<[usize; 3]> = Axis { size: 1, stride: [0; 3] };
        let mut axes = merged(self.leading_axes().into_iter());
        let rows = axes.pop_if(|axis| axis.stride[1] == 0).unwrap_or(ONE);
        let batch = axes.pop().unwrap_or(ONE);
        let is_one_stack = axes.is_empty();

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
}
