//! Operations that a program defines for itself.
//!
//! A [`CustomOp`] has a name, a rule for its outputs, and one or more ways of running.
//! [`Context::apply`] takes the first that is available:
//!
//! | Way | Available | Route |
//! |---|---|---|
//! | [A kernel](CustomOp::with_kernels) | Wherever it is offered | Native, or converted |
//! | [A closure](CustomOp::with_host_closure) | On the CPU, which lends it the tensors' own memory | The same |
//! | [A decomposition](CustomOp::with_decomposition) | Everywhere | Decomposed |
//! | The closure again | On any other device, through copies | Host |
//!
//! With [`Fusion::Custom`](tensorhal_hal::Fusion::Custom) off, a decomposition comes first.
//!
//! ```
//! use tensorhal::custom::CustomOp;
//!
//! let running_max = CustomOp::new("running_max", |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
//!     .with_host_closure(|[x], [y], threads| {
//!         let width = x.shape().last().copied().unwrap_or(1);
//!         let x = x.values::<f32>()?;
//!         threads.for_each_chunk(y.into_values()?, width, |row, y| {
//!             let mut peak = f32::NEG_INFINITY;
//!             for (y, &x) in y.iter_mut().zip(&x[row * width..]) {
//!                 peak = peak.max(x);
//!                 *y = peak;
//!             }
//!         })
//!     });
//!
//! let cpu = tensorhal::open("cpu")?;
//! let [y] = cpu.apply(&running_max, [&cpu.tensor(&[3], &[1.0f32, 3.0, 2.0])?])?;
//! assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0, 3.0]);
//! # Ok::<(), tensorhal::Error>(())
//! ```

mod apply;
mod gradient;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensorhal_hal::signature::{Bound, Holds, Presence, Slot};
use tensorhal_hal::{DType, Offer, Op, Result};

use crate::execute::{CustomCode, GroupOperation};
pub use crate::execute::{HostInput, HostOutput, KernelRequest, Threads};
use crate::runtime::OperandSet;
use crate::{Context, Tensor};

