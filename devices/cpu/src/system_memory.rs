//! How much memory Linux can really give this process, within its container's limits.

use std::fs;
use std::path::Path;

/// Weights are read a few percent faster from huge pages, which must be aligned.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SystemMemory {
    pub(crate) total: u64,
    pub(crate) available: u64,
}

/// Where a version of cgroups reports a group's memory.
struct CgroupFiles {
    root: &'static str,
    limit_file: &'static str,
    /// In `memory.stat`. It leaves out the file cache, which the kernel can reclaim.
    used_key: &'static str,
}

const CGROUP_V1: CgroupFiles = CgroupFiles {
    root: "/sys/fs/cgroup/memory",
    limit_file: "memory.limit_in_bytes",
    used_key: "total_rss",
};
const CGROUP_V2: CgroupFiles =
    CgroupFiles { root: "/sys/fs/cgroup", limit_file: "memory.max", used_key: "anon" };

/// `None` where there is no `/proc`. There, only a failed allocation shows that memory has run out.
pub(crate) fn measure() -> Option<SystemMemory> {
    measure_with(|path| fs::read_to_string(path).ok())
}

fn measure_with(read: impl Fn(&Path) -> Option<String>) -> Option<SystemMemory> {
    let meminfo = read(Path::new("/proc/meminfo"))?;
    let bytes = |key| field(&meminfo, key).map(|kibibytes| kibibytes * 1024);
    let mut memory =
        SystemMemory { total: bytes("MemTotal:")?, available: bytes("MemAvailable:")? };

    for line in read(Path::new("/proc/self/cgroup")).unwrap_or_default().lines() {
        let fields: Vec<_> = line.splitn(3, ':').collect();
        let (files, group) = match fields[..] {
            [_, "", group] => (CGROUP_V2, group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (CGROUP_V1, group)
            }
            _ => continue,
        };
        let CgroupFiles { root, limit_file, used_key } = files;
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(root).join(ancestor);
            let limit =
                read(&folder.join(limit_file)).and_then(|text| text.trim().parse::<u64>().ok());
            let Some(limit) = limit else { continue };
            let used = read(&folder.join("memory.stat")).and_then(|stat| field(&stat, used_key));
            memory.total = memory.total.min(limit);
            memory.available = memory.available.min(limit.saturating_sub(used.unwrap_or(0)));
        }
    }
    Some(memory)
}

/// The number that follows `key` at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == key).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(files: &[(&str, &str)]) -> Option<SystemMemory> {
        let meminfo =
            [("/proc/meminfo", "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable: 800 kB\n")];
        measure_with(|path| {
            let found = files.iter().chain(&meminfo).find(|(name, _)| Path::new(name) == path);
            found.map(|(_, text)| text.to_string())
        })
    }

    #[test]
    fn without_a_container_the_machine_is_the_limit() {
        assert_eq!(memory(&[]), Some(SystemMemory { total: 1_024_000, available: 819_200 }));
    }

    #[test]
    fn the_limit_of_a_parent_group_counts() {
        let files = [
            ("/proc/self/cgroup", "0::/pod/app\n"),
            ("/sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("/sys/fs/cgroup/pod/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n"),
        ];
        assert_eq!(memory(&files), Some(SystemMemory { total: 5000, available: 4000 }));
    }

    #[test]
    fn a_version_1_group_is_read_where_a_container_mounts_it() {
        for groups in ["5:cpu:/x\n4:memory:/docker/abc\n", "4:cpu,memory:/docker/abc\n"] {
            let files = [
                ("/proc/self/cgroup", groups),
                ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"),
                ("/sys/fs/cgroup/memory/memory.stat", "total_rss 2000\n"),
            ];
            assert_eq!(memory(&files), Some(SystemMemory { total: 9000, available: 7000 }));
        }
    }
}
