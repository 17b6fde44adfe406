//! Runs a model's passes, and replays those that repeat.

use std::slice;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::cache::PagedCache;
use super::inputs::{Attends, Inputs, PassShape};
use super::request::Sequence;
use super::rotary::Table;
use super::summary::{DeviceSummary, HostSummary, LogitsQuery, Need};
use super::{Decoder, DecoderShape, SessionOptions, Step};
use crate::{Context, Graph, check};

/// Each keeps the memory of a step's activations.
const MAX_CACHED_PASSES: usize = 4;

#[derive(Debug)]
pub(super) struct Passes<Model> {
    pub(super) context: Context,
    model: Model,
    pub(super) cache: PagedCache,
    tables: Vec<Table>,
    replays: bool,
    /// Decoding passes that may be replayed, the most recently used last.
    cached: Vec<Pass>,
}

#[derive(Debug)]
struct Pass {
    inputs: Inputs,
    query: LogitsQuery,
    captured: Option<(Graph, DeviceSummary)>,
}

impl<Model: Decoder> Passes<Model> {
    pub(super) fn new(
        context: &Context,
        model: Model,
        shape: DecoderShape,
        options: &SessionOptions,
    ) -> Result<Self> {
        let cache = PagedCache::new(context, &shape, options)?;
        let tables = shape.rotaries.into_iter().map(|rotary| Table::new(context, rotary));
        Ok(Self {
            context: context.clone(),
            model,
            cache,
            tables: tables.collect::<Result<_>>()?,
            // An observer would be told nothing of a replay.
            replays: options.replays && !context.is_observed(),
            cached: Vec::new(),
        })
    }

    /// Gives `sequence` pages for all its tokens, or is false if the cache is full. If the cache
    /// has to grow, it tries for `spare` pages more.
    pub(super) fn reserve(
        &mut self,
        sequence: &mut Sequence,
        spare: impl FnOnce() -> usize,
    ) -> Result<bool> {
        self.cache.reserve(&mut sequence.pages, sequence.tokens.len(), || {
            // The graphs hold the cache's tensors.
            self.cached.clear();
            spare()
        })
    }

    /// Drops the cached passes, and returns whether any had a graph.
    pub(super) fn drop_graphs(&mut self) -> bool {
        std::mem::take(&mut self.cached).iter().any(|pass| pass.captured.is_some())
    }

    /// Computes what is missing of a prompt.
    pub(super) fn prefill(&mut self, sequence: &Sequence) -> Result<HostSummary> {
        let start = sequence.computed;
        let end = sequence.prompt_length;
        let shape = PassShape { sequences: 1, queries: end - start, width: self.width_for(end) };
        let attends = if start > 0 { Attends::ToCache } else { Attends::ToOwnTokens };
        let pass = self.new_pass(shape, sequence.sampler.need(), attends);
        let captures = false;
        let summary =
            pass.and_then(|mut it| self.run(&mut it, slice::from_ref(sequence), captures));
        summary.map_err(|error| self.abort_group(error))
    }

    /// Computes one more token of each sequence.
    pub(super) fn decode(&mut self, sequences: &[Sequence]) -> Result<HostSummary> {
        let longest = sequences.iter().map(|it| it.computed + 1).max().unwrap_or(1);
        let need = sequences.iter().map(|it| it.sampler.need()).max().unwrap_or(Need::Argmax);
        let shape =
            PassShape { sequences: sequences.len(), queries: 1, width: self.width_for(longest) };
        let fits = |pass: &Pass| pass.inputs.shape == shape && pass.query.need == need;
        let mut pass = match self.cached.iter().position(fits) {
            Some(place) => self.cached.remove(place),
            None => {
                self.cached.drain(..self.cached.len().saturating_sub(MAX_CACHED_PASSES - 1));
                self.new_pass(shape, need, Attends::ToCache)
                    .map_err(|error| self.abort_group(error))?
            }
        };
        // A graph holds more at once than its calls do.
        let captures = self.replays && !sequences.iter().any(|it| it.is_short_of_memory);
        let summary =
            self.run(&mut pass, sequences, captures).map_err(|error| self.abort_group(error))?;
        self.cached.push(pass);
        Ok(summary)
    }

    /// The other ranks are in the middle of the pass, so this one cannot try again with less.
    fn abort_group(&self, error: Error) -> Error {
        let Some(group) = &self.cache.group else { return error };
        group.abort(&error);
        match error.kind() {
            ErrorKind::OutOfMemory => Error::new(ErrorKind::GroupEnded, error),
            _ => error,
        }
    }

    /// Rounded so that shapes repeat, and by the tokens so that unused capacity costs nothing.
    fn width_for(&self, tokens: usize) -> usize {
        self.cache.pages_for(tokens).next_power_of_two()
    }

    fn new_pass(&mut self, shape: PassShape, need: Need, attends: Attends) -> Result<Pass> {
        let context = &self.context;
        let positions = shape.width * self.cache.page_size;
        self.tables.iter_mut().try_for_each(|table| table.cover(context, positions))?;
        Ok(Pass {
            inputs: Inputs::new(context, shape, attends)?,
            query: LogitsQuery::new(context, need, shape.sequences)?,
            captured: None,
        })
    }

    fn run(&self, pass: &mut Pass, sequences: &[Sequence], captures: bool) -> Result<HostSummary> {
        let Pass { inputs, query, captured } = pass;
        inputs.set(&self.context, sequences, self.cache.page_size)?;
        query.set(&self.context, sequences.iter().map(|it| it.sampler.sampling.temperature))?;
        let compute = |context: &Context| {
            let scoped = context.scope("positions");
            let positions = &inputs.positions.tensor;
            let angles = self.tables.iter().map(|table| table.angles(&scoped, positions));
            let step = Step { inputs, cache: &self.cache, angles: angles.collect::<Result<_>>()? };
            let logits = self.model.logits(context, &step)?;
            context.operation("Decoder::logits", || {
                let [_, vocabulary] = check::sizes("logits", &logits, "[sequences, vocabulary]")?;
                check::float("logits", logits.dtype())?;
                check::shape("logits", &logits, &[sequences.len(), vocabulary.max(1)])
            })?;
            query.summarize(&context.scope("choice"), logits)
        };
        match captured {
            Some((graph, device_summary)) => {
                graph.replay().and_then(|()| device_summary.download())
            }
            None if captures => captured.insert(self.context.capture(compute)?).1.download(),
            None => compute(&self.context)?.download(),
        }
    }
}
