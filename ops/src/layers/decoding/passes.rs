//! Runs a model's passes, and replays those that repeat.

use std::slice;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::cache::PagedCache;
use super::inputs::{Extent, Inputs};
use super::report::{Need, Question, Received, Report};
use super::request::Sequence;
use super::rotary::Table;
use super::{Decoder, DecoderShape, SessionOptions, Step};
use crate::{Context, Graph, check};

/// Each keeps the memory of a step's activations.
const KEPT_STEPS: usize = 4;

#[derive(Debug)]
pub(super) struct Passes<Model> {
    context: Context,
    model: Model,
    pub(super) cache: PagedCache,
    tables: Vec<Table>,
    replays: bool,
    /// The latest last.
    kept: Vec<Pass>,
}

#[derive(Debug)]
struct Pass {
    inputs: Inputs,
    question: Question,
    captured: Option<(Graph, Report)>,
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
            kept: Vec::new(),
        })
    }

    /// Gives `sequence` pages for all its tokens, or is false if the cache is full. If the cache has
    /// to grow, it tries for `spare` pages more.
    pub(super) fn reserve(
        &mut self,
        sequence: &mut Sequence,
        spare: impl FnOnce() -> usize,
    ) -> Result<bool> {
        self.cache.reserve(&mut sequence.pages, sequence.tokens.len(), || {
            // The graphs hold the cache's tensors.
            self.kept.clear();
            spare()
        })
    }

    /// Whether there were any.
    pub(super) fn drop_graphs(&mut self) -> bool {
        std::mem::take(&mut self.kept).iter().any(|pass| pass.captured.is_some())
    }

    /// Computes what is missing of a prompt.
    pub(super) fn prefill(&mut self, sequence: &Sequence) -> Result<Received> {
        let start = sequence.computed;
        let end = sequence.prompt_length;
        let extent = Extent { sequences: 1, queries: end - start, width: self.width_for(end) };
        let pass = self.new_pass(extent, sequence.sampler.need(), start > 0);
        let received = pass.and_then(|mut it| self.run(&mut it, slice::from_ref(sequence), false));
        received.map_err(|error| self.ending_any_group(error))
    }

    /// Computes one more token of each sequence.
    pub(super) fn decode(&mut self, sequences: &[Sequence]) -> Result<Received> {
        let longest = sequences.iter().map(|it| it.computed + 1).max().unwrap_or(1);
        let need = sequences.iter().map(|it| it.sampler.need()).max().unwrap_or(Need::Likeliest);
        let extent =
            Extent { sequences: sequences.len(), queries: 1, width: self.width_for(longest) };
        let fits = |pass: &Pass| pass.inputs.extent == extent && pass.question.need == need;
        let mut pass = match self.kept.iter().position(fits) {
            Some(place) => self.kept.remove(place),
            None => {
                self.kept.drain(..self.kept.len().saturating_sub(KEPT_STEPS - 1));
                self.new_pass(extent, need, true).map_err(|error| self.ending_any_group(error))?
            }
        };
        // A graph holds more at once than its calls do.
        let captures = self.replays && !sequences.iter().any(|it| it.is_short_of_memory);
        let received = self
            .run(&mut pass, sequences, captures)
            .map_err(|error| self.ending_any_group(error))?;
        self.kept.push(pass);
        Ok(received)
    }

    /// The other ranks are in the middle of the pass, so this one cannot try again with less.
    fn ending_any_group(&self, error: Error) -> Error {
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

    fn new_pass(&mut self, extent: Extent, need: Need, has_earlier: bool) -> Result<Pass> {
        let context = &self.context;
        let positions = extent.width * self.cache.page_size;
        self.tables.iter_mut().try_for_each(|table| table.cover(context, positions))?;
        Ok(Pass {
            inputs: Inputs::new(context, extent, has_earlier)?,
            question: Question::new(context, need, extent.sequences)?,
            captured: None,
        })
    }

    fn run(&self, pass: &mut Pass, sequences: &[Sequence], captures: bool) -> Result<Received> {
        let Pass { inputs, question, captured } = pass;
        inputs.set(&self.context, sequences, self.cache.page_size)?;
        question.set(&self.context, sequences.iter().map(|it| it.sampler.sampling.temperature))?;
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
            question.answer(&context.scope("choice"), logits)
        };
        match captured {
            Some((graph, report)) => graph.replay().and_then(|()| report.receive()),
            None if captures => captured.insert(self.context.capture(compute)?).1.receive(),
            None => compute(&self.context)?.receive(),
        }
    }
}
