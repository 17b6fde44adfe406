//! Capturing operations once, and replaying them.

use std::fmt;
use std::sync::Arc;
use std::thread;

use tensorhal_hal::Result;

use crate::execute::Captured;
use crate::execute::capture::{self, Uncapturable};
use crate::{Context, Generator};

/// A sequence of operations on fixed tensors, from [`Context::capture`].
///
/// A replay skips validation, allocation and the choice of kernels. A GPU or an NPU
/// [usually](Self::is_native) runs it as one launch. The graph keeps every tensor that it uses, and
/// the memory of its intermediate results. Dropping it waits for the device.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let x = cpu.tensor(&[2], &[1.0f32, 2.0])?;
/// let (mut graph, y) = cpu.capture(|cpu| cpu.add(&cpu.mul(&x, &x)?, &x))?;
/// assert_eq!(y.to_vec::<f32>()?, [2.0, 6.0]);
///
/// cpu.write(&x, &[3.0f32, 4.0])?;
/// graph.replay()?;
/// assert_eq!(y.to_vec::<f32>()?, [12.0, 20.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
pub struct Graph {
    captured: Captured,
    is_blocking: bool,
}

impl Context {
    /// Runs `work` as usual, and gives its result with a [`Graph`] of all that this thread did on
    /// this device meanwhile. Each replay writes the result's tensors again.
    ///
    /// Only tensors can change between replays, by [`write`](Self::write) or any operation in
    /// place. Shapes, options and scalars are those of the capture.
    ///
    /// See the example of [`Graph`].
    ///
    /// # Errors
    ///
    /// An operation that would upload, read or export values is an
    /// [`Unsupported`](tensorhal_hal::ErrorKind::Unsupported) error. So is one on another open
    /// device, and one that another thread runs on the context that `work` is given.
    pub fn capture<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<(Graph, T)> {
        let thread = Arc::new(thread::current().id());
        let mut context = self.clone();
        context.capturing_thread = Some(Arc::downgrade(&thread));
        let (mut captured, result) =
            capture::capture(self.runtime(), || work(&context)).map_err(|error| {
                match error.operation() {
                    Some(_) => error,
                    None => error.in_operation("capture").on_device(self.device()),
                }
            })?;
        if !self.is_blocking() {
            self.operation("capture", || captured.record())?;
        }
        Ok((Graph { captured, is_blocking: self.is_blocking() }, result))
    }

    /// Lets the trainer of `tensorhal-models` fail under its own `name`, before it starts work.
    #[doc(hidden)]
    pub fn refuse_training_in_capture(&self, name: &'static str) -> Result<()> {
        self.operation(name, || capture::refuse(self.runtime(), Uncapturable::Training))
    }
}

impl Graph {
    /// Queues the operations again, on what their inputs hold now. Indices are checked as the calls
    /// would check them. Observers are not told, and no routes are counted.
    ///
    /// After an error the steps before the one that failed have run, and the results hold
    /// stale values until a replay succeeds.
    pub fn replay(&mut self) -> Result<()> {
        let runtime = self.captured.runtime().clone();
        runtime.operation("replay", || {
            capture::refuse(&runtime, Uncapturable::Replay)?;
            capture::refuse_other_device(&runtime)?;
            self.captured.replay(self.is_blocking)
        })
    }

    /// Gives each of its random operations in turn the next seed of `generator`. Until then a
    /// replay draws what the capture drew, dropout's masks included.
    pub fn reseed(&mut self, generator: &mut Generator) -> Result<()> {
        let mut seeds = self.captured.seeds.iter();
        self.captured.runtime().operation("reseed", || {
            seeds.try_for_each(|seed| seed.context().write(seed, &generator.next_seed().words()))
        })
    }

    /// Whether the device has recorded it as a graph of its own. If not, a replay launches its
    /// kernels one by one.
    pub fn is_native(&self) -> bool {
        self.captured.is_recorded()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("device", &self.captured.runtime().name())
            .field("is_native", &self.is_native())
            .finish_non_exhaustive()
    }
}
