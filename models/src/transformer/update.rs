//! What an adapter adds to one weight, whether it is applied or being trained.

use std::collections::BTreeMap;
use std::ops::Range;

use tensorhal::{Context, DType, Seed, Tensor};

use crate::Result;
use crate::config::Part;

pub(crate) type Updates = BTreeMap<Part, Update>;

/// A weight changes by `up · down`. Both are `f32`, as in PEFT, whatever the model's type.
///
/// The adapters of a fused projection's queries, keys and values make one update of their ranks
/// together, in which each has zeros outside its own rows.
#[derive(Debug)]
pub(crate) struct Update {
    /// `[rows, rank]`
    pub(crate) up: Tensor,
    /// `[rank, columns]`
    pub(crate) down: Tensor,
    /// `[rank]`. In training, they scale the product with `down`, before `up`. An applied adapter
    /// has them multiplied into `up` instead.
    pub(crate) scales: Option<Tensor>,
    pub(crate) dropout: Option<Dropout>,
}

/// Dropout on a product's input, with a mask for each module as in PEFT.
#[derive(Debug)]
pub(crate) struct Dropout {
    pub(crate) probability: f64,
    /// Each module's rows of `down`, and its seed.
    pub(crate) masks: Vec<(Range<usize>, Seed)>,
}

impl Update {
    pub(super) fn new(up: Tensor, down: Tensor) -> Self {
        Self { up, down, scales: None, dropout: None }
    }

    /// What it adds to the product of `x` and the weight.
    pub(super) fn of_product(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        Ok(context.linear(&self.project_down(context, x)?, &self.up).run()?)
    }

    /// `x · downᵀ`, with any dropout and scales: `[tokens, rank]`.
    pub(super) fn project_down(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        let x = context.cast(x, DType::F32)?;
        let Some(Dropout { probability, masks }) = &self.dropout else {
            return self.scaled(context, context.linear(&x, &self.down).run()?);
        };
        let each = masks.iter().map(|(rows, seed)| {
            let dropped = context.dropout(&x, *probability, *seed)?;
            context.linear(&dropped, &self.down.slice(0, rows.clone())?).run()
        });
        let each = each.collect::<Result<Vec<_>, _>>()?;
        self.scaled(context, context.concatenate(&Vec::from_iter(&each), 1)?)
    }

    /// What it adds to some of the weight's rows.
    pub(super) fn of_rows(&self, context: &Context, rows: &Tensor) -> Result<Tensor> {
        let narrow = self.scaled(context, context.gather(&self.up, 0, rows)?)?;
        Ok(context.matmul(&narrow, &self.down)?)
    }

    fn scaled(&self, context: &Context, narrow: Tensor) -> Result<Tensor> {
        let Some(scales) = &self.scales else { return Ok(narrow) };
        Ok(context.mul(&narrow, scales)?)
    }

    /// Concatenates two updates along the rank. Neither may have scales or dropout.
    pub(super) fn joined(self, context: &Context, other: &Self) -> Result<Self> {
        let up = context.concatenate(&[&self.up, &other.up], 1)?;
        Ok(Self::new(up, context.concatenate(&[&self.down, &other.down], 0)?))
    }
}
