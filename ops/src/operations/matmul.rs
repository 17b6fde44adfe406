//! The matrix product.

use tensorhal_hal::{Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// Whether the last two axes of a product's second factor are swapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transpose {
    No,
    Yes,
}

impl Transpose {
    pub(crate) fn opposite(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Yes => Self::No,
        }
    }
}

impl Context {
    /// `a [.., M, K] · b [.., K, N]`, summed in `f32` or wider. Leading axes broadcast.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let a = cpu.tensor(&[1, 2], &[1.0f32, 2.0])?;
    /// assert_eq!(cpu.matmul(&a, &a.transpose(0, 1)?)?.to_vec::<f32>()?, [5.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn matmul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("matmul", || {
            check::float("a", a.dtype())?;
            check::dtype("b", b, a.dtype())?;
            let [ref a_batch @ .., rows, depth] = *a.shape() else {
                return Err(check::wrong_shape("a", "[.., M, K]", a));
            };
            let (b_batch, columns) = match *b.shape() {
                [ref batch @ .., b_depth, columns] if b_depth == depth => (batch, columns),
                _ => return Err(check::wrong_shape("b", format_args!("[.., {depth}, N]"), b)),
            };
            let mut shape = check::broadcast(a_batch, b_batch).ok_or_else(|| {
                let expected = format!("whose leading axes broadcast with {a_batch:?}");
                check::wrong_shape("b", expected, b)
            })?;
            shape.extend([rows, columns]);
            let y = self.output(a.dtype(), &shape)?;
            self.matmul_into(&y, a, b, Transpose::No)?;
            Ok(y)
        })
    }

    /// The primitive, for operands that are known to fit.
    pub(crate) fn matmul_into(
        &self,
        y: &Tensor,
        a: &Tensor,
        b: &Tensor,
        transpose_b: Transpose,
    ) -> Result<()> {
        if a.shape().last() == Some(&0) {
            self.fill(y, 0.0)?;
        }
        let op = Op::matmul(transpose_b == Transpose::Yes);
        self.dispatch_primitive(Call::new(op, &[Some(a), Some(b)], &[y]))
    }
}
