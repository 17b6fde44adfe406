//! Products on cuBLASLt, with our own kernel as the fallback.

use std::sync::atomic::{AtomicBool, Ordering};

use tensorhal_hal::{DType, ErrorKind, Precision, Result, TensorDesc};

use super::Product;
use super::gemm::GEMM;
use crate::blas::{Bias, Blas, Epilogue, Matmul, MatmulProblem, Matrix};
use crate::decline::{Planning, Stop};
use crate::kernels::elementwise::activate;
use crate::layout::{Addresses, Axis, CudaView, merged};
use crate::parameters::{ActivationFunction, Element};
use crate::sequence::{FallbackKernel, Planner, Step};
use crate::stream::BoundStream;

/// cuBLASLt's kernels have been seen to fault on a bias that is aligned to less.
const BIAS_ALIGNMENT: usize = 16;

impl Product {
    /// cuBLASLt's GELU is the tanh form, and may use an approximate tanh, so it serves only that
    /// form and only for a 16-bit result. Its ReLU is not promised to keep NaN.
    fn epilogue(&self) -> Option<Epilogue> {
        let is_bias_plain = self.bias.iter().all(|bias| {
            (bias.axes[0].size == 1 || bias.axes[0].stride == 1)
                && bias.alignment() >= BIAS_ALIGNMENT
        });
        if !is_bias_plain {
            return None;
        }
        match self.function {
            ActivationFunction::None => Some(Epilogue::None),
            ActivationFunction::GeluTanh if self.y.element != Element::F32 => {
                Some(Epilogue::GeluTanh)
            }
            _ => None,
        }
    }

    /// False if cuBLASLt cannot do it. Where converting an operand would help, this declines.
    pub(super) fn plan_on_cublaslt(
        &self,
        planner: &mut Planner<'_>,
        blas: &Blas,
    ) -> Planning<bool> {
        // An epilogue that cuBLASLt lacks runs as a second kernel, on the unrounded `f32` sums.
        let sums_desc = TensorDesc::contiguous(DType::F32, &self.y.shape())?;
        let epilogue = self.epilogue();
        let mut on_library = self.clone();
        if epilogue.is_none() {
            on_library.y = CudaView::new(planner.next_scratch(), &sums_desc)?;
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
        let problem = MatmulProblem {
            a,
            b,
            y,
            bias: on_library
                .bias
                .as_ref()
                .map(|bias| Bias { place: bias.place(), alignment: bias.alignment() }),
            epilogue: epilogue.unwrap_or(Epilogue::None),
            allows_tf32: planner.desc.precision() == Precision::Reduced
                && self.a.element == Element::F32,
        };
        let (grid, make_call) = on_library.as_gemm();
        let fallback = FallbackKernel { kernel: GEMM, grid, make_call };
        let Some(matmul) =
            problem.choose(blas, &planner.bound.context, planner.limits.workspace_bytes)?
        else {
            return Ok(false);
        };
        if epilogue.is_none() {
            planner.scratch(sums_desc.span_bytes());
        }
        let matmul = matmul.with_workspace(|bytes| planner.scratch(bytes));
        planner
            .push("cublaslt", MatmulStep { matmul, fallback, is_refused: AtomicBool::new(false) });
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

        let from_end = |view: &CudaView, back: usize| view.axes[view.axes.len() - back];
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

struct MatmulStep<Fallback> {
    matmul: Matmul,
    /// Does the same work, once the library has refused the algorithm that it chose itself.
    fallback: Fallback,
    is_refused: AtomicBool,
}

impl<Fallback: Step> Step for MatmulStep<Fallback> {
    unsafe fn enqueue(&self, bound: &BoundStream<'_>, addresses: &Addresses<'_>) -> Result<()> {
        if !self.is_refused.load(Ordering::Relaxed) {
            let blas = bound.stream.blas.as_ref().expect("it was planned with cuBLASLt");
            // SAFETY: The caller's promise is passed on.
            match unsafe { self.matmul.enqueue(blas, bound.raw_stream(), addresses) } {
                Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {
                    log::warn!("{refusal}, so this product runs on a slower kernel");
                    self.is_refused.store(true, Ordering::Relaxed);
                }
                outcome => return outcome,
            }
        }
        // SAFETY: The fallback was planned for the same operands, and overwrites the whole result.
        unsafe { self.fallback.enqueue(bound, addresses) }
    }
}
