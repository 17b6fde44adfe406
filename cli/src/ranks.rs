//! Runs a model's command once for each rank: on a thread for each of `--device A,B,…`, or in each
//! of the processes of `--mpi`.
//!
//! Every rank runs the same code. Rank 0 alone reads streams, prints and writes, and what it reads
//! reaches the others through [`Settings::broadcast`].

use std::num::NonZero;
use std::sync::OnceLock;
use std::{fs, thread};

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tensorhal::Context;
use tensorhal::group::{Group, Mpi, Transport};

use crate::settings::Rank;
use crate::{Settings, Status, output};

impl Settings {
    fn device_names(&self) -> Vec<&str> {
        self.device.as_deref().unwrap_or("cpu").split(',').map(str::trim).collect()
    }

    /// Refuses several devices or `--mpi`, for a command that cannot be split across ranks.
    pub(crate) fn require_one_rank(&self, work: &str) -> Result<&Self> {
        ensure!(
            !self.mpi && self.device_names().len() == 1,
            "{work} across ranks is not supported; give --device one device, without --mpi"
        );
        Ok(self)
    }

    /// Under `--mpi` the rank is stored in `self`, so that the process stays in the group until it
    /// has printed its error. Once it leaves, the launcher may kill it.
    pub(crate) fn on_each_rank(
        &mut self,
        command: impl Fn(&Self) -> Result<Status> + Sync,
    ) -> Result<Status> {
        if self.mpi {
            let Rank { group, .. } = self.join_processes()?;
            let status = command(self).inspect_err(|error| group.abort(format_args!("{error:#}")));
            return status.with_context(|| format!("rank {}", group.rank()));
        }
        let names = self.device_names();
        if names.len() == 1 {
            return command(self);
        }
        output::show_each_warning_once();
        let rank_zero_error = OnceLock::new();
        let statuses = Group::on_threads(&self.open_for_threads(&names)?, |context, group| {
            let settings = self.for_rank(Rank { context: context.clone(), group: group.clone() });
            if settings.is_rank_zero() {
                return command(&settings).map_err(|error| {
                    let text = anyhow!("{error:#}");
                    _ = rank_zero_error.set(error);
                    text
                });
            }
            output::mute_thread();
            command(&settings).with_context(|| format!("rank {}", group.rank()))
        });
        // An error that rank 0 had too is reported without a rank's number.
        statuses.map(|statuses| statuses[0]).map_err(|cause| {
            let is_same = |own: &Error| format!("{cause:#}").ends_with(&format!("{own:#}"));
            rank_zero_error.into_inner().filter(is_same).unwrap_or(cause)
        })
    }

    fn open_for_threads(&self, names: &[&str]) -> Result<Vec<Context>> {
        let cpu_ranks = names.iter().filter(|name| is_cpu(name)).count();
        let mut shares = threads_by_rank(self.threads.unwrap_or_else(cores), cpu_ranks);
        let open = |name: &&str| {
            if is_cpu(name) {
                self.open_cpu(name, shares.next().expect("each has its share"))
            } else {
                Ok(self.drivers().open(name)?)
            }
        };
        names.iter().map(open).collect()
    }

    fn join_processes(&mut self) -> Result<Rank> {
        let mpi = Mpi::open().context("--mpi")?;
        let number = mpi.rank();
        if number > 0 {
            output::mute_process();
        }
        let opened = self.open_for_process(&mpi).with_context(|| format!("rank {number}"));
        let context = match opened {
            Ok(context) => context,
            Err(error) => {
                Group::decline(mpi, format_args!("{error:#}"));
                return Err(error);
            }
        };
        let group = Group::join(&context, mpi, Group::DEFAULT_TIMEOUT);
        let rank = Rank { group: group.with_context(|| format!("rank {number}"))?, context };
        *self = self.for_rank(rank.clone());
        Ok(rank)
    }

    fn open_for_process(&self, mpi: &Mpi) -> Result<Context> {
        let names = self.device_names();
        let local_rank = mpi.local_rank();
        let local_ranks = mpi.local_size();
        let name = match names[..] {
            [kind] if !is_cpu(kind) && !kind.contains(':') => format!("{kind}:{local_rank}"),
            [only] => only.to_owned(),
            _ => {
                let count = names.len();
                ensure!(
                    local_ranks <= count,
                    "--device names {count} devices, but this machine has {local_ranks} ranks"
                );
                names[local_rank].to_owned()
            }
        };
        if !is_cpu(&name) {
            return Ok(self.drivers().open(&name)?);
        }
        let sharing_ranks = if has_cores_of_its_own() { 1 } else { local_ranks };
        self.open_cpu(&name, self.threads.unwrap_or((cores() / sharing_ranks).max(1)))
    }

    /// Whether this is the only rank or the first, which reads, prints and writes for all.
    pub(crate) fn is_rank_zero(&self) -> bool {
        self.group().is_none_or(|group| group.rank() == 0)
    }

    pub(crate) fn group(&self) -> Option<&Group> {
        self.rank.as_ref().map(|rank| &rank.group)
    }

    /// Runs `find` on rank 0, and broadcasts its result to every rank.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        find: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(group) = self.group() else { return find() };
        let own = if self.is_rank_zero() { serde_json::to_vec(&find()?)? } else { Vec::new() };
        Ok(serde_json::from_slice(&group.share(0, &own)?)?)
    }
}

fn is_cpu(name: &str) -> bool {
    name.split(':').next() == Some("cpu")
}

/// Deals out `threads` round-robin. With too few, each rank still gets one, but a count of 0 stays
/// 0 so that it is refused as it is for one device.
fn threads_by_rank(threads: usize, ranks: usize) -> impl Iterator<Item = usize> {
    (0..ranks).map(move |rank| (rank..threads).step_by(ranks).len().max(threads.min(1)))
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Whether the launcher has bound this process to cores: its CPU affinity differs from its
/// parent's.
fn has_cores_of_its_own() -> bool {
    let status_line = |process: &str, key: &str| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
    };
    let cores_of = |process: &str| status_line(process, "Cpus_allowed:");
    let launchers = status_line("self", "PPid:").and_then(|parent| cores_of(&parent));
    launchers.is_some_and(|launchers| Some(launchers) != cores_of("self"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_shared_evenly_and_no_rank_is_left_without() {
        let shares = |threads, ranks| threads_by_rank(threads, ranks).collect::<Vec<_>>();
        assert_eq!(shares(8, 3), [3, 3, 2]);
        assert_eq!(shares(2, 3), [1, 1, 1]);
        assert_eq!(shares(0, 2), [0, 0]);
        assert!(shares(4, 0).is_empty());
    }
}
