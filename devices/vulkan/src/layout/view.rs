//! One operand, or a part of one.

use tensorhal_hal::{DType, Format, MAX_RANK, Quantization, TensorDesc};

use super::Declined;
use crate::parameters::Operand;

/// Shaders count elements in 32 bits, and add two such counts.
const MAX_ELEMENTS: usize = (1 << 31) - 1;

/// Whose address an operand has.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    Scratch(usize),
}

/// How elements are stored, numbered as in `call.glsl`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Element {
    F32,
    F16,
    Bf16,
    I32,
    I64,
    Bool,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4K,
    Q5K,
    Q6K,
}

impl Element {
    fn of(desc: &TensorDesc) -> Option<Self> {
        Some(match (desc.quantization(), desc.dtype()) {
            (None, DType::F32) => Self::F32,
            (None, DType::F16) => Self::F16,
            (None, DType::BF16) => Self::Bf16,
            (None, DType::I32) => Self::I32,
            (None, DType::I64) => Self::I64,
            (None, DType::Bool) => Self::Bool,
            (Some(Quantization::Q8_0), _) => Self::Q8_0,
            (Some(Quantization::Q4_0), _) => Self::Q4_0,
            (Some(Quantization::Q4_1), _) => Self::Q4_1,
            (Some(Quantization::Q5_0), _) => Self::Q5_0,
            (Some(Quantization::Q5_1), _) => Self::Q5_1,
            (Some(Quantization::Q4K), _) => Self::Q4K,
            (Some(Quantization::Q5K), _) => Self::Q5K,
            (Some(Quantization::Q6K), _) => Self::Q6K,
            _ => return None,
        })
    }
}

/// NZ's columns: runs of `width`, `stride` apart.
#[derive(Clone, Copy)]
struct Strips {
    width: usize,
    stride: usize,
}

/// The last axis is the columns, and a scalar has one of size 1. Strides count elements. That of an
/// axis of size 1 is 0, so a view broadcasts without a change.
#[derive(Clone)]
pub(crate) struct VulkanView {
    pub(crate) slot: Slot,
    pub(crate) element: Element,
    pub(crate) shape: Vec<usize>,
    pub(crate) strides: Vec<usize>,
    /// Along the axis that the shader steps through itself, or that an index picks from.
    pub(crate) row_stride: usize,
    strips: Option<Strips>,
    is_quantized: bool,
    element_bytes: usize,
    offset_bytes: usize,
    slot_alignment: usize,
}

impl VulkanView {
    pub(crate) fn new(slot: Slot, desc: &TensorDesc) -> Result<Self, Declined> {
        let element = Element::of(desc).ok_or(Declined("it has no kernels for this type"))?;
        let element_bytes = desc.dtype().bytes_for(1);
        if desc.elements().max(desc.span_bytes() / element_bytes) > MAX_ELEMENTS {
            return Err(Declined("an operand has 2³¹ elements or more"));
        }
        let mut shape = desc.shape().to_vec();
        let mut strips = None;
        let mut strides = match (desc.strides(), desc.nz_layout()) {
            (Some(strides), _) => strides.to_vec(),
            (_, Some(nz)) => {
                let width = nz.strip_width();
                strips =
                    (nz.strips() > 1).then(|| Strips { width, stride: width * nz.padded_rows() });
                [row_major(&shape[..shape.len() - 2], nz.matrix_elements()), vec![width, 1]]
                    .concat()
            }
            // Shaders find a quantised block from the row-major index of its elements.
            _ if desc.format() == Format::Quantized && desc.alignment() >= 4 => {
                row_major(&shape, 1)
            }
            _ => return Err(Declined("it has no kernels for this format")),
        };
        if shape.is_empty() {
            (shape, strides) = (vec![1], vec![0]);
        }
        for (stride, _) in strides.iter_mut().zip(&shape).filter(|&(_, &size)| size == 1) {
            *stride = 0;
        }
        Ok(Self {
            slot,
            element,
            shape,
            strides,
            row_stride: 0,
            strips,
            is_quantized: desc.quantization().is_some(),
            element_bytes,
            offset_bytes: 0,
            slot_alignment: desc.alignment(),
        })
    }

