//! The comparisons and the logic that follow from `equal`, `less` and `less_equal`.

use tensorhal_hal::{DType, Result};

use crate::{Context, Tensor, check};

/// Each of these gives bools, and its operands broadcast as in NumPy.
impl Context {
    /// `a > b`
    ///
    /// See the example of [`equal`](Self::equal).
    pub fn greater(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("greater", || check_pair(a, b).and_then(|()| self.less(b, a)))
    }

    /// `a >= b`
    ///
    /// See the example of [`equal`](Self::equal).
    pub fn greater_equal(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("greater_equal", || check_pair(a, b).and_then(|()| self.less_equal(b, a)))
    }

    /// `a != b`, which is true if either is NaN.
    ///
    /// See the example of [`equal`](Self::equal).
    pub fn not_equal(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("not_equal", || self.logical_not(&self.equal(a, b)?))
    }

    /// `!x`, of bools.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let a = cpu.tensor(&[3], &[true, true, false])?;
    /// let b = cpu.tensor(&[3], &[true, false, false])?;
    /// assert_eq!(cpu.logical_not(&a)?.to_vec::<bool>()?, [false, false, true]);
    /// assert_eq!(cpu.logical_and(&a, &b)?.to_vec::<bool>()?, [true, false, false]);
    /// assert_eq!(cpu.logical_or(&a, &b)?.to_vec::<bool>()?, [true, true, false]);
    /// assert_eq!(cpu.logical_xor(&a, &b)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn logical_not(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("logical_not", || {
            check::dtype("x", x, DType::Bool)?;
            self.equal(x, &self.zeros(&[], DType::Bool)?)
        })
    }

    /// `a & b`, of bools.
    ///
    /// See the example of [`logical_not`](Self::logical_not).
    pub fn logical_and(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("logical_and", || self.minimum(bools(a)?, b))
    }

    /// `a | b`, of bools.
    ///
    /// See the example of [`logical_not`](Self::logical_not).
    pub fn logical_or(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("logical_or", || self.maximum(bools(a)?, b))
    }

    /// `a ^ b`, of bools.
    ///
    /// See the example of [`logical_not`](Self::logical_not).
    pub fn logical_xor(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("logical_xor", || self.not_equal(bools(a)?, b))
    }
}

/// Checks before the two are swapped, so that an error names the right one.
fn check_pair(a: &Tensor, b: &Tensor) -> Result<()> {
    check::dtype("b", b, a.dtype())?;
    check::broadcast_with("b", b, a.shape()).map(drop)
}

fn bools(a: &Tensor) -> Result<&Tensor> {
    check::dtype("a", a, DType::Bool).map(|()| a)
}
