//! Sorting from primitives, by Batcher's bitonic network: each of its `log² n` steps compares
//! fixed pairs, so it is a few operations on views.

use tensorhal_hal::{DType, Format, Result};

use super::Order;
use crate::operations::cumulative_sum::powers_of_two_below;
use crate::{Context, Tensor};

/// `[length, lines]` of what is sorted, always ascending. Lines are innermost so that even
/// neighbours along the axis are long stretches of memory.
struct Entries {
    keys: Tensor,
    /// They settle equal keys. Each is its element's index, plus perhaps the length of the axis.
    tiebreaks: Tensor,
}

impl Context {
    /// Writes the indices of the first elements of each line, as many as `indices` has room for.
    pub(super) fn sort_by_network(
        &self,
        x: &Tensor,
        axis: isize,
        order: Order,
        indices: &Tensor,
    ) -> Result<()> {
        let x = self.to_format(x, Format::Nd)?.transpose(0, axis)?;
        let indices = indices.transpose(0, axis)?;
        let length = x.shape()[0];
        let kept = indices.shape()[0];
        let x = self.contiguous(&x)?.reshape(&[length, x.elements() / length])?;
        let mut entries = self.entries(&x, order)?;

        // Sorted runs alternate in direction, so that each pair of them can be merged.
        let mut run = 1;
        while run < entries.keys.shape()[0] {
            if run < kept {
                run *= 2;
            } else {
                entries = self.keep_smaller_halves(&entries, run)?;
            }
            for distance in powers_of_two_below(run).rev() {
                entries = self.exchange(&entries, run, distance)?;
            }
        }

        let tiebreaks = entries.tiebreaks.slice(0, ..kept)?;
        let number = |value: usize| self.full(&[], DType::I64, value as f64);
        let lowered = self.sub(&tiebreaks, &number(length)?)?;
        let found = self.select(&self.less(&lowered, &number(0)?)?, &tiebreaks, &lowered)?;
        // This changes no index. It lets the runtime know their bounds without reading them.
        let bounded = self.minimum(&self.maximum(&found, &number(0)?)?, &number(length - 1)?)?;
        self.assign(&indices, &bounded.reshape(indices.shape())?)
    }

    /// The entries for `x [length, lines]`, padded to a power of two with ones that sort last.
    fn entries(&self, x: &Tensor, order: Order) -> Result<Entries> {
        let length = x.shape()[0];
        let lines = x.shape()[1];
        let mut tiebreaks = self.arange(0..length as i64)?.unsqueeze(1)?;
        let (keys, largest) = if x.dtype().is_float() {
            // NaN becomes infinity, and the tiebreak puts it on the right side of a true one.
            let x = self.widen(x)?;
            let is_number = self.equal(&x, &x)?;
            let infinity = self.constant(f64::INFINITY)?;
            let keys = self.select(&is_number, &x, &infinity)?;
            let late = self.add_scalar(&tiebreaks, length as f64)?;
            let (keys, [of_number, of_nan]) = match order {
                Order::Ascending => (keys, [&tiebreaks, &late]),
                Order::Descending => (self.neg(&keys)?, [&late, &tiebreaks]),
            };
            tiebreaks = self.select(&is_number, of_number, of_nan)?;
            (keys, infinity)
        } else {
            // Unlike negation, `-1 - x` reverses the order of all integers, without overflow.
            let minus_one = self.full(&[], x.dtype(), -1.0)?;
            let smallest = self.full(&[], x.dtype(), -(2f64.powi(x.dtype().bits() as i32 - 1)))?;
            let keys = if order == Order::Ascending { x.clone() } else { self.sub(&minus_one, x)? };
            (keys, self.sub(&minus_one, &smallest)?)
        };
        let padded = |values: &Tensor, filler: &Tensor| {
            let filler = filler.broadcast_to(&[length.next_power_of_two() - length, lines])?;
            self.concatenate(&[&values.broadcast_to(x.shape())?, &filler], 0)
        };
        let last = self.full(&[], DType::I64, 2.0 * length as f64)?;
        Ok(Entries { keys: padded(&keys, &largest)?, tiebreaks: padded(&tiebreaks, &last)? })
    }

    /// Orders each pair that is `distance` apart: upwards in the even runs, and downwards in the
    /// odd.
    fn exchange(&self, entries: &Entries, run: usize, distance: usize) -> Result<Entries> {
        let (low, high) = entries.pairs(run, distance)?;
        let directions = low.keys.shape()[1];
        let is_downward = self.cast(&self.arange(0..directions as i64)?, DType::Bool)?;
        let stays =
            self.equal(&self.is_above(&low, &high)?, &is_downward.reshape(&[directions, 1, 1])?)?;
        let exchanged = entries.map(|part| self.output_like(part))?;
        let (new_low, new_high) = exchanged.pairs(run, distance)?;
        for (new, [own, other]) in [(new_low, [&low, &high]), (new_high, [&high, &low])] {
            self.select_into(&new.keys, &stays, [&own.keys, &other.keys])?;
            self.select_into(&new.tiebreaks, &stays, [&own.tiebreaks, &other.tiebreaks])?;
        }
        Ok(exchanged)
    }

    /// Of each two sorted runs, the smaller half. It rises and then falls, ready to be sorted.
    fn keep_smaller_halves(&self, entries: &Entries, run: usize) -> Result<Entries> {
        let (low, high) = entries.pairs(2 * run, run)?;
        let is_above = self.is_above(&low, &high)?;
        let shape = [entries.keys.shape()[0] / 2, entries.keys.shape()[1]];
        let smaller = |low, high| self.select(&is_above, high, low)?.reshape(&shape);
        Ok(Entries {
            keys: smaller(&low.keys, &high.keys)?,
            tiebreaks: smaller(&low.tiebreaks, &high.tiebreaks)?,
        })
    }

    fn is_above(&self, a: &Entries, b: &Entries) -> Result<Tensor> {
        let by_tiebreak = self.less(&b.tiebreaks, &a.tiebreaks)?;
        self.select(&self.equal(&a.keys, &b.keys)?, &by_tiebreak, &self.less(&b.keys, &a.keys)?)
    }
}

impl Entries {
    fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { keys: change(&self.keys)?, tiebreaks: change(&self.tiebreaks)? })
    }

    /// Views of the first and of the second of each pair. Their axis 1 tells even runs from odd.
    fn pairs(&self, run: usize, distance: usize) -> Result<(Self, Self)> {
        let runs = self.keys.shape()[0] / run;
        let lines = self.keys.shape()[1];
        let shape = [runs.div_ceil(2), runs.min(2), run / distance / 2, 2, distance * lines];
        let side = |side| self.map(|part| part.reshape(&shape)?.slice(3, side..=side)?.squeeze(3));
        Ok((side(0)?, side(1)?))
    }
}
