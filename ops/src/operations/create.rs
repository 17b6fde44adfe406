//! Tensors of constants and of counting numbers.

use std::ops::Range;

use tensorhal_hal::{DType, Op, Result};

use crate::execute::Call;
use crate::execute::capture;
use crate::{Context, Tensor, check};

impl Context {
    /// A tensor of zeros.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::DType;
    ///
    /// assert_eq!(cpu.ones(&[2], DType::F32)?.to_vec::<f32>()?, [1.0, 1.0]);
    /// assert_eq!(cpu.full(&[2], DType::I32, 7.0)?.to_vec::<i32>()?, [7, 7]);
    /// let x = cpu.zeros(&[2], DType::F32)?;
    /// cpu.fill(&x.slice(0, 1..)?, 5.0)?;
    /// assert_eq!(x.to_vec::<f32>()?, [0.0, 5.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn zeros(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.operation("zeros", || self.full(shape, dtype, 0.0))
    }

    /// A tensor of ones.
    ///
    /// See the example of [`zeros`](Self::zeros).
    pub fn ones(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.operation("ones", || self.full(shape, dtype, 1.0))
    }

    /// A tensor whose every element is `value`, which an integer or bool type must hold exactly.
    ///
    /// See the example of [`zeros`](Self::zeros).
    pub fn full(&self, shape: &[usize], dtype: DType, value: f64) -> Result<Tensor> {
        self.operation("full", || {
            let tensor = self.output(dtype, shape)?;
            self.fill(&tensor, value)?;
            Ok(tensor)
        })
    }

    /// Sets every element of `tensor` to `value`, in place.
    ///
    /// See the example of [`zeros`](Self::zeros).
    pub fn fill(&self, tensor: &Tensor, value: f64) -> Result<()> {
        self.operation("fill", || {
            let dtype = tensor.dtype();
            let fits = match dtype {
                DType::Bool => value == 0.0 || value == 1.0,
                DType::I32 => f64::from(value as i32) == value,
                DType::I64 => value.fract() == 0.0 && i64::try_from(value as i128).is_ok(),
                _ => true,
            };
            if !fits {
                let expected = format!("one that {dtype} holds");
                return Err(check::wrong_option("value", expected, format_args!("{value:?}")));
            }
            check::writable("tensor", tensor)?;
            self.dispatch_primitive(Call::new(Op::fill(value), &[], &[tensor]))
        })
    }

    /// The `i64` vector `range.start, range.start + 1, …`, empty if the range is.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// assert_eq!(cpu.arange(2..5)?.to_vec::<i64>()?, [2, 3, 4]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn arange(&self, range: Range<i64>) -> Result<Tensor> {
        self.operation("arange", || {
            let length = if range.is_empty() { 0 } else { range.end.abs_diff(range.start) };
            let counted = self.output(DType::I64, &[length.try_into().unwrap_or(usize::MAX)])?;
            self.dispatch_primitive(Call::new(Op::Arange, &[], &[&counted]))?;
            match range.start {
                0 => Ok(counted),
                // Uploaded, not filled: a start that changes on each step then needs no new kernel.
                // To a capture it is a constant, like any other scalar.
                start => self.add(&counted, &capture::unrecorded(|| self.tensor(&[], &[start]))?),
            }
        })
    }

    pub(crate) fn constant(&self, value: f64) -> Result<Tensor> {
        self.full(&[], DType::F32, value)
    }
}
