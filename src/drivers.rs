//! Finds devices by name.

use std::fmt;

use tensorhal_cpu::CpuDriver;
use tensorhal_hal::{Device, Driver, Error, ErrorKind, Result};
use tensorhal_ops::Context;

/// The drivers that a program can open devices with. There is no process-wide list.
///
/// ```
/// use tensorhal::{CpuDriver, Drivers};
///
/// let drivers = Drivers::new().with_cpu(CpuDriver::new().with_threads(1));
/// for (name, opened) in drivers.open_all() {
///     match opened {
///         Ok(context) => println!("{name}: {}", context.info().name),
///         Err(reason) => println!("absent: {reason}"),
///     }
/// }
/// ```
pub struct Drivers {
    cpu: CpuDriver,
    accelerators: Vec<Box<dyn Driver>>,
    /// Built-in drivers that came after release 0.1, whose names a program may already be using.
    replaceable: Vec<&'static str>,
}

impl Drivers {
    /// The built-in drivers.
    pub fn new() -> Self {
        #[cfg(feature = "cuda")]
        let cuda = tensorhal_cuda::CudaDriver::new();
        #[cfg(not(feature = "cuda"))]
        let cuda = crate::not_built::NotBuilt("cuda");
        #[cfg(feature = "npu")]
        let npu = tensorhal_ascend::AscendDriver::new();
        #[cfg(not(feature = "npu"))]
        let npu = crate::not_built::NotBuilt("npu");
        #[cfg(feature = "vulkan")]
        let vulkan = tensorhal_vulkan::VulkanDriver::new();
        #[cfg(not(feature = "vulkan"))]
        let vulkan = crate::not_built::NotBuilt("vulkan");
        Self {
            cpu: CpuDriver::new(),
            accelerators: vec![Box::new(cuda), Box::new(npu), Box::new(vulkan)],
            replaceable: vec!["vulkan"],
        }
    }

    /// Uses these settings for `cpu`, and for the host fallback of every other device.
    #[must_use]
    pub fn with_cpu(self, cpu: CpuDriver) -> Self {
        Self { cpu, ..self }
    }

    /// Adds a driver, whose devices are then called `<its name>:N`.
    ///
    /// The name must be new, and made of ASCII letters, digits, `-` and `_`. It may also be
    /// `vulkan`, and the driver then takes the place of the built-in one.
    pub fn register(&mut self, driver: impl Driver + 'static) -> Result<()> {
        let name = driver.name();
        if self.replaceable.contains(&name) {
            self.replaceable.retain(|&built_in| built_in != name);
            self.accelerators.retain(|built_in| built_in.name() != name);
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let expected = if name.is_empty() || !name.chars().all(is_allowed) {
            "letters, digits, - and _"
        } else if self.all().any(|known| known.name() == name) {
            "one that no other driver has"
        } else {
            self.accelerators.push(Box::new(driver));
            return Ok(());
        };
        Err(Error::mismatch(
            ErrorKind::InvalidOption,
            "driver name",
            expected,
            format_args!("{name:?}"),
        ))
    }

    /// Loads the plugin at `path` and [registers](Self::register) its driver.
    ///
    /// # Safety
    ///
    /// This runs the library's code, which must be sound and keep the contract in `tensorhal.h`.
    #[cfg(feature = "plugins")]
    #[allow(unsafe_code)]
    pub unsafe fn load_plugin(&mut self, path: impl AsRef<std::path::Path>) -> Result<()> {
        // SAFETY: The caller vouches for the library.
        let driver = unsafe { tensorhal_plugin::PluginDriver::load(&path) }?;
        self.register(driver).map_err(|error| {
            Error::new(error.kind(), format_args!("plugin {}: {error}", path.as_ref().display()))
        })
    }

    /// Opens `cpu` or `<driver>:N`. A driver's name alone means its device 0.
    pub fn open(&self, name: &str) -> Result<Context> {
        self.open_wrapped(name, |device| device)
    }

    /// As [`open`](Self::open), with the device that `wrap` makes of it, such as a tracer.
    pub fn open_wrapped(
        &self,
        name: &str,
        wrap: impl FnOnce(Box<dyn Device>) -> Box<dyn Device>,
    ) -> Result<Context> {
        let (driver, index) = self.find(name)?;
        let count = driver.count().map_err(|error| error.on_device(name))?;
        if index >= count {
            let expected = format!("a number below {count}");
            return Err(Error::mismatch(ErrorKind::DeviceAbsent, "no such device", expected, name));
        }
        self.open_with(driver, index, wrap)
    }

    /// Opens every device, `cpu` first. A driver that has none gives its name and the reason.
    pub fn open_all(&self) -> Vec<(String, Result<Context>)> {
        let devices_of = |driver: &dyn Driver| match driver.count() {
            Ok(0) => vec![(
                driver.name().to_owned(),
                Err(Error::new(ErrorKind::DeviceAbsent, "none was found")),
            )],
            Ok(count) => (0..count)
                .map(|index| {
                    (self.name_of(driver, index), self.open_with(driver, index, |device| device))
                })
                .collect(),
            Err(reason) => vec![(driver.name().to_owned(), Err(reason))],
        };
        self.all().flat_map(devices_of).collect()
    }

    fn all(&self) -> impl Iterator<Item = &dyn Driver> {
        std::iter::once(&self.cpu as &dyn Driver)
            .chain(self.accelerators.iter().map(|driver| &**driver))
    }

    fn find(&self, name: &str) -> Result<(&dyn Driver, usize)> {
        let (kind, number) = name.split_once(':').unwrap_or((name, "0"));
        self.all().find(|driver| driver.name() == kind).zip(number.parse().ok()).ok_or_else(|| {
            let known: Vec<_> =
                self.accelerators.iter().map(|driver| format!("{}:N", driver.name())).collect();
            let expected = format!("one of cpu, {}", known.join(", "));
            Error::mismatch(
                ErrorKind::DeviceAbsent,
                "no such device",
                expected,
                format_args!("{name:?}"),
            )
        })
    }

    fn name_of(&self, driver: &dyn Driver, index: usize) -> String {
        match driver.name() {
            name if name == self.cpu.name() => name.to_owned(),
            name => format!("{name}:{index}"),
        }
    }

    fn open_with(
        &self,
        driver: &dyn Driver,
        index: usize,
        wrap: impl FnOnce(Box<dyn Device>) -> Box<dyn Device>,
    ) -> Result<Context> {
        let name = self.name_of(driver, index);
        let open = || Ok(Context::new(&name, wrap(driver.open(index)?), self.cpu.open(0)?));
        open().map_err(|error: Error| error.on_device(&name))
    }
}

impl Default for Drivers {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Drivers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.all().map(Driver::name)).finish()
    }
}
