//! Modules and functions as a context holds them, and the limits on a launch.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use stand_in_cuda_bridge::{Fault, Object};

use super::{
    Context, Error, Handle, MAX_BLOCK, MAX_GRID, MAX_THREADS, Result, Settings, Status, ledger,
    lock,
};
use crate::machine::{Kernel, Launch, STATIC_SHARED_LIMIT};
use crate::ptx::Module;

pub(crate) struct LoadedModule {
    functions: HashMap<String, Handle>,
}

impl LoadedModule {
    pub(crate) fn load(context: &Context, text: &str) -> Result<Handle> {
        let module = parse_once(text)?;
        let settings = Settings::get()?;
        let version = module.version;
        let newest = settings.newest_ptx();
        if version > newest {
            // The program cannot know this before it tries, so it is no mistake.
            return Err(Status::UNSUPPORTED_PTX_VERSION.into());
        }
        if !module.target.runs_on(settings.capability) {
            let message = format!("{} cannot run on sm_{}", module.target, settings.capability);
            return Err(Error::new(Status::INVALID_PTX, Fault::InvalidPtx, message));
        }
        let functions = module.kernels.iter().map(|(name, kernel)| {
            (name.clone(), context.functions.insert(Function::new(kernel.clone())))
        });
        ledger::change_live(Object::Module, 1);
        Ok(context.modules.insert(Self { functions: functions.collect() }))
    }

    pub(crate) fn unload(context: &Context, handle: Handle) -> Result {
        let module = context.modules.remove(handle)?;
        ledger::change_live(Object::Module, -1);
        module.functions.values().try_for_each(|&it| context.functions.remove(it).map(drop))
    }

    pub(crate) fn function(&self, name: &str) -> Result<Handle> {
        self.functions.get(name).copied().ok_or(Status::NOT_FOUND.into())
    }
}

/// Tests open the device many times, and load the same text each time.
fn parse_once(text: &str) -> Result<Arc<Module>> {
    static PARSED: LazyLock<Mutex<HashMap<String, Arc<Module>>>> = LazyLock::new(Mutex::default);

    let mut parsed = lock(&PARSED);
    if let Some(module) = parsed.get(text) {
        return Ok(module.clone());
    }
    let refusal = |why| Error::new(Status::INVALID_PTX, Fault::InvalidPtx, why);
    let module = Arc::new(Module::parse(text).map_err(refusal)?);
    parsed.insert(text.to_owned(), module.clone());
    Ok(module)
}

pub(crate) struct Function {
    pub(crate) kernel: Arc<Kernel>,
    dynamic_shared_limit: AtomicUsize,
}

impl Function {
    fn new(kernel: Arc<Kernel>) -> Self {
        let limit = STATIC_SHARED_LIMIT - kernel.resources.shared_bytes;
        Self { kernel, dynamic_shared_limit: limit.into() }
    }

    pub(crate) fn set_dynamic_shared_limit(&self, bytes: usize) -> Result {
        let room = Settings::get()?.shared_memory_limit() - self.kernel.resources.shared_bytes;
        if bytes > room {
            let reason = format!("{bytes} bytes of dynamic shared memory, with room for {room}");
            return Err(self.beyond_limit(&reason));
        }
        self.dynamic_shared_limit.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn check_limits(&self, launch: &Launch) -> Result {
        let fits =
            |shape: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&shape[i]));
        let Launch { grid, block, dynamic_shared_bytes: shared, .. } = *launch;
        let threads = launch.threads_per_block();
        let most_threads = self.kernel.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
        let most_shared = self.dynamic_shared_limit.load(Ordering::Relaxed);
        let reason = if !fits(grid, MAX_GRID) {
            format!("the grid {grid:?} is empty or beyond {MAX_GRID:?}")
        } else if !fits(block, MAX_BLOCK) {
            format!("the block {block:?} is empty or beyond {MAX_BLOCK:?}")
        } else if threads > most_threads {
            format!("{threads} threads in a block, of at most {most_threads}")
        } else if shared > most_shared {
            format!("{shared} bytes of dynamic shared memory, having opted in to {most_shared}")
        } else {
            return Ok(());
        };
        Err(self.beyond_limit(&reason))
    }

    fn beyond_limit(&self, reason: &str) -> Error {
        let message = format!("kernel {}: {reason}", self.kernel.name);
        Error::new(Status::INVALID_VALUE, Fault::LaunchLimit, message)
    }
}
