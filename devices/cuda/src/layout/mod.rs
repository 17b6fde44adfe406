//! Tensors of any format as strides, and their conversion to the `Space` and the `Operand`s that a
//! kernel takes.

mod addresses;
mod walk;

use tensorhal_hal::{DType, Packing, TensorDesc};

pub(crate) use addresses::{Addresses, Place, Slot};
pub(crate) use walk::{Columns, OperandLayout, merged, walk};

use crate::decline::{Planning, Stop};
use crate::parameters::Element;

/// The one packing of floats, which is contiguous ND.
pub(crate) fn row_major_packing(weight: &TensorDesc) -> Packing {
    Packing::new(0, weight.dtype().bytes_for(weight.elements()))
}

/// One axis of a tensor, or of several that are walked together.
#[derive(Clone, Copy)]
pub(crate) struct Axis<Stride = usize> {
    pub(crate) size: usize,
    pub(crate) stride: Stride,
}

/// NZ's columns: runs of `width`, `stride` apart.
#[derive(Clone, Copy)]
struct Strips {
    width: usize,
    stride: usize,
}

/// A strided view of an operand or of scratch. Sizes, strides and the offset count elements.
#[derive(Clone)]
pub(crate) struct CudaView {
    pub(crate) slot: Slot,
    pub(crate) element: Element,
    pub(crate) axes: Vec<Axis>,
    strips: Option<Strips>,
    offset: usize,
    /// The alignment of the slot's address, in bytes.
    slot_alignment: usize,
}

impl CudaView {
    pub(crate) fn new(slot: Slot, desc: &TensorDesc) -> Planning<Self> {
        if desc.quantization().is_some() {
            return Err(Stop::Declined("this operand cannot be quantised"));
        }
        let element = match desc.dtype() {
            DType::F32 => Element::F32,
            DType::F16 => Element::F16,
            DType::BF16 => Element::Bf16,
            DType::I32 => Element::I32,
            DType::I64 => Element::I64,
            DType::Bool => Element::Bool,
            _ => return Err(Stop::Declined("it has no kernels for this type")),
        };
        let shape = desc.shape();
        let dense = |shape: &[usize], unit: usize| -> Vec<usize> {
            (1..=shape.len()).map(|next| unit * shape[next..].iter().product::<usize>()).collect()
        };
        let (strides, strips) = match (desc.strides(), desc.nz_layout(), desc.packing()) {
            (Some(strides), ..) => (strides.to_vec(), None),
            (_, Some(nz), _) => {
                let width = nz.strip_width();
                let matrices = &shape[..shape.len() - 2];
                let strips = Strips { width, stride: width * nz.padded_rows() };
                let strides = [dense(matrices, nz.matrix_elements()), vec![width, 1]].concat();
                (strides, Some(strips).filter(|_| nz.strips() > 1))
            }
            (.., Some(packing)) if packing == row_major_packing(desc) => (dense(shape, 1), None),
            _ => return Err(Stop::Declined("it has no kernels for this format")),
        };
        let axes = shape.iter().zip(strides).map(|(&size, stride)| Axis { size, stride }).collect();
        Ok(Self { slot, element, axes, strips, offset: 0, slot_alignment: desc.alignment() })
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    /// The sizes of a view whose rank the operation has fixed.
    pub(crate) fn sizes<const RANK: usize>(&self) -> [usize; RANK] {
        std::array::from_fn(|axis| self.axes[axis].size)
    }

    pub(crate) fn has_strips(&self) -> bool {
        self.strips.is_some()
    }

    /// Declines NZ, so that the runtime converts it, where columns must be a plain stride.
    pub(crate) fn without_strips(self) -> Planning<Self> {
        if self.has_strips() { Err(Stop::Declined("this operand cannot be NZ")) } else { Ok(self) }
    }

    /// A power of two that divides the address of the first element.
    pub(crate) fn alignment(&self) -> usize {
        1 << (self.slot_alignment | self.offset_bytes()).trailing_zeros()
    }

    pub(crate) fn place(&self) -> Place {
        Place { slot: self.slot, offset_bytes: self.offset_bytes() }
    }

    fn offset_bytes(&self) -> usize {
        self.offset * self.element.bytes()
    }

    /// `count` of the columns, from `first` on.
    pub(crate) fn columns(&self, first: usize, count: usize) -> Planning<Self> {
        let mut view = self.clone().without_strips()?;
        if let Some(last) = view.axes.last_mut() {
            view.offset += first * last.stride;
            last.size = count;
        }
        Ok(view)
    }

    /// What lies at `index` along the first axis, without that axis.
    pub(crate) fn part(&self, index: usize) -> Self {
        Self {
            offset: self.offset + index * self.axes[0].stride,
            ..self.with_axes(&self.axes[1..])
        }
    }

    /// The same memory along other axes. It is not for NZ.
    pub(crate) fn with_axes(&self, axes: impl Into<Vec<Axis>>) -> Self {
        Self { axes: axes.into(), ..self.clone() }
    }

    /// With `axis` moved to the end.
    pub(crate) fn along(self, axis: usize) -> Planning<Self> {
        let mut view = if axis + 1 == self.axes.len() { self } else { self.without_strips()? };
        view.axes[axis..].rotate_left(1);
        Ok(view)
    }

    /// With new axes of size 1 at each of `positions`, in turn.
    pub(crate) fn unsqueezed(self, positions: impl IntoIterator<Item = usize>) -> Planning<Self> {
        let mut view = self.without_strips()?;
        positions.into_iter().for_each(|at| view.axes.insert(at, Axis { size: 1, stride: 0 }));
        Ok(view)
    }

    /// The stride along `axis` of a space of `rank` axes, to which the view broadcasts.
    pub(crate) fn stride(&self, axis: usize, rank: usize) -> usize {
        let own = (axis + self.axes.len()).checked_sub(rank).map(|own| self.axes[own]);
        own.filter(|own| own.size > 1).map_or(0, |own| own.stride)
    }
}

impl Element {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }

    /// The suffix for this type in the name of a float kernel.
    pub(crate) fn float_name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            _ => "f32",
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }
}