    /// The number of its element type, as a specialisation constant.
    pub(crate) fn code(&self) -> u32 {
        self.element as u32
    }

    pub(crate) fn last_axis(&self) -> usize {
        self.shape.len() - 1
    }

    pub(crate) fn width(&self) -> usize {
        self.shape[self.last_axis()]
    }

    pub(crate) fn column_stride(&self) -> usize {
        self.strides[self.last_axis()]
    }

    /// Whether its columns lie in strips or blocks, and so must stay the columns.
    pub(crate) fn has_fixed_columns(&self) -> bool {
        self.strips.is_some() || self.is_quantized
    }

    /// Declining makes the runtime convert the operand.
    fn require_plain_columns(&self) -> Result<(), Declined> {
        if self.has_fixed_columns() { Err(Declined("this operand must be ND")) } else { Ok(()) }
    }

    /// Leaves `axis` to the shader, which steps along it by the row stride. Its place in the shape
    /// stays, and broadcasts.
    pub(crate) fn with_rows_along(mut self, axis: usize) -> Result<Self, Declined> {
        if axis == self.last_axis() {
            self.require_plain_columns()?;
        }
        self.row_stride = std::mem::take(&mut self.strides[axis]);
        self.shape[axis] = 1;
        Ok(self)
    }

    /// With `axis` moved to the end.
    pub(crate) fn with_columns_along(mut self, axis: usize) -> Result<Self, Declined> {
        if axis != self.last_axis() {
            self.require_plain_columns()?;
        }
        self.shape[axis..].rotate_left(1);
        self.strides[axis..].rotate_left(1);
        Ok(self)
    }

    /// With a new axis of size 1 at each of `positions`, in turn.
    pub(crate) fn unsqueezed(
        mut self,
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<Self, Declined> {
        for position in positions {
            if position > self.last_axis() {
                self.require_plain_columns()?;
            }
            self.shape.insert(position, 1);
            self.strides.insert(position, 0);
        }
        Ok(self)
    }

    /// `count` of the columns, `step` apart, from `first` on.
    pub(crate) fn columns(
        &self,
        first: usize,
        count: usize,
        step: usize,
    ) -> Result<Self, Declined> {
        self.require_plain_columns()?;
        let mut view = self.clone();
        let last = self.last_axis();
        view.offset_bytes += first * self.column_stride() * self.element_bytes;
        view.shape[last] = count;
        view.strides[last] *= if count > 1 { step } else { 0 };
        Ok(view)
    }

    /// What lies at `index` along the first of several axes, without that axis.
    pub(crate) fn part(&self, index: usize) -> Self {
        let mut view = self.clone();
        view.shape.remove(0);
        view.offset_bytes += index * view.strides.remove(0) * self.element_bytes;
        view
    }

    /// As shaders read it, with only the offset into its slot as address.
    pub(crate) fn operand(&self) -> Operand {
        const ONE_STRIP: Strips = Strips { width: 1 << 31, stride: 0 };
        let strips = self.strips.unwrap_or(ONE_STRIP);
        let outer = &self.strides[..self.last_axis()];
        let is_wide = self.column_stride() == 1
            && (self.slot_alignment | self.offset_bytes).is_multiple_of(4 * self.element_bytes)
            && outer.iter().chain([&self.row_stride]).all(|stride| stride.is_multiple_of(4));
        let mut outer_strides = [0; MAX_RANK];
        outer_strides.iter_mut().zip(outer).for_each(|(field, &stride)| *field = stride as u32);
        Operand {
            address: self.offset_bytes as u64,
            element: self.code(),
            is_wide: is_wide.into(),
            column_stride: self.column_stride() as u32,
            strip_shift: strips.width.ilog2(),
            strip_stride: strips.stride as u32,
            row_stride: self.row_stride as u32,
            outer_strides,
        }
    }
}

/// The strides of items of `unit` elements that follow each other.
fn row_major(shape: &[usize], unit: usize) -> Vec<usize> {
    (1..=shape.len()).map(|next| unit * shape[next..].iter().product::<usize>()).collect()
}
