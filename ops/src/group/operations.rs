//! The collectives, as operations of a context.
//!
//! Each is a custom operation with one route. If it could be converted or decomposed, one rank
//! might take a different route from its peers.

use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, Platform, Precision, Result};

use super::Group;
use crate::custom::Definition;
use crate::execute::Call;
use crate::{Context, Route, Tensor, check};

impl Context {
    /// The sum of every rank's `x`, which must be numbers of one type and shape.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let devices = [cpu, tensorhal::open("cpu")?];
    /// tensorhal::group::Group::on_threads(&devices, |cpu, group| {
    ///     let x = cpu.tensor(&[1], &[group.rank() as i32 + 1])?;
    ///     assert_eq!(cpu.all_reduce(group, &x)?.to_vec::<i32>()?, [3]);
    ///     assert_eq!(cpu.all_gather(group, &x, 0)?.to_vec::<i32>()?, [1, 2]);
    ///     assert_eq!(cpu.broadcast(group, &x, 1)?.to_vec::<i32>()?, [2]);
    ///     Ok::<(), tensorhal::Error>(())
    /// })?;
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn all_reduce(&self, group: &Group, x: &Tensor) -> Result<Tensor> {
        self.in_group("all_reduce", group, || {
            check::number("x", x.dtype())?;
            self.run_collective(&group.operations.all_reduce, x, x.shape())
        })
    }

    /// Every rank's `x`, all of one type and shape, joined along `axis` in the order of the ranks.
    ///
    /// See the example of [`all_reduce`](Self::all_reduce).
    pub fn all_gather(&self, group: &Group, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.in_group("all_gather", group, || {
            let position = check::axis(axis, x.rank())?;
            let size = group.size();
            let (before, from_axis) = x.shape().split_at(position);
            let stacked = [size, before.iter().product(), from_axis.iter().product()];
            let stacked = self.run_collective(&group.operations.all_gather, x, &stacked)?;
            let shape = check::resized(x.shape(), position, from_axis[0].saturating_mul(size));
            self.contiguous(&stacked.transpose(0, 1)?)?.reshape(&shape)
        })
    }

    /// The `x` of the rank `root`. The other ranks give one of the same type and shape, whose
    /// values are not used.
    ///
    /// See the example of [`all_reduce`](Self::all_reduce).
    pub fn broadcast(&self, group: &Group, x: &Tensor, root: usize) -> Result<Tensor> {
        self.in_group("broadcast", group, || {
            group.check_root(root)?;
            self.run_collective(&group.operations.broadcasts[root], x, x.shape())
        })
    }

    fn in_group(
        &self,
        name: &str,
        group: &Group,
        body: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        group.operation(name, || {
            if !Arc::ptr_eq(self.runtime(), group.member.runtime()) {
                let message = "the group was joined with another open device";
                return Err(Error::new(ErrorKind::WrongDevice, message));
            }
            body()
        })
    }

    fn run_collective(
        &self,
        definition: &Definition,
        x: &Tensor,
        shape: &[usize],
    ) -> Result<Tensor> {
        self.check_ownership([x])?;
        let x = self.contiguous(x)?;
        let y = self.output(x.dtype(), shape)?;
        let inputs = [Some(&x)];
        let outputs = [&y];
        let call =
            Call { custom: Some(&definition.code), ..Call::new(definition.op, &inputs, &outputs) };
        let is_native = self.runtime().platform() == Platform::Host
            || call.collective().is_some_and(|it| it.member.communicator().is_some());
        self.with_recording(call, |_| {
            self.count_and_observe(call, || {
                self.runtime().lock_device()?.launch(call, Precision::Full, self.is_blocking())?;
                Ok(if is_native { Route::Native } else { Route::Host })
            })
        })?;
        Ok(y)
    }
}
