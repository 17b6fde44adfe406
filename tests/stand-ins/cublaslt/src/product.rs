//! Computing `D = activation(alpha * op(A) * op(B) + beta * C + bias)`.

use std::f32::consts::FRAC_2_PI;
use std::ops::Range;

use crate::algorithm::{Algorithm, check_alignment};
use crate::descriptors::{Activation, Layout};
use crate::error::{Error, Result, Status};
use crate::matrix::{Matrix, Memory};
use crate::problem::{OPERAND_NAMES, Problem};

/// One queued call of `cublasLtMatmul`.
pub(crate) struct Product {
    pub(crate) memory: Memory,
    pub(crate) problem: Problem,
    pub(crate) algorithm: Algorithm,
    /// Of A, B, C, D and the bias.
    pub(crate) addresses: [u64; 5],
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
    pub(crate) workspace: u64,
}

impl Product {
    pub(crate) fn check(&self, workspace_bytes: u64) -> Result {
        let Problem { operation, layouts: [.., c_layout, d_layout], .. } = self.problem;
        let [a, b, c, d, bias] = self.addresses;
        if [a, b, d].contains(&0) || (c == 0 && self.beta != 0.0) {
            return Err(Error::invalid("a matrix that is needed is null"));
        }
        if operation.adds_bias != (bias != 0) {
            return Err(Error::invalid("a bias pointer goes with a bias epilogue, and only then"));
        }
        if c == d && c_layout != d_layout {
            return Err(Error::invalid("C and D share an address but not a layout"));
        }
        if d == a || d == b {
            return Err(Error::invalid("D overwrites a factor"));
        }
        self.algorithm.check(&self.problem, self.addresses, self.workspace, workspace_bytes)
    }

    pub(crate) fn run(&self) -> Result {
        if (self.memory.driver.blas_quirks)().unaligned_bias_faults {
            // No preference covers the bias, so a kernel may be chosen that loads it in vectors
            // (pytorch/pytorch#194497).
            let [.., bias] = self.addresses;
            check_alignment("the bias", bias, 16, Status::EXECUTION_FAILED)?;
        }
        self.spoil_workspace()?;
        let Problem { operation, layouts: [a, b, c, d], .. } = self.problem;
        let layouts = [a, b, c, d, Layout::new(d.element, d.rows, 1, 0)];
        let [a, b, c, d, bias] = std::array::from_fn(|operand| Matrix {
            name: OPERAND_NAMES[operand],
            address: self.addresses[operand],
            layout: layouts[operand],
        });
        let bias = if operation.adds_bias { bias.load(self.memory, 0)? } else { Vec::new() };
        for batch in 0..d.layout.batches as u64 {
            let mut values = self.multiply(&self.factor(&a, batch)?, &self.factor(&b, batch)?);
            if self.beta != 0.0 {
                let c = c.load(self.memory, batch)?;
                values.iter_mut().zip(c).for_each(|(value, c)| *value += self.beta * c);
            }
            values.iter_mut().zip(bias.iter().cycle()).for_each(|(value, bias)| *value += bias);
            values.iter_mut().for_each(|value| *value = activate(operation.activation, *value));
            d.store(self.memory, batch, &values)?;
        }
        Ok(())
    }

    /// Both ends are enough to expose a workspace that is too short or in other use.
    fn spoil_workspace(&self) -> Result {
        const RUBBISH: [u8; 4096] = [0xff; _];
        let bytes = self.algorithm.workspace_bytes;
        let rubbish = &RUBBISH[..RUBBISH.len().min(bytes as usize)];
        if rubbish.is_empty() {
            return Ok(());
        }
        [0, bytes - rubbish.len() as u64].into_iter().try_for_each(|offset| {
            self.memory.write("the workspace", self.workspace.saturating_add(offset), rubbish)
        })
    }

    fn factor(&self, matrix: &Matrix, batch: u64) -> Result<Vec<f32>> {
        let mut values = matrix.load(self.memory, batch)?;
        if self.problem.operation.tf32 {
            values.iter_mut().for_each(|value| *value = to_tf32(*value));
        }
        Ok(values)
    }

    /// `alpha * op(A) * op(B)`, in as many parts as the algorithm says.
    fn multiply(&self, a: &[f32], b: &[f32]) -> Vec<f32> {
        let depth = self.problem.depth as usize;
        let step = depth.div_ceil(self.algorithm.splits as usize);
        let output = self.problem.layouts[3].element;
        let mut sums = self.partial_product(a, b, 0..step);
        for start in (step..depth).step_by(step) {
            let part = self.partial_product(a, b, start..depth.min(start + step));
            for (sum, part) in sums.iter_mut().zip(part) {
                *sum = output.round(*sum) + output.round(part);
            }
        }
        sums
    }

    fn partial_product(&self, a: &[f32], b: &[f32], terms: Range<usize>) -> Vec<f32> {
        let Problem { operation, layouts: [a_layout, b_layout, _, d], .. } = self.problem;
        // From one row of `op(X)` to the next, and from one column to the next.
        let strides =
            |it: Layout, turned| if turned { (it.rows as isize, 1) } else { (1, it.rows as isize) };
        let (a_down, a_across) = strides(a_layout, operation.transpose_a);
        let (b_down, b_across) = strides(b_layout, operation.transpose_b);
        let a = &a[terms.start * a_across as usize..];
        let b = &b[terms.start * b_down as usize..];
        let m = d.rows as usize;
        let n = d.columns as usize;
        let mut product = vec![0.0; m * n];
        // SAFETY: The factors are dense, with the shapes that `Problem::new` checked, and `terms`
        // lies within their common side. The product has its own `m * n` elements.
        unsafe {
            matrixmultiply::sgemm(
                m,
                terms.len(),
                n,
                self.alpha,
                a.as_ptr(),
                a_down,
                a_across,
                b.as_ptr(),
                b_down,
                b_across,
                0.0,
                product.as_mut_ptr(),
                1,
                m as isize,
            );
        }
        product
    }
}

/// Keeps ten bits of the fraction.
fn to_tf32(value: f32) -> f32 {
    if value.is_finite() { f32::from_bits((value.to_bits() + 0x1000) & !0x1fff) } else { value }
}

fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::None => x,
        Activation::Relu => x.max(0.0),
        Activation::Gelu => {
            0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
    }
}
