//! Tensors: shared storage on one open device, seen through a view.

pub(crate) mod check;
pub(crate) mod overlap;
mod views;

use std::ops::Range;
use std::sync::{Arc, Weak};

use tensorhal_hal::{DType, Format, Quantization, Region, Result, TensorDesc};

pub(crate) use views::{evenly_spaced_runs, may_overlap};

use crate::runtime::{Runtime, Storage};

/// An array of up to eight axes on one open device.
///
/// Clones and views alias: they share storage, and an in-place write shows through all of them.
/// A tensor may be sent to, used on and dropped on any thread, and keeps its device open. Its
/// shape is logical whatever its [`Format`].
///
/// Tensors are made and computed by a [`Context`](crate::Context).
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let x = cpu.tensor(&[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let last_column = x.slice(-1, 2..)?;
/// cpu.fill(&last_column, 0.0)?;
/// assert_eq!(x.transpose(0, 1)?.to_vec::<f32>()?, [1.0, 4.0, 2.0, 5.0, 0.0, 0.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    storage: Arc<Storage>,
    desc: TensorDesc,
    offset_bytes: usize,
}

impl Tensor {
    /// The tensor that fills `storage`, which is new.
    pub(crate) fn new(storage: Storage, desc: TensorDesc) -> Self {
        Self { storage: Arc::new(storage), desc, offset_bytes: 0 }
    }

    /// The tensor that starts `offset_bytes` into `storage`.
    pub(crate) fn within(storage: Storage, desc: TensorDesc, offset_bytes: usize) -> Self {
        Self { storage: Arc::new(storage), desc: desc.at_offset(offset_bytes), offset_bytes }
    }

    /// The same view of other `storage`.
    pub(crate) fn in_storage(&self, storage: Storage) -> Self {
        Self {
            storage: Arc::new(storage),
            desc: self.desc.clone(),
            offset_bytes: self.offset_bytes,
        }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.desc.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.desc.shape()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.desc.elements()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The memory format.
    pub fn format(&self) -> Format {
        self.desc.format()
    }

    /// The scheme of its blocks, if it is a quantised weight, packed or not.
    pub fn quantization(&self) -> Option<Quantization> {
        self.desc.quantization()
    }

    /// The stride of each axis in elements, if the format is ND.
    pub fn strides(&self) -> Option<&[usize]> {
        self.desc.strides()
    }

    /// Whether this is ND and row-major, without gaps or repeats.
    pub fn is_contiguous(&self) -> bool {
        self.desc.is_contiguous()
    }

    /// The name of the device that holds it.
    pub fn device(&self) -> &str {
        self.runtime().name()
    }

    pub(crate) fn desc(&self) -> &TensorDesc {
        &self.desc
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// A handle that does not keep the storage.
    pub(crate) fn weak_storage(&self) -> Weak<Storage> {
        Arc::downgrade(&self.storage)
    }

    /// How many elements of its type the storage has room for.
    pub(crate) fn storage_elements(&self) -> usize {
        self.storage.bytes() / self.dtype().bytes_for(1)
    }

    /// How many elements into the storage it starts.
    pub(crate) fn offset_elements(&self) -> usize {
        self.offset_bytes / self.dtype().bytes_for(1)
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        self.storage.runtime()
    }

    pub(crate) fn region(&self) -> Region {
        self.storage.region(self.offset_bytes, self.desc.span_bytes())
    }

    /// Another view of the storage, starting `offset_elements` elements after this one.
    pub(crate) fn view(&self, desc: TensorDesc, offset_elements: usize) -> Self {
        let offset_bytes = match desc.span_bytes() {
            0 => 0,
            _ => self.offset_bytes + self.dtype().bytes_for(offset_elements),
        };
        Self { storage: self.storage.clone(), desc: desc.at_offset(offset_bytes), offset_bytes }
    }

    /// What `desc` describes, `offset_bytes` after this tensor's start.
    pub(crate) fn part(&self, desc: TensorDesc, offset_bytes: usize) -> Self {
        let offset_bytes = self.offset_bytes + offset_bytes;
        Self { storage: self.storage.clone(), desc: desc.at_offset(offset_bytes), offset_bytes }
    }

    /// Some of the rows of a weight in [`Format::Quantized`].
    pub(crate) fn rows_of_blocks(&self, rows: Range<usize>) -> Result<Self> {
        let scheme = self.quantization().filter(|_| self.format() == Format::Quantized);
        let scheme = scheme.expect("the weight is in GGUF's layout");
        let depth = self.shape()[1];
        let desc = TensorDesc::quantized(self.dtype(), &[rows.len(), depth], scheme)?;
        Ok(self.part(desc, scheme.bytes_for(rows.start * depth)))
    }

    /// Whether there is no other clone or view of the storage, here or in another library.
    pub(crate) fn is_sole_owner(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && !self.storage.is_shared()
    }

    /// Whether the spans meet. Interleaved views that share no element count too.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let may_meet = Arc::ptr_eq(&self.storage, &other.storage)
            || (self.storage.is_shared() && other.storage.is_shared());
        may_meet && {
            let own = self.region();
            let other = other.region();
            own.address() < other.address() + other.bytes() as u64
                && other.address() < own.address() + own.bytes() as u64
        }
    }

    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
            && self.offset_bytes == other.offset_bytes
            && self.desc == other.desc
    }
}
