//! Matrix products and linear layers: on cuBLASLt where it can take them, and otherwise on our own
//! kernels.

mod cublaslt;
mod gemm;
mod matvec;

use crate::decline::Planning;
use crate::layout::{Axis, CudaView};
use crate::parameters::ActivationFunction;
use crate::sequence::Planner;
use gemm::GEMM;

/// `y = function(a · b + bias)`
#[derive(Clone)]
pub(super) struct Product {
    pub(super) a: CudaView,
    pub(super) b: CudaView,
    pub(super) y: CudaView,
    pub(super) bias: Option<CudaView>,
    pub(super) function: ActivationFunction,
    pub(super) is_b_transposed: bool,
}

pub(super) fn matmul(planner: &mut Planner<'_>, is_b_transposed: bool) -> Planning {
    Product { is_b_transposed, ..Product::of_operands(planner)? }.plan(planner)
}

pub(super) fn linear(planner: &mut Planner<'_>, function: ActivationFunction) -> Planning {
    Product { function, is_b_transposed: true, ..Product::of_operands(planner)? }.plan(planner)
}

/// `y = a · b`, as a step of another operation.
pub(super) fn multiply(
    planner: &mut Planner<'_>,
    a: CudaView,
    b: CudaView,
    y: CudaView,
) -> Planning {
    let function = ActivationFunction::None;
    Product { a, b, y, bias: None, function, is_b_transposed: false }.plan(planner)
}

impl Product {
    /// The plain product of the operation's operands, with its bias if it has one.
    fn of_operands(planner: &Planner<'_>) -> Planning<Self> {
        Ok(Self {
            a: planner.input(0)?,
            b: planner.input(1)?,
            y: planner.output(0)?,
            bias: planner.optional(2)?,
            function: ActivationFunction::None,
            is_b_transposed: false,
        })
    }

    pub(super) fn plan(&self, planner: &mut Planner<'_>) -> Planning {
        if self.plan_as_matvec(planner)? {
            return Ok(());
        }
        if let Some(blas) = &planner.bound.stream.blas
            && self.plan_on_cublaslt(planner, blas)?
        {
            return Ok(());
        }
        self.plan_as_gemm(planner)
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
}
