//! What the device tells the host of a step's logits, in one small download.

use tensorhal_hal::{DType, Fusion, Result};

use super::inputs::Input;
use crate::{Context, Tensor};

/// The tokens on a short list.
pub(super) const LIST_LENGTH: usize = 256;
/// Tokens travel as `f32`, beside their logits.
const MAX_VOCABULARY: usize = 1 << f32::MANTISSA_DIGITS;

/// How much a sequence has to know of its logits. Each serves those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Likeliest,
    List,
    /// With the sum of all the weights, at the sequence's temperature.
    ListAndTotal,
    Whole,
}

#[derive(Debug)]
pub(super) struct Question {
    pub(super) need: Need,
    /// The reciprocal of each row's temperature, `[rows, 1]`.
    scales: Option<Input<f32>>,
}

#[derive(Debug)]
pub(super) struct Report {
    logits: Tensor,
    /// Every row's best logits, then their tokens, then any totals. Or else all the logits.
    values: Tensor,
    /// The length of each row's list, if there are lists.
    listed: Option<usize>,
}

pub(super) struct Received {
    logits: Tensor,
    values: Vec<f32>,
    listed: Option<usize>,
}

/// The best of a row, best first. NaN counts as the best.
#[derive(Clone, Copy)]
pub(super) struct ShortList<'a> {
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

impl Question {
    pub(super) fn new(context: &Context, need: Need, rows: usize) -> Result<Self> {
        let scales = (need == Need::ListAndTotal).then(|| Input::new(context, &[rows, 1]));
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

    pub(super) fn answer(&self, context: &Context, logits: Tensor) -> Result<Report> {
        let vocabulary = logits.shape()[1];
        // A sort made of primitives would cost more than the download that it saves.
        let sorts = [context.fusions(), context.info().fusions].map(|it| it.contains(Fusion::Sort));
        let lists = sorts == [true; 2] && vocabulary > 2 * LIST_LENGTH;
        let (listed, (best, tokens)) = match self.need {
            Need::Likeliest if vocabulary <= MAX_VOCABULARY => {
                let tokens = context.argmax(&logits, 1)?.reshape(&[logits.shape()[0], 1])?;
                (1, (context.gather_elements(&logits, 1, &tokens)?, tokens))
            }
            Need::List | Need::ListAndTotal if lists && vocabulary <= MAX_VOCABULARY => {
                (LIST_LENGTH, context.top_k(&logits, 1, LIST_LENGTH)?)
            }
            _ => {
                let values = context.contiguous(&context.cast(&logits, DType::F32)?)?;
                return Ok(Report { logits, values, listed: None });
            }
        };
        let totals = self.scales.as_ref().map(|scales| {
            let peaks = context.cast(&best.slice(1, ..1)?, DType::F32)?;
            let mut x = context.sub(&context.cast(&logits, DType::F32)?, &peaks)?;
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
        Ok(Report { logits, values, listed: Some(listed) })
    }
}

impl Report {
    /// Waits for the device.
    pub(super) fn receive(&self) -> Result<Received> {
        let Self { logits, values, listed } = self;
        Ok(Received { logits: logits.clone(), values: values.to_vec()?, listed: *listed })
    }
}

impl Received {
    pub(super) fn short_list(&self, row: usize) -> Option<ShortList<'_>> {
        let length = self.listed?;
        let rows = self.logits.shape()[0];
        Some(ShortList {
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
