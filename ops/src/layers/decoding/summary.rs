//! What the device tells the host of a step's logits, in one small download.

use tensorhal_hal::{DType, Fusion, Result};

use super::inputs::Input;
use crate::{Context, Tensor};

/// How many of a row's best tokens are downloaded as candidates.
pub(super) const CANDIDATE_COUNT: usize = 256;
/// Tokens travel as `f32`, beside their logits.
const MAX_VOCABULARY: usize = 1 << f32::MANTISSA_DIGITS;

/// How much a sequence has to know of its logits. Each variant also satisfies the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Argmax,
    Candidates,
    /// With the sum of all the weights, at the sequence's temperature.
    CandidatesAndTotal,
    Whole,
}

#[derive(Debug)]
pub(super) struct LogitsQuery {
    pub(super) need: Need,
    /// The reciprocal of each row's temperature, `[rows, 1]`.
    scales: Option<Input<f32>>,
}

#[derive(Debug)]
pub(super) struct DeviceSummary {
    logits: Tensor,
    /// Every row's best logits, then their tokens, then any totals. Or else all the logits.
    values: Tensor,
    /// The length of each row's list, if there are lists.
    listed: Option<usize>,
}

pub(super) struct HostSummary {
    logits: Tensor,
    values: Vec<f32>,
    listed: Option<usize>,
}

/// The best of a row, best first. NaN counts as the best.
#[derive(Clone, Copy)]
pub(super) struct Candidates<'a> {
    pub(super) logits: &'a [f32],
    pub(super) tokens: &'a [f32],
    /// `Σ exp((logit - best) / temperature)` over the whole row.
    pub(super) total: Option<f32>,
    pub(super) vocabulary: usize,
}

/// Whether `f32` holds the scaled logits well enough for a total.
pub(super) fn has_total_at(temperature: f64) -> bool {
    (1e-6..1e6).contains(&temperature)
}

impl LogitsQuery {
    pub(super) fn new(context: &Context, need: Need, rows: usize) -> Result<Self> {
        let scales = (need == Need::CandidatesAndTotal).then(|| Input::new(context, &[rows, 1]));
        Ok(Self { need, scales: scales.transpose()? })
    }

    pub(super) fn set(
        &mut self,
        context: &Context,
        temperatures: impl Iterator<Item = f64>,
    ) -> Result<()> {
        let scales = temperatures.map(|it| if has_total_at(it) { it.recip() as f32 } else { 1.0 });
        self.scales.as_mut().map_or(Ok(()), |input| input.set(context, scales))
    }

    pub(super) fn summarize(&self, context: &Context, logits: Tensor) -> Result<DeviceSummary> {
        let vocabulary = logits.shape()[1];
        // A sort made of primitives would cost more than the download that it saves.
        let sorts = [context.fusions(), context.info().fusions].map(|it| it.contains(Fusion::Sort));
        let lists = sorts == [true; 2] && vocabulary > 2 * CANDIDATE_COUNT;
        let (listed, (best, tokens)) = match self.need {
            Need::Argmax if vocabulary <= MAX_VOCABULARY => {
                let tokens = context.argmax(&logits, 1)?.reshape(&[logits.shape()[0], 1])?;
                (1, (context.gather_elements(&logits, 1, &tokens)?, tokens))
            }
            Need::Candidates | Need::CandidatesAndTotal
                if lists && vocabulary <= MAX_VOCABULARY =>
            {
                (CANDIDATE_COUNT, context.top_k(&logits, 1, CANDIDATE_COUNT)?)
            }
            _ => {
                let values = context.contiguous(&context.cast(&logits, DType::F32)?)?;
                return Ok(DeviceSummary { logits, values, listed: None });
            }
        };
        let totals = self.scales.as_ref().map(|scales| {
            let max_logits = context.cast(&best.slice(1, ..1)?, DType::F32)?;
            let mut x = context.sub(&context.cast(&logits, DType::F32)?, &max_logits)?;
            x = context.mul(&x, &scales.tensor)?;
            context.sum(&context.exp(&x)?, 1)
        });
        let parts = Vec::from_iter([best, tokens].into_iter().chain(totals.transpose()?));
        let values = context.output(DType::F32, &[parts.iter().map(Tensor::elements).sum()])?;
        let mut start = 0;
        for part in parts {
            let place = values.slice(0, start..start + part.elements())?;
            context.assign(&place.reshape(part.shape())?, &part)?;
            start += part.elements();
        }
        Ok(DeviceSummary { logits, values, listed: Some(listed) })
    }
}

impl DeviceSummary {
    /// Waits for the device.
    pub(super) fn download(&self) -> Result<HostSummary> {
        let Self { logits, values, listed } = self;
        Ok(HostSummary { logits: logits.clone(), values: values.to_vec()?, listed: *listed })
    }
}

impl HostSummary {
    pub(super) fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        let length = self.listed?;
        let rows = self.logits.shape()[0];
        Some(Candidates {
            logits: &self.values[row * length..][..length],
            tokens: &self.values[(rows + row) * length..][..length],
            total: self.values.get(2 * rows * length + row).copied(),
            vocabulary: self.logits.shape()[1],
        })
    }

    /// It is a second download if there were lists, so it must come before the next pass.
    pub(super) fn whole(&self, row: usize) -> Result<Vec<f32>> {
        let vocabulary = self.logits.shape()[1];
        match self.listed {
            Some(_) => self.logits.slice(0, row..=row)?.to_f32_vec(),
            None => Ok(self.values[row * vocabulary..][..vocabulary].to_vec()),
        }
    }
}
