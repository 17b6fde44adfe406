//! The handle that every operation takes: an open device, and the policy for using it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use tensorhal_hal::{DType, Device, DeviceInfo, Fusions, Precision, Result, TensorDesc};

use crate::gradient::TapeLog;
use crate::observe::Observers;
use crate::routes::RouteLog;
use crate::runtime::Runtime;
use crate::{Decline, MemoryUsage, Routes, Tensor};

/// What happens to a primitive that the device declines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// It runs on the CPU. Each run is counted, and the first of each kind is logged as a warning.
    #[default]
    Host,
    /// It is an [`Unsupported`](tensorhal_hal::ErrorKind::Unsupported) error.
    Deny,
}

/// An open device with an immutable policy. Operations are its methods.
///
/// Clones are cheap and share their [route counts](Self::routes). A context derived by a `with_`
/// method shares the device and its tensors, and counts its own routes from zero. Any thread may
/// use a context; work on one open device runs in the order in which it was submitted.
///
/// A context starts with all fusions on, at full precision, and may fall back to the host.
///
/// ```
/// use tensorhal::{DType, Fusions};
///
/// let fused = tensorhal::open("cpu")?;
/// let plain = fused.with_fusions(Fusions::none());
/// let x = fused.zeros(&[4], DType::F16)?;
/// assert_eq!(fused.softmax(&x, -1)?.to_f32_vec()?, [0.25; 4]);
/// assert_eq!(plain.softmax(&x, -1)?.to_f32_vec()?, [0.25; 4]);
/// assert_eq!((fused.routes().decomposed, plain.routes().decomposed), (0, 1));
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    runtime: Arc<Runtime>,
    log: Arc<RouteLog>,
    fusions: Fusions,
    precision: Precision,
    fallback: Fallback,
    is_blocking: bool,
    pub(crate) observers: Option<Arc<Observers>>,
    pub(crate) tape: Option<Arc<TapeLog>>,
    /// Set on the context that a capture hands out: the capturing thread, until the capture ends.
    pub(crate) capturing_thread: Option<Weak<ThreadId>>,
}

impl Context {
    /// Takes over an open `device`, known as `name`. `host` runs the primitives that it declines.
    ///
    /// It is public only for the crate `tensorhal`, whose `Drivers` are how a program opens
    /// devices.
    #[doc(hidden)]
    pub fn new(name: &str, device: Box<dyn Device>, host: Box<dyn Device>) -> Self {
        let host = Runtime::new("host", host, None);
        Self::from_runtime(Runtime::new(name, device, Some(host)))
    }

    pub(crate) fn from_runtime(runtime: Arc<Runtime>) -> Self {
        Self {
            runtime,
            log: Arc::default(),
            fusions: Fusions::all(),
            precision: Precision::Full,
            fallback: Fallback::Host,
            is_blocking: false,
            observers: None,
            tape: None,
            capturing_thread: None,
        }
    }

    /// A context on the same device that uses only these fused kernels.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::{Fallback, Fusions, Precision};
    ///
    /// let strict = cpu.with_fusions(Fusions::none()).with_precision(Precision::Full);
    /// let strict = strict.with_fallback(Fallback::Deny).with_blocking(true);
    /// assert_eq!(strict.fusions(), Fusions::none());
    /// assert_eq!(strict.precision(), Precision::Full);
    /// assert_eq!(strict.fallback(), Fallback::Deny);
    /// assert!(strict.is_blocking() && !cpu.is_blocking());
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    #[must_use]
    pub fn with_fusions(&self, fusions: Fusions) -> Self {
        Self { fusions, ..self.with_new_counts() }
    }

