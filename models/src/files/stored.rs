//! A tensor where it lies in a file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tensorhal::hal::MAX_RANK;
use tensorhal::{Context, DType, Tensor};
use tensorhal_files::InputFile;

use super::StoredType;
use super::strided::Runs;
use crate::error::InFile;
use crate::{Error, Result, overflow};

/// A tensor is copied this much at a time, so that it is never in memory twice, and a block is still
/// in the CPU's cache when it is uploaded.
const BLOCK_BYTES: usize = 1 << 20;

/// Every element lies within the file. Strides count elements.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    file: Arc<InputFile>,
    /// As its file spells it.
    name: Arc<str>,
    stored_type: StoredType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    first_byte: usize,
}

impl Stored {
    /// A view of the bytes `within` the file, or why it is not one. Without strides it is row-major.
    pub(super) fn new(
        file: &Arc<InputFile>,
        name: &str,
        within: Range<usize>,
        stored_type: StoredType,
        shape: Vec<usize>,
        strides: Option<Vec<usize>>,
    ) -> Result<Self, String> {
        let elements = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        if shape.len() > MAX_RANK || elements.is_none_or(|count| count > usize::MAX >> 8) {
            return Err(format!("its shape has over {MAX_RANK} axes or too many elements"));
        }
        let strides = strides.unwrap_or_else(|| row_major(&shape));
        let stored = Self {
            file: file.clone(),
            name: name.into(),
            stored_type,
            shape,
            strides,
            first_byte: within.start,
        };
        let fits = stored.strides.len() == stored.shape.len()
            && within.start <= within.end
            && within.end as u64 <= file.bytes()
            && stored.span_bytes() <= within.len();
        if fits { Ok(stored) } else { Err("it reaches beyond its storage".to_owned()) }
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The type that it is read as.
    pub(crate) fn dtype(&self) -> Result<DType> {
        match &self.stored_type {
            StoredType::Native(dtype) => Ok(*dtype),
            StoredType::F64 => Ok(DType::F32),
            StoredType::Other(name) => Err(Error::in_file(
                self.path(),
                format_args!("tensors of type {name} are not supported"),
            )),
            _ => Ok(DType::I32),
        }
    }

    /// Fails unless this tensor is floats of the `expected` shape.
    pub(crate) fn check_holds_floats(&self, expected: &[usize]) -> Result<()> {
        let name = &self.name;
        let problem = match (self.dtype(), self.shape()) {
            (Err(error), _) => return Err(Error::file(format!("{error}, and {name} is one"))),
            (Ok(dtype), _) if !dtype.is_float() => {
                format!("{name} holds integers; quantised weights are not supported")
            }
            (_, actual) if actual != expected => {
                format!("{name}: the settings call for shape {expected:?}, but it has {actual:?}")
            }
            _ => return Ok(()),
        };
        Err(Error::in_file(self.path(), problem))
    }

    fn span_bytes(&self) -> usize {
        if self.elements() == 0 {
            return 0;
        }
        let axes = self.shape.iter().zip(&self.strides);
        let reaches = axes.map(|(size, &stride)| (size - 1).saturating_mul(stride));
        reaches.fold(1, usize::saturating_add).saturating_mul(self.stored_type.bytes())
    }

    /// Those of `range` that exist, along the first axis.
    pub(crate) fn rows(&self, range: Range<usize>) -> Self {
        let mut view = self.clone();
        view.shape[0] = range.end.min(self.shape[0]).saturating_sub(range.start);
        if view.elements() > 0 {
            view.first_byte += range.start * self.strides[0] * self.stored_type.bytes();
        }
        view
    }

    pub(crate) fn transposed(&self) -> Self {
        let mut view = self.clone();
        view.shape.reverse();
        view.strides.reverse();
        view
    }

    /// Runs of whole rows, for a tensor of one axis or more.
    pub(crate) fn blocks(&self) -> Vec<(Range<usize>, Self)> {
        let rows = self.shape[0];
        let row_bytes = self.elements() / rows.max(1) * self.stored_type.bytes();
        let step = (BLOCK_BYTES / row_bytes.max(1)).max(1);
        let starts = (0..if self.elements() == 0 { 0 } else { rows }).step_by(step);
        starts
            .map(|start| (start..rows.min(start + step), self.rows(start..start + step)))
            .collect()
    }

    /// The row-major bytes, as they are stored. A `buffer` that is used again need not be allocated
    /// or cleared again.
    fn read<'a>(&self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let bytes = self.elements() * self.stored_type.bytes();
        buffer.try_reserve_exact(bytes.saturating_sub(buffer.len())).in_file(self.path())?;
        buffer.resize(bytes, 0);
        if bytes > 0 {
            let runs = Runs::new(&self.shape, &self.strides, self.stored_type.bytes());
            let read = self.file.read(|reader| runs.read(reader, self.first_byte, buffer));
            read.flatten().in_file(self.path())?;
        }
        Ok(buffer)
    }

    /// `destination` is ND and has this shape. A value that is too large for its dtype is an error.
    pub(crate) fn assign(&self, context: &Context, destination: &Tensor) -> Result<()> {
        let dtype = self.dtype()?;
        let mut buffer = Vec::new();
        let mut upload = |block: &Self| -> Result<Tensor> {
            let elements = block.read(&mut buffer)?;
            let largest = self.stored_type.largest_beyond(destination.dtype(), elements);
            overflow::check_magnitude(&self.name, largest, destination.dtype())
                .in_file(self.path())?;
            let bytes = self.stored_type.to_native(elements);
            Ok(context.tensor_from_bytes(&block.shape, dtype, &bytes)?)
        };
        match self.strides[..] {
            [] => context.assign(destination, &upload(self)?)?,
            // The device transposes faster than bytes can be picked out here.
            [1, across] if across > 1 => {
                self.transposed().assign(context, &destination.transpose(0, 1)?)?
            }
            _ => {
                for (rows, block) in self.blocks() {
                    context.assign(&destination.slice(0, rows)?, &upload(&block)?)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn load(&self, context: &Context) -> Result<Tensor> {
        let tensor = context.zeros(&self.shape, self.dtype()?)?;
        self.assign(context, &tensor)?;
        Ok(tensor)
    }

    /// Whether `f32` holds each value exactly.
    pub(crate) fn fits_f32(&self) -> bool {
        self.stored_type.bytes() < 4 || self.stored_type == StoredType::Native(DType::F32)
    }

    /// Reads the values on the host, in row-major order.
    pub(crate) fn for_each_value(&self, mut visit: impl FnMut(f64)) -> Result<()> {
        self.dtype()?;
        let blocks = if self.shape.is_empty() { vec![(0..1, self.clone())] } else { self.blocks() };
        let mut buffer = Vec::new();
        for (_, block) in blocks {
            let elements = block.read(&mut buffer)?.chunks_exact(self.stored_type.bytes());
            elements.for_each(|element| visit(self.stored_type.value(element)));
        }
        Ok(())
    }

    /// Whether two tensors of one axis or more have the same type, shape and bits.
    pub(crate) fn equals(&self, other: &Self) -> Result<bool> {
        if self.stored_type != other.stored_type
            || self.shape != other.shape
            || self.shape.is_empty()
        {
            return Ok(false);
        }
        let [mut own_buffer, mut other_buffer] = Default::default();
        for ((_, own), (_, other)) in self.blocks().iter().zip(other.blocks()) {
            if own.read(&mut own_buffer)? != other.read(&mut other_buffer)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}
