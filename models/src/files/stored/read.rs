//! Reads a stored tensor on the host.

use super::{Interleaving, Stored};
use crate::error::InFile;
use crate::files::strided::Runs;
use crate::{Error, Result};

impl Stored {
    /// Fills `result` with the row-major [bytes](Self::bytes), as they are stored.
    pub(crate) fn read_into(&self, result: &mut [u8]) -> Result<()> {
        if result.is_empty() {
            return Ok(());
        }
        if let Some(chunked) = &self.chunked {
            return chunked.read(self, result);
        }
        let units = self.stored_type.in_units(&self.shape);
        let Some(Interleaving { head_size, skipped_rows }) = self.interleaving else {
            return self.read_view(&units, &self.strides, result);
        };
        let rows = units[0];
        let step = self.strides[0];
        let heads = (skipped_rows + rows).div_ceil(head_size);
        let shape = [&[heads, 2, head_size / 2], &units[1..]].concat();
        let strides = [&[head_size * step, step, 2 * step], &self.strides[1..]].concat();
        if heads * head_size == rows {
            return self.read_view(&shape, &strides, result);
        }
        let row_bytes = result.len() / rows;
        let mut whole_heads = vec![0; heads * head_size * row_bytes];
        self.read_view(&shape, &strides, &mut whole_heads)?;
        result.copy_from_slice(&whole_heads[skipped_rows * row_bytes..][..result.len()]);
        Ok(())
    }

    fn read_view(&self, shape: &[usize], strides: &[usize], result: &mut [u8]) -> Result<()> {
        let runs = Runs::new(shape, strides, self.stored_type.bytes());
        let read = self.file.read(|reader| runs.read(reader, self.first_byte, result));
        read.flatten().in_file(self.path())
    }

    /// Reads the row-major bytes into `buffer`. Reusing a buffer saves allocating and zeroing it.
    pub(super) fn read<'a>(&self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let bytes = self.bytes();
        buffer.try_reserve_exact(bytes.saturating_sub(buffer.len())).in_file(self.path())?;
        buffer.resize(bytes, 0);
        self.read_into(buffer)?;
        Ok(buffer)
    }

    /// Reads the values on the host, in row-major order.
    pub(crate) fn for_each_value(&self, mut visit: impl FnMut(f64)) -> Result<()> {
        self.dtype()?;
        let batches =
            if self.shape.is_empty() { vec![(0..1, self.clone())] } else { self.row_batches() };
        let decoder = self.quantization().map(|_| tensorhal::open("cpu")).transpose()?;
        let mut buffer = Vec::new();
        for (_, batch) in batches {
            if let Some(cpu) = &decoder {
                let values = batch.load(cpu)?.to_vec::<f32>()?;
                values.into_iter().for_each(|value| visit(value.into()));
            } else {
                let elements = batch.read(&mut buffer)?.chunks_exact(self.stored_type.bytes());
                elements.for_each(|element| visit(self.stored_type.value(element)));
            }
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
        // With a stride of 0, a few bytes can describe more elements than could ever be compared.
        if self.bytes() > self.span_bytes() {
            let problem = format!("{} is a broadcast view, which is not supported", self.name);
            return Err(Error::in_file(self.path(), problem));
        }
        let [mut own_buffer, mut other_buffer] = Default::default();
        for ((_, own), (_, other)) in self.row_batches().iter().zip(other.row_batches()) {
            if own.read(&mut own_buffer)? != other.read(&mut other_buffer)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
