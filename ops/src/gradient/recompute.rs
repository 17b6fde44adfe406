//! Gradient checkpointing: sections of a tape that keep only their inputs, and run again in the
//! backward pass.

use std::collections::VecDeque;
use std::thread::{self, ThreadId};

use rustc_hash::{FxHashMap, FxHashSet};
use tensorhal_hal::{Error, Result};

use super::accumulators::Accumulators;
use super::log::{Entry, TapeLog};
use super::place::Place;
use super::step::SavedTensor;
use super::{Tape, no_gradient};
use crate::runtime::Storage;
use crate::{Context, Tensor};

/// A section while its work runs.
pub(super) struct ActiveSection {
    thread: ThreadId,
    is_first: bool,
    /// Storage with an id below this was made before the section began.
    first_storage: u64,
    read: FxHashMap<u64, SavedTensor>,
    computed: FxHashSet<u64>,
    seeds: VecDeque<Tensor>,
}

/// A section that has run once.
pub(super) struct Section {
    read: Vec<SavedTensor>,
    /// Of each result, if it has a gradient and is not just a tensor from outside.
    places: Vec<Option<Place>>,
    seeds: VecDeque<Tensor>,
}

impl ActiveSection {
    pub(super) fn is_first(&self) -> bool {
        self.is_first
    }

    pub(super) fn record_inputs(
        &mut self,
        inputs: &[Option<&Tensor>],
        outputs: &[&Tensor],
    ) -> Result<()> {
        let is_outside = |tensor: &Tensor| tensor.storage().id() < self.first_storage;
        if self.thread != thread::current().id() {
            return Err(no_gradient("another thread is inside Tape::recomputed"));
        }
        if outputs.iter().any(|output| is_outside(output)) {
            return Err(no_gradient(
                "inside Tape::recomputed, this write in place would be done twice",
            ));
        }
        for input in inputs.iter().flatten().filter(|input| is_outside(input)) {
            self.read.entry(input.storage().id()).or_insert_with(|| SavedTensor::new(input));
        }
        Ok(())
    }

    pub(super) fn record_results(&mut self, outputs: &[&Tensor]) {
        let floats = outputs.iter().filter(|output| output.dtype().is_float());
        self.computed.extend(floats.map(|output| output.storage().id()));
    }
}

impl<'a> Tape<'a> {
    /// Gradient checkpointing. Runs `work`, which uses the tape's context, and keeps none of its
    /// intermediate results. The backward pass runs it again, so a model whose layers are each
    /// recomputed needs the memory of one.
    ///
    /// It must do the same both times, and may not write in place to a tensor from outside. Its
    /// random operations get their first seeds again, even from a layer that counts its calls. Only
    /// what it reads through the tape's context is checked to be unchanged by then.
    pub fn recomputed(
        &mut self,
        work: impl Fn() -> Result<Vec<Tensor>> + 'a,
    ) -> Result<Vec<Tensor>> {
        let (results, ActiveSection { read, mut computed, seeds, .. }) = self.log.run(&work, None);
        let results = results?;
        let is_computed = |result: &Tensor| computed.contains(&result.storage().id());
        let places = results.iter().map(|it| is_computed(it).then(|| Place::of(it)).transpose());
        let places = places.collect::<Result<_>>()?;

        computed.retain(|&storage| results.iter().all(|result| result.storage().id() != storage));
        let mut state = self.log.lock();
        computed.into_iter().for_each(|storage| state.forget(storage));
        let read = read.into_values().collect();
        state.entries.push(Entry::Section(Section { read, places, seeds }));
        self.to_recompute.push(Box::new(work));
        Ok(results)
    }

    /// Puts the section's steps on the tape, and hands the gradients of its results to the new
    /// ones.
    pub(super) fn recompute(
        &mut self,
        section: Section,
        accumulators: &mut Accumulators,
    ) -> Result<()> {
        let Section { read, places, seeds } = section;
        let work = self.to_recompute.pop().expect("each section has its work");
        if !places.iter().flatten().any(|place| accumulators.has(place.storage)) {
            return Ok(());
        }
        read.iter().try_for_each(SavedTensor::check_unchanged)?;
        let (results, run) = self.log.run(&work, Some(seeds));
        let results = results?;
        if results.len() != places.len() || !run.seeds.is_empty() {
            return Err(second_run_differs());
        }
        for (earlier, result) in places.iter().zip(&results) {
            let Some(earlier) = earlier else { continue };
            let place = Place::of(result)?;
            let is_alike =
                place.has_same_order(earlier) && place.storage_elements == earlier.storage_elements;
            if !is_alike || !self.log.lock().is_tracked(result)? {
                return Err(second_run_differs());
            }
            accumulators.transfer(earlier.storage, place.storage);
        }
        Ok(())
    }
}

impl TapeLog {
    /// Runs a section's `work`, which is for the second time if the `seeds` of the first are given.
    fn run<T>(&self, work: &dyn Fn() -> T, seeds: Option<VecDeque<Tensor>>) -> (T, ActiveSection) {
        self.lock().run = Some(ActiveSection {
            thread: thread::current().id(),
            is_first: seeds.is_none(),
            first_storage: Storage::next_id(),
            read: FxHashMap::default(),
            computed: FxHashSet::default(),
            seeds: seeds.unwrap_or_default(),
        });
        let result = work();
        (result, self.lock().run.take().expect("the tape is borrowed while its section runs"))
    }
}

impl Context {
    /// The seed that `upload` gives, or in a section that is running again, the tensor that it had
    /// the first time. A graph that is reseeded then changes both runs alike.
    pub(crate) fn repeatable_seed(
        &self,
        upload: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(log) = &self.tape else { return upload() };
        if let Some(run) = log.lock().run.as_mut().filter(|run| !run.is_first) {
            return run.seeds.pop_front().ok_or_else(second_run_differs);
        }
        let seed = upload()?;
        if let Some(run) = &mut log.lock().run {
            run.seeds.push_back(seed.clone());
        }
        Ok(seed)
    }
}

fn second_run_differs() -> Error {
    no_gradient("the closure of Tape::recomputed did not do the same again on its second run")
}