type OutputRule = dyn Fn(&[&Tensor]) -> Result<Vec<(DType, Vec<usize>)>> + Send + Sync;
type Decomposition = dyn Fn(&Context, &[&Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// An operation from `INPUTS` tensors to `OUTPUTS` new ones, run by [`Context::apply`].
///
/// Its options are whatever its closures capture. Clones are cheap. Kernels are cached for each
/// definition, so make one once and apply it many times.
#[derive(Clone)]
pub struct CustomOp<const INPUTS: usize, const OUTPUTS: usize>(Definition);

/// A [`CustomOp`] without its counts of operands.
#[derive(Clone)]
pub(crate) struct Definition {
    pub(crate) op: Op,
    pub(crate) code: CustomCode,
    outputs: Arc<OutputRule>,
    decomposition: Option<Arc<Decomposition>>,
    gradient: Option<Arc<gradient::Formula>>,
}

impl Definition {
    pub(crate) fn of_collective(operation: GroupOperation) -> Self {
        let unused_rule = |[x]: [&Tensor; 1]| Ok([(x.dtype(), x.shape().to_vec())]);
        let mut definition = CustomOp::new(operation.name(), unused_rule).0;
        definition.code.collective = Some(operation);
        definition
    }
}

impl<const INPUTS: usize, const OUTPUTS: usize> CustomOp<INPUTS, OUTPUTS> {
    /// An operation that is called `name` in errors and profiles, with no way of running yet.
    ///
    /// `outputs` checks the inputs, and gives the type and shape of each output.
    pub fn new(
        name: &'static str,
        outputs: impl Fn([&Tensor; INPUTS]) -> Result<[(DType, Vec<usize>); OUTPUTS]>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        const { assert!(OUTPUTS > 0, "a custom operation needs an output") };
        const { assert!(INPUTS + OUTPUTS <= OperandSet::CAPACITY, "32 operands are the most") };
        let slot = Slot { name: "input", presence: Presence::Required, holds: Holds::Other };
        Self(Definition {
            op: identify(name),
            code: CustomCode {
                slots: vec![slot; INPUTS],
                on_host: None,
                kernels: None,
                collective: None,
            },
            outputs: Arc::new(move |inputs| Ok(outputs(counted(inputs))?.into())),
            decomposition: None,
            gradient: None,
        })
    }

    /// Computes the outputs from other operations, on any device. They are copied into new tensors.
    #[must_use]
    pub fn with_decomposition(
        mut self,
        decompose: impl Fn(&Context, [&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.decomposition =
            Some(Arc::new(move |context, inputs| Ok(decompose(context, counted(inputs))?.into())));
        self
    }

    /// Computes the outputs in plain Rust. On the CPU, only an input that is not contiguous is
    /// copied first.
    ///
    /// The device is locked meanwhile, so using a [`Context`] or reading a [`Tensor`] from
    /// `compute` is an error. So is a panic.
    #[must_use]
    pub fn with_host_closure(
        mut self,
        compute: impl for<'a> Fn(
            [HostInput<'a>; INPUTS],
            [HostOutput<'a>; OUTPUTS],
            &Threads<'a>,
        ) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.code.on_host = Some(Arc::new(move |inputs, outputs, threads| {
            compute(counted(inputs), counted(outputs), threads)
        }));
        self
    }

    /// Offers kernels, as [`Device::prepare`](tensorhal_hal::Device::prepare) does for the built-in
    /// operations. If `prepare` declines, it is asked again with contiguous inputs, and then the
    /// next way is tried.
    ///
    /// `prepare` and each launch run with the vendor's context current and the device locked, so
    /// they may not use a [`Context`]. A kernel is dropped in the same way, before its device and
    /// when none of its work is queued.
    ///
    /// # Safety
    ///
    /// Each kernel must suit its request: it is launched on that device, with operands as
    /// described. It must be sound whatever values they hold, apart from those declared by
    /// [`with_indices`](Self::with_indices), and its work must go on the request's stream or be
    /// finished when the launch returns.
    #[allow(unsafe_code)]
    #[must_use]
    pub unsafe fn with_kernels(
        mut self,
        prepare: impl Fn(&KernelRequest<'_>) -> Result<Offer> + Send + Sync + 'static,
    ) -> Self {
        // Another identity, so that the kernels of a clone never serve this one.
        self.0.op = identify(self.0.op.name());
        self.0.code.kernels = Some(Arc::new(prepare));
        self
    }

    /// Declares that input number `INDICES` holds indices into `axis` of input number `INDEXED`.
    /// One outside that axis is then an error before anything runs.
    #[must_use]
    pub fn with_indices<const INDICES: usize, const INDEXED: usize>(mut self, axis: usize) -> Self {
        const { assert!(INDICES < INPUTS && INDEXED < INPUTS, "there is no such input") };
        let holds = Holds::Indices(Bound::Below { input: INDEXED, axis });
        self.0.code.slots[INDICES] = Slot { name: "indices", presence: Presence::Required, holds };
        self
    }

    /// The same without its kernels, if it has any. It is public only for the conformance kit.
    #[doc(hidden)]
    pub fn without_kernels(&self) -> Option<Self> {
        let mut copy = self.clone();
        copy.0.code.kernels.take().map(|_| copy)
    }

    /// As given to [`new`](Self::new).
    pub fn name(&self) -> &'static str {
        self.0.op.name()
    }
}

impl<const INPUTS: usize, const OUTPUTS: usize> fmt::Debug for CustomOp<INPUTS, OUTPUTS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomOp").field(&self.name()).finish()
    }
}

fn identify(name: &'static str) -> Op {
    static DEFINITIONS: AtomicU64 = AtomicU64::new(0);
    Op::custom(name, DEFINITIONS.fetch_add(1, Relaxed))
}

/// The array that `list` was made from.
fn counted<T, const COUNT: usize>(list: impl TryInto<[T; COUNT]>) -> [T; COUNT] {
    list.try_into().unwrap_or_else(|_| unreachable!("the operation's type fixes its counts"))
}
