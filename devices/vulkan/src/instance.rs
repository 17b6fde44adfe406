//! Vulkan's loader, and the cards that it knows. A process has one instance, and keeps it.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use ash::vk;
use libloading::Library;
use tensorhal_hal::Result;
use tensorhal_hal::fork::Process;

use crate::card::Card;
use crate::gpu::Gpu;
use crate::status::{Check, absent, lock};

const LOADER_FILE: &str = if cfg!(windows) {
    "vulkan-1.dll"
} else if cfg!(target_os = "macos") {
    "libvulkan.1.dylib"
} else {
    "libvulkan.so.1"
};

pub(crate) struct Instance {
    instance: ash::Instance,
    /// The best first, each with its logical device while anything has that open.
    cards: Vec<(Card, Mutex<Weak<Gpu>>)>,
    started_in: Process,
}

impl Instance {
    pub(crate) fn shared() -> Result<&'static Self> {
        static INSTANCE: OnceLock<Result<Instance>> = OnceLock::new();
        // SAFETY: The function is the loader's.
        let start = || unsafe { Self::new(load_entry_point()?) };
        let instance = INSTANCE.get_or_init(start).as_ref().map_err(Clone::clone)?;
        instance.started_in.require_for("Vulkan")?;
        Ok(instance)
    }

    /// # Safety
    ///
    /// The function keeps the contract of `vkGetInstanceProcAddr` for as long as the process runs.
    pub(crate) unsafe fn new(
        get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    ) -> Result<Self> {
        let application = vk::ApplicationInfo::default()
            .engine_name(c"tensorhal")
            .api_version(vk::API_VERSION_1_2);
        let settings = vk::InstanceCreateInfo::default().application_info(&application);
        let no_driver = |error| {
            absent(format_args!(
                "no GPU was found ({error}); install your card's Vulkan driver, and see vulkaninfo"
            ))
        };
        // SAFETY: The caller vouches for the function, and each handle comes from the call before.
        let (instance, mut cards) = unsafe {
            let entry = ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr });
            let instance = entry
                .create_instance(&settings, None)
                .check("vkCreateInstance")
                .map_err(no_driver)?;
            let handles = instance.enumerate_physical_devices();
            let handles = handles.check("vkEnumeratePhysicalDevices").map_err(no_driver)?;
            let cards = handles.into_iter().map(|handle| Card::examine(&instance, handle));
            let cards: Vec<_> = cards.collect();
            (instance, cards)
        };
        cards.sort_by_key(Card::rank);
        let cards = cards.into_iter().map(|card| (card, Mutex::default())).collect();
        Ok(Self { instance, cards, started_in: Process::current() })
    }

    pub(crate) fn card_count(&self) -> usize {
        self.cards.len()
    }

    /// Devices that are open on one card share a logical device, and so their pipelines.
    pub(crate) fn gpu(&self, index: usize) -> Result<Arc<Gpu>> {
        let missing = || absent(format_args!("there is no GPU {index}"));
        let (card, shared) = self.cards.get(index).ok_or_else(missing)?;
        let mut shared = lock(shared);
        if let Some(gpu) = shared.upgrade().filter(|gpu| !gpu.is_lost()) {
            return Ok(gpu);
        }
        // SAFETY: The card is this instance's, which is never destroyed.
        let gpu = Arc::new(unsafe { Gpu::open(&self.instance, card) }?);
        *shared = Arc::downgrade(&gpu);
        Ok(gpu)
    }
}

/// The loader stays in memory, because the drivers that it loads have threads of their own.
pub(crate) fn load_entry_point() -> Result<vk::PFN_vkGetInstanceProcAddr> {
    let no_loader = |error: libloading::Error| {
        let reason = std::error::Error::source(&error).unwrap_or(&error);
        absent(format_args!("no Vulkan loader was found ({reason}); it comes with a GPU's driver"))
    };
    // SAFETY: Loading it runs only its own initialisers, and Vulkan gives the symbol this type.
    unsafe {
        let loader = Box::leak(Box::new(Library::new(LOADER_FILE).map_err(no_loader)?));
        Ok(*loader.get("vkGetInstanceProcAddr").map_err(no_loader)?)
    }
}
