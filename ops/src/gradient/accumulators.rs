//! The gradient of each storage, as accumulated so far in a backward pass.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorhal_hal::{DType, Result};

use super::place::Place;
use crate::{Context, Tensor};

#[derive(Default)]
pub(super) struct Accumulators(FxHashMap<u64, Accumulator>);

enum Accumulator {
    /// The gradient of one view, with zeros elsewhere. Most storage is only ever seen through one,
    /// and its gradient is then never copied. The tensor may be shared, so it is never written.
    OfView(Place, Tensor),
    /// The same as a contiguous tensor of its own, which is added to in place.
    OwnOfView(Place, Tensor),
    /// The gradient of the whole storage, as a vector that is added to in place.
    OfStorage(Tensor),
}

impl Accumulators {
    pub(super) fn has(&self, storage: u64) -> bool {
        self.0.contains_key(&storage)
    }

    pub(super) fn keep_only(&mut self, storages: &FxHashSet<u64>) {
        self.0.retain(|storage, _| storages.contains(storage));
    }

    /// `gradient` is summed along any axis that the place was broadcast along.
    pub(super) fn add(&mut self, context: &Context, place: &Place, gradient: Tensor) -> Result<()> {
        let gradient = context.sum_to(gradient, place.shape())?;
        let sum = match self.0.remove(&place.storage) {
            None => Accumulator::OfView(place.clone(), gradient),
            Some(Accumulator::OfView(own, earlier)) if own.has_same_order(place) => {
                let earlier = context.reshaped(&earlier, place.shape())?;
                Accumulator::OwnOfView(place.clone(), context.add(&earlier, &gradient)?)
            }
            Some(Accumulator::OwnOfView(own, sum)) if own.has_same_order(place) => {
                context.add_into(&sum.reshape(place.shape())?, &gradient)?;
                Accumulator::OwnOfView(own, sum)
            }
            Some(sum) => {
                let whole = sum.writable(context)?;
                context.add_into(&place.within(&whole), &gradient)?;
                Accumulator::OfStorage(whole)
            }
        };
        self.0.insert(place.storage, sum);
        Ok(())
    }

    pub(super) fn get(&self, context: &Context, place: &Place) -> Result<Option<Tensor>> {
        self.0.get(&place.storage).map(|sum| sum.part(context, place)).transpose()
    }

    /// Makes the gradient of one storage that of another, which is laid out alike and has none.
    pub(super) fn transfer(&mut self, from: u64, to: u64) {
        if let Some(sum) = self.0.remove(&from) {
            self.0.insert(to, sum);
        }
    }

    /// Removes the gradient of what a call wrote to `place`. That of the rest of the storage stays
    /// for earlier calls, if the storage `had_gradient` before this one.
    pub(super) fn take(
        &mut self,
        context: &Context,
        place: &Place,
        had_gradient: bool,
    ) -> Result<Option<Tensor>> {
        let Some(sum) = self.0.remove(&place.storage) else { return Ok(None) };
        let is_all = sum.of_view().is_some_and(|(own, _)| own.has_same_order(place));
        if is_all || place.fills_storage() || !had_gradient {
            return sum.part(context, place).map(Some);
        }
        let whole = sum.writable(context)?;
        let gradient = context.duplicate(&place.within(&whole))?;
        context.fill(&place.within(&whole), 0.0)?;
        self.0.insert(place.storage, Accumulator::OfStorage(whole));
        Ok(Some(gradient))
    }
}

impl Accumulator {
    fn of_view(&self) -> Option<(&Place, &Tensor)> {
        match self {
            Self::OfView(own, gradient) | Self::OwnOfView(own, gradient) => Some((own, gradient)),
            Self::OfStorage(_) => None,
        }
    }

    fn part(&self, context: &Context, place: &Place) -> Result<Tensor> {
        match self.of_view() {
            Some((own, gradient)) if own.has_same_order(place) => {
                context.reshaped(gradient, place.shape())
            }
            Some((own, gradient)) if own.fills_storage() && own.is_contiguous() => {
                Ok(place.within(&context.contiguous(gradient)?))
            }
            _ => Ok(place.within(&self.writable(context)?)),
        }
    }

    fn writable(&self, context: &Context) -> Result<Tensor> {
        match self {
            Self::OfStorage(whole) => Ok(whole.clone()),
            Self::OfView(own, gradient) | Self::OwnOfView(own, gradient) => {
                let whole = context.output(DType::F32, &[own.storage_elements])?;
                if !own.fills_storage() {
                    context.fill(&whole, 0.0)?;
                }
                context.assign(&own.within(&whole), gradient)?;
                Ok(whole)
            }
        }
    }
}
