//! Sorting, and choosing the largest few.

mod network;

use tensorhal_hal::{DType, Fusion, Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// The direction of a [sort](Context::sort).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::exhaustive_enums, reason = "there is no third direction")]
pub enum Order {
    /// The smallest come first.
    Ascending,
    /// The largest come first.
    Descending,
}

/// Each of these takes floats or integers, and returns the values and their `i64` indices along the
/// axis. NaN counts as the largest. Equal values keep their order, so every device gives the same
/// indices.
impl Context {
    /// Each line along `axis`, in `order`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[3], &[5, 9, 2])?;
    /// let (values, indices) = cpu.sort(&x, 0, tensorhal::Order::Descending)?;
    /// assert_eq!(values.to_vec::<i32>()?, [9, 5, 2]);
    /// assert_eq!(indices.to_vec::<i64>()?, [1, 0, 2]);
    /// assert_eq!(cpu.bottom_k(&x, 0, 2)?.0.to_vec::<i32>()?, [2, 5]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn sort(&self, x: &Tensor, axis: isize, order: Order) -> Result<(Tensor, Tensor)> {
        self.operation("sort", || self.first_in_order(x, axis, order, None))
    }

    /// The `k` largest of each line along `axis`, largest first.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let (values, indices) = cpu.top_k(&cpu.tensor(&[4], &[1.0f32, 7.0, 3.0, 7.0])?, -1, 3)?;
    /// assert_eq!(values.to_vec::<f32>()?, [7.0, 7.0, 3.0]);
    /// assert_eq!(indices.to_vec::<i64>()?, [1, 3, 2]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn top_k(&self, x: &Tensor, axis: isize, k: usize) -> Result<(Tensor, Tensor)> {
        self.operation("top_k", || self.first_in_order(x, axis, Order::Descending, Some(k)))
    }

    /// The `k` smallest of each line along `axis`, smallest first.
    ///
    /// See the example of [`sort`](Self::sort).
    pub fn bottom_k(&self, x: &Tensor, axis: isize, k: usize) -> Result<(Tensor, Tensor)> {
        self.operation("bottom_k", || self.first_in_order(x, axis, Order::Ascending, Some(k)))
    }

    fn first_in_order(
        &self,
        x: &Tensor,
        axis: isize,
        order: Order,
        k: Option<usize>,
    ) -> Result<(Tensor, Tensor)> {
        check::number("x", x.dtype())?;
        let position = check::axis(axis, x.rank())?;
        let length = x.shape()[position];
        if let Some(k) = k.filter(|&k| k > length) {
            return Err(check::wrong_option("k", format_args!("at most {length}"), k));
        }
        let shape = check::resized(x.shape(), position, k.unwrap_or(length));
        let values = self.output(x.dtype(), &shape)?;
        let indices = self.output(DType::I64, &shape)?;
        let inputs = [Some(x)];
        let outputs = [&values, &indices];
        let call = Call::new(Op::sort(position, order == Order::Descending), &inputs, &outputs);
        self.dispatch_fused(Fusion::Sort, call, || {
            self.sort_by_network(x, axis, order, &indices)?;
            self.assign(&values, &self.gather_elements(x, axis, &indices)?)
        })?;
        Ok((values, indices))
    }
}
