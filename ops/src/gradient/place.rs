//! Where a tensor's gradient lies in that of its storage, which is one `f32` vector.

use tensorhal_hal::{DType, Result, TensorDesc};

use crate::tensor::{Tensor, evenly_spaced_runs, may_overlap};

#[derive(Clone)]
pub(super) struct Place {
    pub(super) storage: u64,
    pub(super) storage_elements: usize,
    offset_elements: usize,
    /// An axis along which the tensor repeats itself has size 1 here.
    desc: TensorDesc,
}

impl Place {
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        let storage = tensor.storage().id();
        let Some(strides) = tensor.strides().filter(|_| !tensor.is_empty()) else {
            // No other format has views, so the gradient need not be laid out as the tensor is.
            let desc = TensorDesc::contiguous(DType::F32, tensor.shape())?;
            let storage_elements = match tensor.strides() {
                Some(_) => tensor.storage_elements(),
                None => tensor.elements(),
            };
            return Ok(Self { storage, storage_elements, offset_elements: 0, desc });
        };
        let sizes = tensor.shape().iter().zip(strides);
        let shape: Vec<_> =
            sizes.map(|(&size, &stride)| if stride == 0 { 1 } else { size }).collect();
        let desc = TensorDesc::strided(DType::F32, &shape, strides)?;
        Ok(Self {
            storage,
            storage_elements: tensor.storage_elements(),
            offset_elements: tensor.offset_elements(),
            desc,
        })
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.desc.shape()
    }

    pub(super) fn fills_storage(&self) -> bool {
        self.desc.elements() == self.storage_elements
    }

    /// Whether two elements may share an address other than by a broadcast. Only imported strides
    /// allow that.
    pub(super) fn may_overlap_itself(&self) -> bool {
        self.desc.elements() > 0 && may_overlap(self.shape(), self.strides())
    }

    fn strides(&self) -> &[usize] {
        self.desc.strides().expect("a place is ND")
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.desc.is_contiguous()
    }

    /// Whether the two have the same elements in the same row-major order.
    pub(super) fn has_same_order(&self, other: &Self) -> bool {
        let runs = |place: &Self| evenly_spaced_runs(place.shape(), place.strides());
        self.offset_elements == other.offset_elements
            && self.desc.elements() == other.desc.elements()
            && runs(self) == runs(other)
    }

    pub(super) fn within(&self, whole: &Tensor) -> Tensor {
        whole.view(self.desc.clone(), self.offset_elements)
    }
}
