//! An adapter's factors as views of one tensor.
//!
//! So the tape has one leaf, there is one gradient and one pair of moments, and the optimiser's
//! launches do not grow with the number of factors. The A factors of a fused projection are
//! adjacent, and so form one matrix.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::ops::Range;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::RngCore;
use tensorhal::hal::ALIGNMENT;
use tensorhal::{Context, DType, Seed, Tensor};

use super::order::{Purpose, random};
use crate::adapter::{AdapterSpec, PlacedModule};
use crate::config::{Kind, Part};
use crate::error::require;
use crate::transformer::{Dropout, Update, Updates};
use crate::{Adapter, Config, Result};

const ALIGNED_ELEMENTS: usize = ALIGNMENT / size_of::<f32>();

#[derive(Debug)]
pub(super) struct Factors {
    groups: Vec<WeightFactors>,
    dropout: f64,
    padding_row: Option<usize>,
    /// The length of the flat tensor. Its alignment gaps hold zeros, and get no gradient.
    pub(super) elements: usize,
}

#[derive(Debug)]
pub(super) struct Factor {
    pub(super) name: String,
    pub(super) shape: [usize; 2],
    pub(super) span: Range<usize>,
}

/// The modules that change one of the model's weights.
#[derive(Debug)]
struct WeightFactors {
    part: Part,
    height: usize,
    members: Vec<ModuleFactors>,
    /// A scale for each row of the stacked A factors.
    scales: Tensor,
}

#[derive(Debug)]
struct ModuleFactors {
    a: Factor,
    b: Factor,
    /// Its rows of the weight.
    rows: Range<usize>,
    /// Its rows of the stacked A factors.
    ranks: Range<usize>,
}

