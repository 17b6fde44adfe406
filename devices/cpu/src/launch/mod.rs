//! A prepared kernel, and what every launch does with it: bind its operands, borrow scratch and
//! divide its tasks among threads.

mod frame;
pub(crate) mod scratch;
pub(crate) mod sharing;

use std::slice;
use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, Kernel, Launch, OpDesc, Result, TensorDesc};

use crate::layout::{Layout, Operand, Tile, Tiling};
use crate::memory::pointer_to;
use crate::threads::{Panic, Tasks, ThreadPool};
pub(crate) use frame::Frame;
use scratch::aligned;
use sharing::threads_for;

type RunTasks = dyn Fn(&Frame<'_>, &mut [f32], Tasks<'_>) + Send + Sync;

/// The part of a kernel that is particular to its operation: everything but the operands'
/// addresses.
pub(crate) struct KernelBody {
    /// For each input that is present and then each output, derived from its descriptor.
    pub(crate) layouts: Vec<Layout>,
    /// Tasks must write disjoint elements.
    pub(crate) tasks: usize,
    /// An estimate of the cost, in elements of a simple pass over memory. It decides how many
    /// threads are used.
    pub(crate) work: usize,
    /// The `f32`s of scratch that each thread needs.
    pub(crate) scratch: usize,
    /// Runs on each thread, with its own scratch and the tasks that it claims.
    pub(crate) run_tasks: Box<RunTasks>,
}

impl KernelBody {
    /// With a task for each tile, and nothing kept from one to the next.
    pub(crate) fn of_tiles(
        tiling: Tiling,
        work: usize,
        scratch: usize,
        layouts: Vec<Layout>,
        run: impl Fn(&Frame<'_>, Tile, &mut [f32]) + Send + Sync + 'static,
    ) -> Self {
        let run_tasks: Box<RunTasks> = Box::new(move |frame, scratch, tasks| {
            tasks.for_each(|task| run(frame, tiling.tile(task), scratch))
        });
        Self { layouts, tasks: tiling.count(), work, scratch, run_tasks }
    }
}

/// A second stage, for a kernel whose tasks would add to the same outputs. They leave partial sums
/// instead, which this adds up in a fixed order.
pub(crate) struct Merge {
    /// The layout of [`Frame::partial_sums`].
    layout: Layout,
    bytes: usize,
    tasks: usize,
    run_tasks: Box<RunTasks>,
}

impl Merge {
    /// `partial_sums` must be contiguous. `run_tasks` starts when all the first stage's tasks are
    /// done, and has the same scratch.
    pub(crate) fn new(partial_sums: &TensorDesc, tasks: usize, run_tasks: Box<RunTasks>) -> Self {
        Self {
            layout: Layout::of(partial_sums),
            bytes: partial_sums.span_bytes(),
            tasks,
            run_tasks,
        }
    }
}

pub(crate) struct CpuKernel {
    name: String,
    body: KernelBody,
    merge: Option<Merge>,
    threads: usize,
    /// The slot and own layout of each output that has padding which this kernel must clear.
    padded_outputs: Vec<(usize, Layout)>,
    pool: Arc<ThreadPool>,
}

impl CpuKernel {
    pub(crate) fn new(
        isa: &str,
        desc: &OpDesc,
        mut body: KernelBody,
        merge: Option<Merge>,
        pool: Arc<ThreadPool>,
    ) -> Self {
        let op = desc.op();
        let output = &desc.outputs()[0];
        let layouts = desc.outputs().iter().map(Layout::of).enumerate();
        body.scratch = aligned(body.scratch);
        Self {
            name: format!("{isa}.{}.{}", output.dtype(), op.name()),
            threads: threads_for(body.work, pool.threads()).min(body.tasks),
            padded_outputs: layouts
                .filter(|(slot, layout)| !op.writes_part_of(*slot) && layout.has_padding())
                .collect(),
            body,
            merge,
            pool,
        }
    }

    #[cold]
    fn panic_error(&self, Panic { message }: Panic) -> Error {
        let name = &self.name;
        let reason = format!("kernel {name} panicked: {message}; please report this as a bug");
        Error::new(ErrorKind::DeviceFault, reason)
    }
}

// SAFETY: Bodies reach memory only through operands, which keep to their layouts, and through
// their scratch. Their tasks cover the outputs, whose padding is cleared here.
unsafe impl Kernel for CpuKernel {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let KernelBody { layouts, tasks, scratch: length, run_tasks, .. } = &self.body;
        // SAFETY: The layouts derive from the descriptor, whose regions the caller vouches for.
        let mut frame = unsafe { Frame::new(call, layouts) };
        for (slot, layout) in &self.padded_outputs {
            // SAFETY: The layout is the output's own, and no task has started.
            unsafe { Operand::new(call.outputs()[*slot], layout).clear_padding() };
        }
        let bytes = length.saturating_mul(self.threads * size_of::<f32>());
        let scratch = if bytes == 0 { None } else { Some(call.scratch(bytes)?) };
        let run = |frame: &Frame<'_>, tasks: usize, run_tasks: &RunTasks| {
            let outcome = self.pool.run(self.threads, tasks, &|thread_index, tasks| {
                let scratch = scratch.map_or(&mut [][..], |region| {
                    let start = pointer_to(region).cast::<f32>();
                    // SAFETY: Each thread has its own part of the region, which the heap
                    // initialised.
                    unsafe { slice::from_raw_parts_mut(start.add(thread_index * length), *length) }
                });
                run_tasks(frame, scratch, tasks);
            });
            outcome.map_err(|panic| self.panic_error(panic))
        };
        let Some(merge) = &self.merge else { return run(&frame, *tasks, run_tasks) };
        let region = call.scratch(merge.bytes)?;
        // SAFETY: The region has the tensor's size, and is this launch's alone.
        frame.partial_sums = Some(unsafe { Operand::new(region, &merge.layout) });
        run(&frame, *tasks, run_tasks)?;
        run(&frame, merge.tasks, &merge.run_tasks)
    }
}