    /// A context on the same device that computes at this precision.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    #[must_use]
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.with_new_counts() }
    }

    /// A context on the same device that treats declined primitives in this way.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    #[must_use]
    pub fn with_fallback(&self, fallback: Fallback) -> Self {
        Self { fallback, ..self.with_new_counts() }
    }

    /// A context on the same device that, if `is_blocking`, waits for each kernel that it launches.
    ///
    /// That is slow, but a fault is then reported by the operation that caused it and names the
    /// kernel, instead of surfacing at some later wait.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    #[must_use]
    pub fn with_blocking(&self, is_blocking: bool) -> Self {
        Self { is_blocking, ..self.with_new_counts() }
    }

    /// A context with the same device and policy, for counting the routes of one piece of work.
    ///
    /// See the example of [`routes`](Self::routes).
    #[must_use]
    pub fn with_new_counts(&self) -> Self {
        Self { log: Arc::default(), ..self.clone() }
    }

    /// The name that the device was opened under, such as `cpu` or `npu:0`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// assert_eq!(cpu.device(), "cpu");
    /// assert!(cpu.info().fusions.contains(tensorhal::Fusion::Softmax));
    /// assert_eq!(cpu.stream(), None);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn device(&self) -> &str {
        self.runtime.name()
    }

    /// What the device is and what it supports.
    ///
    /// See the example of [`device`](Self::device).
    pub fn info(&self) -> &DeviceInfo {
        self.runtime.info()
    }

    /// The fusions that are on.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    pub fn fusions(&self) -> Fusions {
        self.fusions
    }

    /// How exactly it computes.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// What happens to a declined primitive.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    pub fn fallback(&self) -> Fallback {
        self.fallback
    }

    /// Whether each kernel is waited for.
    ///
    /// See the example of [`with_fusions`](Self::with_fusions).
    pub fn is_blocking(&self) -> bool {
        self.is_blocking
    }

    /// How often each route has run, counting the operations inside decompositions too.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.ones(&[2], tensorhal::DType::F32)?;
    /// let counted = cpu.with_new_counts();
    /// counted.add(&x, &x)?;
    /// assert_eq!(counted.routes().to_string(), "1 native");
    /// assert!(counted.declines().is_empty());
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn routes(&self) -> Routes {
        self.log.routes()
    }

    /// What the device has declined, and why. The first 64 different reasons are kept.
    ///
    /// See the example of [`routes`](Self::routes).
    pub fn declines(&self) -> Vec<Decline> {
        self.log.declines()
    }

    /// The state of the device's memory pool.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// drop(cpu.zeros(&[256], tensorhal::DType::F32)?);
    /// cpu.synchronize()?;
    /// assert!(cpu.memory().idle_bytes >= 1024);
    /// cpu.release_memory()?;
    /// assert_eq!(cpu.memory().idle_bytes, 0);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn memory(&self) -> MemoryUsage {
        self.runtime.memory()
    }

    /// Waits for queued work, then returns the pool's idle blocks to the device.
    ///
    /// See the example of [`memory`](Self::memory).
    pub fn release_memory(&self) -> Result<()> {
        self.operation("release_memory", || {
            self.runtime.lock_device()?.release_idle(0)?;
            self.runtime.host().map_or(Ok(()), |host| host.lock_device()?.release_idle(0))
        })
    }

    /// Waits for all queued work and reports its failures.
    ///
    /// See the example of [`memory`](Self::memory).
    pub fn synchronize(&self) -> Result<()> {
        self.operation("synchronize", || self.runtime.lock_device()?.synchronize())
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub(crate) fn route_log(&self) -> &RouteLog {
        &self.log
    }

    /// Runs the body of a public operation, naming it and the device in any error.
    pub(crate) fn operation<T>(&self, name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.runtime.operation(name, body)
    }

    /// A contiguous tensor with unspecified contents, which must be written before a caller sees
    /// it.
    pub(crate) fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::allocate(&self.runtime, TensorDesc::contiguous(dtype, shape)?)
    }

    pub(crate) fn output_like(&self, tensor: &Tensor) -> Result<Tensor> {
        self.output(tensor.dtype(), tensor.shape())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("device", &self.device())
            .field("fusions", &format_args!("{}", self.fusions))
            .field("precision", &self.precision)
            .field("fallback", &self.fallback)
            .field("is_blocking", &self.is_blocking)
            .finish()
    }
}
