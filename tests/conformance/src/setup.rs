//! How a case's tensors are placed on the device, and how it is run. With this a saved failure
//! replays as it was found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorhal::{Context, Format, Precision, Tensor};

use crate::array::strided_offsets;
use crate::encoding::Encoding;
use crate::{Array, Error, Result};

/// A view's steps and margins could otherwise make a small file ask for any amount of memory.
const MAX_BACKING_BYTES: usize = 1 << 30;

/// A key at its default is not written, so an older release reads any file that needs nothing new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Setup {
    /// Inputs that are not listed take the format of the replay.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) layouts: BTreeMap<String, Placement>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) fusion: Option<String>,
    /// The residual add writes into its residual.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) in_place: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) guard: bool,
    /// Under a guard, a kernel that asks for scratch runs again with that guarded too.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) guard_scratch: bool,
    /// Under a guard, each kernel writes its outputs in this layout if the device will.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) outputs: Option<OutputLayout>,
    /// A zero must have the sign of the one that is expected.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) signed_zeros: bool,
    /// Overrides the context's precision.
    #[serde(skip_serializing_if = "is_default", with = "crate::by_name::optional")]
    pub(crate) precision: Option<Precision>,
    /// What each tensor of bytes holds. Only a file has this: in a case, the arrays say it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) quantized: BTreeMap<String, Encoding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutputLayout {
    Strided,
    Nz,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Placement {
    /// For a quantised weight, its blocks as they are.
    Nd,
    Nz,
    Packed,
    View(ViewLayout),
    /// The very same tensor as the input of this name.
    SameAs(String),
}

/// A window on a larger tensor, which holds NaN everywhere else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ViewLayout {
    /// The axes as they lie in memory, outermost first.
    pub(crate) order: Vec<usize>,
    /// For each axis, the step between the slices that are taken. 0 repeats one slice, as
    /// broadcasting does.
    pub(crate) steps: Vec<usize>,
    /// For each axis, the slices that are skipped at either end.
    pub(crate) margins: Vec<usize>,
}

impl Placement {
    /// `array` on the device. An alias is for the caller to resolve.
    pub(crate) fn place(&self, context: &Context, array: &Array) -> Result<Tensor> {
        Ok(match self {
            Self::Nz => context.to_format(&array.upload(context)?, Format::Nz)?,
            Self::Packed => context.pack(&array.upload(context)?)?,
            Self::View(view) => view.place(context, array)?,
            Self::Nd | Self::SameAs(_) => array.upload(context)?,
        })
    }
}

impl ViewLayout {
    /// Lays the window out on the host, so that no kernel of the device is trusted with it.
    fn place(&self, context: &Context, array: &Array) -> Result<Tensor> {
        let shape = array.shape();
        let width = array.dtype().bytes_for(1);
        let refuse =
            |problem: &str| Error::Invalid(format!("{self:?} of shape {shape:?} {problem}"));
        let axes = 0..shape.len();
        let has_every_axis =
            [&self.order, &self.steps, &self.margins].iter().all(|list| list.len() == shape.len());
        if !has_every_axis || !axes.clone().all(|axis| self.order.contains(&axis)) {
            return Err(refuse("does not list each axis once"));
        }
        // The slices from the first that is taken to the last.
        let reach = |axis: usize| {
            shape[axis]
                .saturating_sub(1)
                .saturating_mul(self.steps[axis])
                .saturating_add(shape[axis].min(1))
        };
        let stored_size =
            |axis: usize| self.margins[axis].saturating_mul(2).saturating_add(reach(axis));
        let stored_shape: Vec<_> = self.order.iter().map(|&axis| stored_size(axis)).collect();
        let mut strides = vec![0; shape.len()];
        let mut bound = width;
        for &axis in self.order.iter().rev() {
            strides[axis] = bound;
            bound = bound.saturating_mul(stored_size(axis).max(1));
        }
        if bound > MAX_BACKING_BYTES {
            return Err(refuse("needs more than 1 GiB"));
        }

        let first: usize = axes.clone().map(|axis| self.margins[axis] * strides[axis]).sum();
        // A step along an axis of one slice is never taken, so it may be of any size.
        let jumps: Vec<_> =
            axes.clone().map(|axis| self.steps[axis].saturating_mul(strides[axis])).collect();
        let offsets = strided_offsets(shape, &jumps);
        let filler = if array.dtype().is_float() { 0xff } else { 0 };
        let mut stored = vec![filler; stored_shape.iter().product::<usize>() * width];
        let places = offsets.iter().map(|offset| first + offset..first + offset + width);
        let mut elements = places.zip(array.bytes().chunks_exact(width));
        elements.clone().for_each(|(place, element)| stored[place].copy_from_slice(element));
        if self.steps.contains(&0) && elements.any(|(place, element)| stored[place] != *element) {
            return Err(refuse("repeats an axis along which the values differ"));
        }

        let mut tensor = context.tensor_from_bytes(&stored_shape, array.dtype(), &stored)?;
        let position =
            |axis| self.order.iter().position(|&stored| stored == axis).unwrap_or(0) as isize;
        tensor = tensor.permute(&axes.clone().map(position).collect::<Vec<_>>())?;
        for axis in axes {
            let window = tensor
                .slice(axis as isize, self.margins[axis]..self.margins[axis] + reach(axis))?;
            tensor = window.step_by(axis as isize, self.steps[axis].max(1))?;
        }
        Ok(tensor.broadcast_to(shape)?)
    }
}
