//! Products with a weight, and rows looked up in one, with any adapter's update.

use std::ops::Range;

use tensorhal::{Activation, Context, DType, Tensor};

use super::pass::Pass;
use crate::Result;
use crate::config::Part;
use crate::spans::overlaps;

/// A product's columns, in one tensor for each group of the weight's rows. Splitting them at the
/// same boundaries copies nothing.
pub(super) struct Projected(Vec<Tensor>);

impl Projected {
    fn pieces(&self, columns: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        overlaps(self.0.iter().map(|group| group.shape()[1]), columns)
    }

    pub(super) fn is_in_one_group(&self, columns: Range<usize>) -> bool {
        self.pieces(columns).count() == 1
    }

    pub(super) fn columns(&self, context: &Context, columns: Range<usize>) -> Result<Tensor> {
        let pieces = self.pieces(columns).map(|(group, own)| self.0[group].slice(1, own));
        Self(pieces.collect::<Result<_, _>>()?).whole(context)
    }

    fn whole(mut self, context: &Context) -> Result<Tensor> {
        match self.0.len() {
            1 => Ok(self.0.remove(0)),
            _ => Ok(context.concatenate(&Vec::from_iter(&self.0), 1)?),
        }
    }
}

impl Pass<'_> {
    pub(super) fn look_up(&self, part: Part, rows: &Tensor) -> Result<Tensor> {
        let context = &self.scoped(part);
        let found = context.gather(&self.model.weight(part)?[0], 0, rows)?;
        match self.updates.get(&part) {
            Some(update) => {
                updated(context, &found, &update.of_rows(context, rows)?, Activation::None)
            }
            None => Ok(found),
        }
    }

    pub(super) fn linear(&self, part: Part, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.project(part, x, activation)?.whole(&self.scoped(part))
    }

    /// A row-parallel product: each rank has some of the inputs, and the results are summed.
    pub(super) fn summed_linear(&self, part: Part, x: &Tensor) -> Result<Tensor> {
        let Some(rank) = &self.model.rank else { return self.linear(part, x, Activation::None) };
        let context = self.scoped(part);
        let term =
            self.linear(part, &rank.pad_to_weight_width(&context, part, x)?, Activation::None)?;
        Ok(context.all_reduce(&rank.group, &term)?)
    }

    pub(super) fn project(
        &self,
        part: Part,
        x: &Tensor,
        activation: Activation,
    ) -> Result<Projected> {
        let context = &self.scoped(part);
        let groups = self.model.weight(part)?;
        let bias = self.bias(part)?;
        let update = self.updates.get(&part);
        let change = update.map(|update| update.of_product(context, x)).transpose()?;
        let mut end = 0;
        let products = groups.iter().map(|weight| {
            let columns = end..end + weight.shape()[0];
            end = columns.end;
            let bias = bias.map(|bias| bias.slice(0, columns.clone())).transpose()?;
            let linear = context.linear(x, weight).bias(bias.as_ref());
            match &change {
                Some(all) => updated(context, &linear.run()?, &all.slice(1, columns)?, activation),
                None => Ok(linear.activation(activation).run()?),
            }
        });
        products.collect::<Result<_>>().map(Projected)
    }
}

/// `activation(base + change)`, for an adapter's `change` in `f32`.
fn updated(
    context: &Context,
    base: &Tensor,
    change: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let mut sum = context.add(&context.cast(base, DType::F32)?, change)?;
    if activation != Activation::None {
        sum = context.activation(&sum, activation)?;
    }
    Ok(context.cast(&sum, base.dtype())?)
}
