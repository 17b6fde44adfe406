//! The groups whose collectives a graph holds.
//!
//! Through the host, each collective is an exchange, in a replay as at any time. A vendor's are
//! recorded with the kernels around them, so the ranks agree once, on the whole graph.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHasher;
use tensorhal_hal::Result;

use super::call::Call;
use crate::ranks::Member;

#[derive(Default)]
pub(crate) struct GraphGroups(Vec<Calls>);

/// A graph's collectives on one group.
struct Calls {
    member: Arc<Member>,
    count: usize,
    digest: FxHasher,
}

/// While this guard lives, a collective is launched without checking that the ranks agree on it.
pub(crate) struct InGraph<'a>(&'a GraphGroups);

impl GraphGroups {
    pub(crate) fn note(&mut self, call: Call<'_>) {
        let Some((operation, source)) = call.collective().zip(call.input(0)) else { return };
        let known = self.0.iter().position(|it| Arc::ptr_eq(&it.member, &operation.member));
        let index = known.unwrap_or_else(|| {
            let member = operation.member.clone();
            let digest = FxHasher::default();
            self.0.push(Calls { member, count: 0, digest });
            self.0.len() - 1
        });
        self.0[index].count += 1;
        operation.describe(source.desc()).hash(&mut self.0[index].digest);
    }

    /// The device must be held meanwhile.
    pub(crate) fn enter(&self) -> InGraph<'_> {
        self.0.iter().for_each(|it| it.member.is_in_graph.store(true, Relaxed));
        InGraph(self)
    }

    /// Runs `replay`, for which the device must be held. An error ends the groups, whose other
    /// ranks would wait for the rest of the graph.
    pub(crate) fn around_replay(&self, replay: impl FnOnce() -> Result<()>) -> Result<()> {
        let agreed = self.on_vendors().try_for_each(|Calls { member, count, digest }| {
            let digest = digest.finish();
            member.agree(&format!("a replay of {count} collectives with the digest {digest:x}"))?;
            member.runtime().expect_collectives(member.health());
            Ok(())
        });
        let replayed = agreed.and_then(|()| {
            let _in_graph = self.enter();
            replay()
        });
        let met =
            replayed.and_then(|()| self.on_vendors().try_for_each(|it| it.member.after_launch()));
        met.inspect_err(|error| self.0.iter().for_each(|it| it.member.abort(error)))
    }

    /// Whether every rank `has_recorded` the graph. NCCL requires that either all ranks launch a
    /// collective from a graph, or none does.
    pub(crate) fn all_have(&self, has_recorded: bool) -> Result<bool> {
        self.on_vendors().try_fold(has_recorded, |so_far, Calls { member, .. }| {
            Ok(member.link().minimum("whether a graph is recorded", so_far.into())? == 1)
        })
    }

    fn on_vendors(&self) -> impl Iterator<Item = &Calls> {
        self.0.iter().filter(|it| it.member.communicator().is_some())
    }
}

impl Drop for InGraph<'_> {
    fn drop(&mut self) {
        self.0.0.iter().for_each(|it| it.member.is_in_graph.store(false, Relaxed));
    }
}
