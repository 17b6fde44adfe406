//! Moving matrices between device memory and dense `f32` columns.

use half::{bf16, f16};
use stand_in_cuda_bridge::Fault;

use crate::descriptors::Layout;
use crate::error::{Driver, Error, Result, Status};
use crate::registry::Handle;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Element {
    F32,
    F16,
    Bf16,
}

impl Element {
    /// Recognises a `cudaDataType`.
    pub(crate) fn coded(code: u32) -> Result<Self> {
        match code {
            0 => Ok(Self::F32),
            2 => Ok(Self::F16),
            14 => Ok(Self::Bf16),
            _ => Err(Error::unsupported(format!("data type {code}"))),
        }
    }

    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    pub(crate) fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::F16 => f16::from_f32(value).to_f32(),
            Self::Bf16 => bf16::from_f32(value).to_f32(),
        }
    }

    fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let pairs = bytes.as_chunks().0.iter();
        let quads = bytes.as_chunks().0.iter();
        match self {
            Self::F32 => quads.map(|&it| f32::from_le_bytes(it)).collect(),
            Self::F16 => pairs.map(|&it| f16::from_le_bytes(it).to_f32()).collect(),
            Self::Bf16 => pairs.map(|&it| bf16::from_le_bytes(it).to_f32()).collect(),
        }
    }

    fn encode(self, values: &[f32]) -> Vec<u8> {
        let values = values.iter();
        match self {
            Self::F32 => values.flat_map(|it| it.to_le_bytes()).collect(),
            Self::F16 => values.flat_map(|&it| f16::from_f32(it).to_le_bytes()).collect(),
            Self::Bf16 => values.flat_map(|&it| bf16::from_f32(it).to_le_bytes()).collect(),
        }
    }
}

/// The memory of one context.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub(crate) driver: Driver,
    pub(crate) context: Handle,
}

impl Memory {
    fn read(self, name: &str, address: u64, to: &mut [u8]) -> Result {
        // SAFETY: The pointer and length are those of a slice.
        let inside =
            unsafe { (self.driver.read)(self.context, address, to.as_mut_ptr(), to.len()) };
        check_inside(inside, name, address, to.len())
    }

    pub(crate) fn write(self, name: &str, address: u64, from: &[u8]) -> Result {
        // SAFETY: The pointer and length are those of a slice.
        let inside =
            unsafe { (self.driver.write)(self.context, address, from.as_ptr(), from.len()) };
        check_inside(inside, name, address, from.len())
    }
}

fn check_inside(inside: bool, name: &str, address: u64, bytes: usize) -> Result {
    if inside {
        return Ok(());
    }
    let message = format!("{bytes} bytes of {name} at {address:#x} are not within an allocation");
    Err(Error::new(Status::EXECUTION_FAILED, Fault::OutOfBounds, message))
}

/// A batch of matrices in device memory.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) name: &'static str,
    pub(crate) address: u64,
    pub(crate) layout: Layout,
}

impl Matrix {
    pub(crate) fn load(&self, memory: Memory, batch: u64) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        for column in 0..self.layout.columns {
            let start = bytes.len();
            bytes.resize(start + self.column_bytes(), 0);
            memory.read(self.name, self.column_address(batch, column), &mut bytes[start..])?;
        }
        Ok(self.layout.element.decode(&bytes))
    }

    pub(crate) fn store(&self, memory: Memory, batch: u64, values: &[f32]) -> Result {
        let bytes = self.layout.element.encode(values);
        (0..).zip(bytes.chunks(self.column_bytes())).try_for_each(|(column, bytes)| {
            memory.write(self.name, self.column_address(batch, column), bytes)
        })
    }

    fn column_bytes(&self) -> usize {
        self.layout.rows as usize * self.layout.element.bytes()
    }

    fn column_address(&self, batch: u64, column: u64) -> u64 {
        let Layout { element, column_stride, batch_stride, .. } = self.layout;
        let elements = i128::from(batch) * i128::from(batch_stride)
            + i128::from(column) * i128::from(column_stride);
        let address = i128::from(self.address) + elements * element.bytes() as i128;
        address.try_into().unwrap_or(u64::MAX)
    }
}
