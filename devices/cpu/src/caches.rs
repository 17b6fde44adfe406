//! The sizes of the processor's caches, which decide how work is cut into blocks.

/// In bytes. A cache that several logical processors share is divided by their number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caches {
    pub(crate) l2: usize,
    pub(crate) last_level: usize,
}

impl Caches {
    /// For a processor that does not report its caches. Blocks that are too small cost little, and
    /// ones that are too large cost much.
    const DEFAULT: Self = Self { l2: 512 << 10, last_level: 4 << 20 };

    pub(crate) fn of_this_processor() -> Self {
        // Under a hypervisor, each `cpuid` takes microseconds, so the result is cached. One cache
        // for all threads would need a lock, which a fork could leave held.
        thread_local!(static CACHES: Caches = detect().unwrap_or(Caches::DEFAULT));
        CACHES.with(|caches| *caches)
    }
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Option<Caches> {
    let caches: Vec<_> = raw_cpuid::CpuId::new().get_cache_parameters()?.collect();
    let bytes = |cache: &raw_cpuid::CacheParameter| {
        let lines = cache.sets() * cache.associativity() * cache.physical_line_partitions();
        lines * cache.coherency_line_size() / cache.max_cores_for_cache()
    };
    Some(Caches {
        l2: bytes(caches.iter().find(|cache| cache.level() == 2)?),
        last_level: bytes(caches.iter().max_by_key(|cache| cache.level())?),
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Option<Caches> {
    None
}
