//! Calling a collective, and running it on a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use stand_in_ranks::{Collective, Element, Kind, Reduction};

use super::communicator::{self, Communicator};
use super::{BAD_PARAMETER, FAULTS, HCCL_RUNTIME, UNSUPPORTED, from_runtime, null};
use crate::failure::{COLLECTIVE_TIMED_OUT, Failure, RUNTIME_INVALID, Result, require, uphold};
use crate::handles::Handle;
use crate::ledger::ledger;
use crate::runtime::memory::Span;
use crate::runtime::step::Step;
use crate::runtime::stream;

/// The arguments that the three collectives have in common.
pub(crate) struct Call {
    pub(crate) buffers: [usize; 2],
    pub(crate) count: u64,
    pub(crate) dtype: i32,
    pub(crate) communicator: Handle,
    pub(crate) stream: Handle,
}

/// An `HcclDataType`, whose numbers are not those of `aclDataType`.
fn element(dtype: i32) -> Result<Element> {
    Ok(match dtype {
        0 => Element::Signed(1),
        1 => Element::Signed(2),
        2 => Element::Signed(4),
        3 => Element::F16,
        4 => Element::F32,
        5 => Element::Signed(8),
        6 => Element::Unsigned(8),
        7 => Element::Unsigned(1),
        8 => Element::Unsigned(2),
        9 => Element::Unsigned(4),
        10 => Element::F64,
        11 => Element::Bf16,
        _ => return Err(Failure::new(UNSUPPORTED, format!("there is no type {dtype}"))),
    })
}

fn span((address, length): (u64, usize)) -> Span {
    Span { address: address as usize, length }
}

impl Call {
    pub(crate) fn all_reduce(self, operation: i32) -> Result {
        self.submit(|element, _| {
            let reduction = match operation {
                0 => Reduction::Sum,
                1 => Reduction::Product,
                2 => Reduction::Maximum,
                3 => Reduction::Minimum,
                _ => return Err(Failure::new(UNSUPPORTED, format!("no reduction {operation}"))),
            };
            let is_supported = match element {
                Element::Unsigned(_) | Element::F64 => false,
                Element::Signed(2) | Element::Bf16 => reduction != Reduction::Product,
                _ => true,
            };
            require!(is_supported, UNSUPPORTED, "there is no {reduction:?} of {element:?}");
            Ok(Kind::AllReduce(reduction))
        })
    }

    pub(crate) fn all_gather(self) -> Result {
        self.submit(|_, _| Ok(Kind::AllGather))
    }

    pub(crate) fn broadcast(self, root: u32) -> Result {
        self.submit(|_, ranks| {
            require!((root as usize) < ranks, BAD_PARAMETER, "no root {root} among {ranks} ranks");
            Ok(Kind::Broadcast(root as usize))
        })
    }

    /// `kind` is given the type and the number of ranks.
    fn submit(self, kind: impl FnOnce(Element, usize) -> Result<Kind>) -> Result {
        if self.count == 0 {
            return Ok(());
        }
        let communicator = communicator::find(self.communicator)?;
        let Communicator { owner, member, limits, is_connected, .. } = &*communicator;
        let is_chosen = FAULTS.launch_fails(owner.device as u8);
        require!(!is_chosen, HCCL_RUNTIME, "a failure injected by the test");
        if self.buffers.contains(&0) || self.stream == Handle::NULL {
            return Err(null("a buffer or the stream"));
        }
        communicator.check_context()?;
        let stream = stream::find(self.stream).map_err(from_runtime)?;
        let element = element(self.dtype)?;
        let kind = kind(element, member.ranks())?;
        let buffers = self.buffers.map(|it| it as u64);
        let collective = Collective::new(member, kind, element, self.count as usize, buffers)
            .map_err(|message| Failure::violation(BAD_PARAMETER, message))?;
        if !is_connected.load(SeqCst) {
            limits.await_peers(|| member.connect())?;
            is_connected.store(true, SeqCst);
        }
        let task = CollectiveTask { communicator, collective };
        task.check().map_err(|failure| failure.with_code(BAD_PARAMETER))?;
        stream.submit(Step::Collective(Arc::new(task))).map_err(from_runtime)
    }
}

impl Communicator {
    pub(super) fn break_off(&self) {
        self.is_broken.store(true, SeqCst);
    }
}

/// A collective on a stream or in a graph.
pub(crate) struct CollectiveTask {
    communicator: Arc<Communicator>,
    collective: Collective,
}

impl CollectiveTask {
    fn check(&self) -> Result {
        let device = self.communicator.owner.device;
        self.collective.buffers().try_for_each(|buffer| span(buffer).check(device))
    }

    /// Notes that its stream has dropped it.
    pub(crate) fn discard(&self) {
        self.communicator.break_off();
    }

    /// Runs it if the other ranks have come, and says whether they had.
    pub(crate) fn attempt(&self) -> Result<bool> {
        let Communicator { member, limits, is_broken, .. } = &*self.communicator;
        require!(!is_broken.load(SeqCst), COLLECTIVE_TIMED_OUT, "the ranks are out of step");
        self.exchange()
            .and_then(|is_done| {
                let is_late = limits.execution.is_some_and(|limit| member.waited() > limit);
                require!(!is_late, COLLECTIVE_TIMED_OUT, "a rank did not come to a collective");
                Ok(is_done)
            })
            .inspect_err(|_| self.discard())
    }

    fn exchange(&self) -> Result<bool> {
        self.check()?;
        if self.communicator.injected_error().is_some() {
            return Ok(false);
        }
        let mut is_read = true;
        let read = |address, to: &mut [u8]| {
            is_read = span((address, to.len())).access(|from| to.copy_from_slice(from)).is_ok();
        };
        let output = self.communicator.member.exchange(&self.collective, read);
        let output = output.map_err(|trouble| Failure::from(trouble).with_code(RUNTIME_INVALID))?;
        uphold!(is_read, RUNTIME_INVALID, "the input of a collective was freed as it ran");
        let Some(output) = output else { return Ok(false) };
        span(self.collective.output).access(|to| to.copy_from_slice(&output))?;
        ledger().completed_collectives += 1;
        Ok(true)
    }
}