impl Factors {
    pub(super) fn new(
        context: &Context,
        spec: &AdapterSpec,
        config: &Config,
        padding_row: Option<usize>,
    ) -> Result<Self> {
        let mut end = 0usize;
        let mut place = |(name, shape): &(String, [usize; 2]), alignment: usize| {
            let start = end.next_multiple_of(alignment);
            end = start + shape[0] * shape[1];
            Factor { name: name.clone(), shape: *shape, span: start..end }
        };
        let mut groups = Vec::new();
        for modules in spec.placed(config)?.chunk_by(|one, next| one.part == next.part) {
            let all_a = modules.iter().enumerate().map(|(index, module)| {
                place(&module.factors[0], if index == 0 { ALIGNED_ELEMENTS } else { 1 })
            });
            let all_a: Vec<_> = all_a.collect();
            let mut members = Vec::new();
            let mut scales = Vec::new();
            for (PlacedModule { rows, factors, scale, .. }, a) in modules.iter().zip(all_a) {
                let ranks = scales.len()..scales.len() + a.shape[0];
                scales.resize(ranks.end, *scale as f32);
                members.push(ModuleFactors {
                    a,
                    b: place(&factors[1], ALIGNED_ELEMENTS),
                    rows: rows.clone(),
                    ranks,
                });
            }
            let part = modules[0].part;
            let height =
                config.shape_of((part, Kind::Weight)).map_or(config.vocab_size, |it| it[0]);
            groups.push(WeightFactors {
                part,
                height,
                members,
                scales: context.tensor(&[scales.len()], &scales)?,
            });
        }
        Ok(Self { groups, dropout: spec.dropout, padding_row, elements: end })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Factor> {
        self.groups.iter().flat_map(|group| &group.members).flat_map(|it| [&it.a, &it.b])
    }

    /// As in PEFT: a linear layer's A is uniform within `1/√inputs` of 0, an embedding's B is
    /// standard normal, and the other factor is 0.
    pub(super) fn initial_values(&self, seed: u64) -> Result<Vec<f32>> {
        let mut random = random(seed, Purpose::Initialisation, 0);
        let mut unit = || (f64::from(random.next_u32()) + 0.5) / 2f64.powi(32);
        let mut values = Vec::new();
        require!(
            values.try_reserve_exact(self.elements).is_ok(),
            "there is no memory for an adapter of {} values; lower its rank",
            self.elements
        );
        values.resize(self.elements, 0.0);
        for WeightFactors { part, members, .. } in &self.groups {
            for ModuleFactors { a, b, .. } in members {
                if part.is_embedding() {
                    let normal = || ((-2.0 * unit().ln()).sqrt() * (TAU * unit()).cos()) as f32;
                    values[b.span.clone()].fill_with(normal);
                } else {
                    let bound = (a.shape[1] as f64).sqrt().recip();
                    values[a.span.clone()].fill_with(|| ((2.0 * unit() - 1.0) * bound) as f32);
                }
            }
        }
        Ok(values)
    }

    /// The values of `adapter`'s factors, laid out as the flat tensor. `self` must have been made
    /// from its spec, and it must fit the model.
    pub(super) fn values_of(&self, adapter: &Adapter) -> Result<Vec<f32>> {
        let stored: BTreeMap<_, _> = adapter.factors().cloned().collect();
        let mut values = Vec::with_capacity(self.elements);
        let mut factors: Vec<_> = self.all().collect();
        factors.sort_by_key(|factor| factor.span.start);
        for Factor { name, span, .. } in factors {
            values.resize(span.start, 0.0);
            stored[name].for_each_value(|value| values.push(value as f32))?;
            let is_finite = values[span.clone()].iter().all(|value| value.is_finite());
            require!(is_finite, "{}: {name} holds NaN or infinity", stored[name].path().display());
        }
        Ok(values)
    }

    /// As in PEFT, the padding token's column of the word embeddings' A is not trained.
    pub(super) fn freeze_padding(&self, context: &Context, gradient: &Tensor) -> Result<()> {
        let words = self.groups.iter().find(|group| group.part == Part::WordEmbeddings);
        let Some((words, row)) = words.zip(self.padding_row) else { return Ok(()) };
        let [by_token, _] = words.up_and_down(context, gradient)?;
        Ok(context.fill(&by_token.slice(0, row..=row)?, 0.0)?)
    }

    /// The low-rank updates that `weights` add to the model in one pass. `random` seeds the dropout
    /// masks.
    pub(super) fn updates(
        &self,
        context: &Context,
        weights: &Tensor,
        random: &mut ChaCha8Rng,
    ) -> Result<Updates> {
        let each = self.groups.iter().map(|group| {
            let context = context.scope(format_args!("{:#}", group.part));
            let [up, down] = group.up_and_down(&context, weights)?;
            let dropout = (self.dropout > 0.0 && !group.part.is_embedding()).then(|| {
                let masks =
                    group.members.iter().map(|it| (it.ranks.clone(), Seed::new(random.next_u64())));
                Dropout { probability: self.dropout, masks: masks.collect() }
            });
            Ok((group.part, Update { up, down, scales: Some(group.scales.clone()), dropout }))
        });
        each.collect()
    }
}

impl WeightFactors {
    fn up_and_down(&self, context: &Context, weights: &Tensor) -> Result<[Tensor; 2]> {
        let view =
            |Factor { span, shape, .. }: &Factor| weights.slice(0, span.clone())?.reshape(shape);
        let first = &self.members[0];
        let rank = self.scales.shape()[0];
        if self.part.is_embedding() {
            return Ok([view(&first.a)?.transpose(0, 1)?, view(&first.b)?.transpose(0, 1)?]);
        }
        let start = first.a.span.start;
        let inputs = first.a.shape[1];
        let down = weights.slice(0, start..start + rank * inputs)?.reshape(&[rank, inputs])?;
        if first.rows.len() == self.height {
            return Ok([view(&first.b)?, down]);
        }
        // The zeros are not on the tape, so they are not trained.
        let up = context.zeros(&[self.height, rank], DType::F32)?;
        for ModuleFactors { b, rows, ranks, .. } in &self.members {
            context.assign(&up.slice(0, rows.clone())?.slice(1, ranks.clone())?, &view(b)?)?;
        }
        Ok([up, down])
    }
}
