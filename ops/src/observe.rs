//! Watching operations as they run.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorhal_hal::{Op, Reduction, Result};

use crate::execute::Call;
use crate::execute::capture;
use crate::{Context, Route, Tensor};

/// Callbacks that run before and after each operation. Add one to a context with
/// [`Context::with_observer`].
///
/// It is called on the thread that runs the operation, with no lock held and the device idle, so it
/// may read the operands. Its error becomes the operation's.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use tensorhal::observe::{Event, Finish, Observer};
///
/// #[derive(Default)]
/// struct Names(Mutex<Vec<String>>);
///
/// impl Observer for Names {
///     fn after(&self, event: &Event<'_>, finish: &Finish) -> tensorhal::Result<()> {
///         let line = format!("{}: {} ({})", event.scope, event.name(), finish.route);
///         Ok(self.0.lock().unwrap().push(line))
///     }
/// }
///
/// let names = Arc::new(Names::default());
/// let cpu = tensorhal::open("cpu")?.with_observer(names.clone());
/// cpu.scope("head").exp(&cpu.tensor(&[1], &[0.0f32])?)?;
/// assert_eq!(*names.0.lock().unwrap(), ["head: exp (native)"]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
pub trait Observer: Send + Sync {
    /// Called first, when an operation that works in place has not yet changed its input. Other
    /// outputs hold stale values.
    fn before(&self, _event: &Event<'_>) -> Result<()> {
        Ok(())
    }

    /// Called if the operation succeeds, and so after the operations inside it.
    fn after(&self, event: &Event<'_>, finish: &Finish) -> Result<()>;
}

/// One operation: anything that is counted under a [`Route`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The operation and its options.
    pub op: Op,
    /// In the [slots](tensorhal_hal::slots) of `op`.
    pub inputs: &'a [Option<&'a Tensor>],
    /// In the output slots of `op`.
    pub outputs: &'a [&'a Tensor],
    /// The names of the [scopes](Context::scope) around it, outermost first, with `/` between.
    pub scope: &'a str,
    /// The names of the operations that it is a step of, outermost first. It is empty for one that
    /// the program itself asked for.
    pub parents: &'a [&'static str],
    /// For computing with the operands: the same device and policy, unobserved and uncounted.
    pub context: &'a Context,
}

/// How an operation ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finish {
    /// The route that it took.
    pub route: Route,
    /// The name of its kernel, if it ran natively by one.
    pub kernel: Option<String>,
    /// When it began.
    pub start: Instant,
    /// The time until the device had finished it. For a decomposed operation, that includes its
    /// steps and the time that observers spent on them.
    pub time: Duration,
}

impl Event<'_> {
    /// The operation's name, as exact as its options allow: `add` rather than `binary`.
    pub fn name(&self) -> &'static str {
        exact_name(self.op)
    }
}

fn exact_name(op: Op) -> &'static str {
    match op {
        Op::Unary(function) => function.name(),
        Op::Binary(function) => function.name(),
        Op::Math(function) => function.name(),
        Op::Reduce { reduction: Reduction::Max, .. } => "reduce_max",
        Op::Reduce { reduction: Reduction::Min, .. } => "reduce_min",
        Op::Reduce { reduction, .. } => reduction.name(),
        Op::Arange => "arange",
        op => op.name(),
    }
}

/// A context's observers, and its place among the scopes.
#[derive(Clone, Default)]
pub(crate) struct Observers {
    list: Vec<Arc<dyn Observer>>,
    scope: String,
}

impl Context {
    /// A context on the same device that also tells `observer` of each operation. Observers are
    /// told in the order in which they were added.
    ///
    /// It waits for the device around each operation, so the device and the host no longer overlap.
    ///
    /// See the example of [`Observer`].
    #[must_use]
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        let mut observers = self.observers.as_deref().cloned().unwrap_or_default();
        observers.list.push(observer);
        let mut observed = self.with_new_counts();
        observed.observers = Some(Arc::new(observers));
        observed
    }

    /// Whether it has an observer. Observers are not called during a
    /// [replay](crate::Graph::replay).
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let profile = std::sync::Arc::new(tensorhal::observe::Profile::default());
    /// assert!(cpu.with_observer(profile).is_observed() && !cpu.is_observed());
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn is_observed(&self) -> bool {
        self.observers.is_some()
    }

    /// This context, with its operations shown to observers under `name`. Scopes nest, and share
    /// their context's route counts.
    ///
    /// With no observer it is this very context, and `name` is never formatted.
    ///
    /// See the example of [`Observer`].
    #[must_use]
    pub fn scope(&self, name: impl Display) -> Cow<'_, Self> {
        let Some(observers) = &self.observers else { return Cow::Borrowed(self) };
        let separator = if observers.scope.is_empty() { "" } else { "/" };
        let scope = format!("{}{separator}{name}", observers.scope);
        let mut scoped = self.clone();
        scoped.observers = Some(Arc::new(Observers { list: observers.list.clone(), scope }));
        Cow::Owned(scoped)
    }
}

impl Observers {
    #[cold]
    pub(crate) fn observe(
        &self,
        context: &Context,
        call: Call<'_>,
        run: Box<dyn FnOnce() -> Result<Route> + '_>,
    ) -> Result<()> {
        let mut unobserved = context.with_new_counts();
        unobserved.observers = None;
        unobserved.capturing_thread = None;
        unobserved.tape = None;
        let event = Event {
            op: call.op,
            inputs: call.inputs,
            outputs: call.outputs,
            scope: &self.scope,
            parents: &RUNNING.with_borrow(Vec::clone),
            context: &unobserved,
        };
        let wait = || context.runtime().lock_device()?.synchronize();
        wait()?;
        self.notify(|observer| observer.before(&event))?;

        let running = Running::enter(event.name());
        let start = Instant::now();
        let route = run()?;
        wait()?;
        let time = start.elapsed();
        drop(running);

        let kernel = match route {
            Route::Native => {
                context.runtime().lock_device()?.kernel_name(call, context.precision())
            }
            _ => None,
        };
        let finish = Finish { route, kernel, start, time };
        self.notify(|observer| observer.after(&event, &finish))
    }

    /// What an observer reads and computes is no part of a capture that it watches.
    fn notify(&self, mut notify: impl FnMut(&dyn Observer) -> Result<()>) -> Result<()> {
        capture::unrecorded(|| self.list.iter().try_for_each(|observer| notify(&**observer)))
    }
}

thread_local! {
    /// The observed operations that this thread is inside.
    static RUNNING: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

/// An entry in [`RUNNING`], which leaves it however its operation ends.
struct Running;

impl Running {
    fn enter(name: &'static str) -> Self {
        RUNNING.with_borrow_mut(|names| names.push(name));
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.with_borrow_mut(Vec::pop);
    }
}
