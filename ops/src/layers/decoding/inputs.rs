//! The input tensors of a pass: its tokens, their positions and their places in the cache.

use tensorhal_hal::Result;

use super::request::Sequence;
use crate::{Context, Element, Tensor};

/// A tensor that keeps its address, with the values that it holds.
#[derive(Debug)]
pub(super) struct Input<T> {
    pub(super) tensor: Tensor,
    values: Vec<T>,
}

impl<T: Element + PartialEq> Input<T> {
    pub(super) fn new(context: &Context, shape: &[usize]) -> Result<Self> {
        Ok(Self { tensor: context.output(T::DTYPE, shape)?, values: Vec::new() })
    }

    pub(super) fn set(&mut self, context: &Context, values: impl Iterator<Item = T>) -> Result<()> {
        let values: Vec<_> = values.collect();
        if values != self.values {
            self.values.clear();
            context.write(&self.tensor, &values)?;
            self.values = values;
        }
        Ok(())
    }
}

/// The sizes of a pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PassShape {
    pub(super) sequences: usize,
    /// The new tokens of each.
    pub(super) queries: usize,
    /// The columns of the page table.
    pub(super) width: usize,
}

/// Which keys the tokens of a pass attend to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attends {
    /// The pass starts a prompt.
    ToOwnTokens,
    ToCache,
}

#[derive(Debug)]
pub(super) struct Inputs {
    pub(super) shape: PassShape,
    pub(super) tokens: Input<i32>,
    pub(super) positions: Input<i32>,
    pub(super) slots: Input<i32>,
    /// The page table and the lengths. The start of a prompt needs neither.
    pub(super) page_inputs: Option<[Input<i32>; 2]>,
}

impl Inputs {
    pub(super) fn new(context: &Context, shape: PassShape, attends: Attends) -> Result<Self> {
        let PassShape { sequences, queries, width } = shape;
        let by_token = || Input::new(context, &[sequences * queries]);
        let page_inputs = || -> Result<_> {
            Ok([Input::new(context, &[sequences, width])?, Input::new(context, &[sequences])?])
        };
        Ok(Self {
            shape,
            tokens: by_token()?,
            positions: by_token()?,
            slots: by_token()?,
            page_inputs: (attends == Attends::ToCache).then(page_inputs).transpose()?,
        })
    }

    pub(super) fn set(
        &mut self,
        context: &Context,
        sequences: &[Sequence],
        page_size: usize,
    ) -> Result<()> {
        let PassShape { queries, width, .. } = self.shape;
        let places = || {
            sequences.iter().flat_map(|it| (it.computed..).take(queries).map(move |at| (it, at)))
        };
        self.tokens.set(context, places().map(|(it, at)| it.tokens[at] as i32))?;
        self.positions.set(context, places().map(|(_, at)| at as i32))?;
        let slots = places().map(|(it, at)| it.pages[at / page_size] * page_size + at % page_size);
        self.slots.set(context, slots.map(|slot| slot as i32))?;
        let Some([table, lengths]) = &mut self.page_inputs else { return Ok(()) };
        let padded = sequences.iter().flat_map(|it| {
            (0..width).map(|column| it.pages.get(column).map_or(0, |&page| page as i32))
        });
        table.set(context, padded)?;
        lengths.set(context, sequences.iter().map(|it| (it.computed + queries) as i32))
    }
}
