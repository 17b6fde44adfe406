//! The table of tensors: their types, and where their bytes are.

use std::sync::Arc;

use tensorhal::{DType, Quantization};
use tensorhal_files::InputFile;

use super::header::TRUNCATED;
use crate::files::{Stored, StoredTensors, StoredType};

/// The supported types, by their `ggml_type` codes.
pub(super) const TYPES: [(u32, StoredType); 16] = [
    (0, StoredType::Native(DType::F32)),
    (1, StoredType::Native(DType::F16)),
    (2, StoredType::Quantized(Quantization::Q4_0)),
    (3, StoredType::Quantized(Quantization::Q4_1)),
    (6, StoredType::Quantized(Quantization::Q5_0)),
    (7, StoredType::Quantized(Quantization::Q5_1)),
    (8, StoredType::Quantized(Quantization::Q8_0)),
    (12, StoredType::Quantized(Quantization::Q4K)),
    (13, StoredType::Quantized(Quantization::Q5K)),
    (14, StoredType::Quantized(Quantization::Q6K)),
    (24, StoredType::I8),
    (25, StoredType::I16),
    (26, StoredType::Native(DType::I32)),
    (27, StoredType::Native(DType::I64)),
    (28, StoredType::F64),
    (30, StoredType::Native(DType::BF16)),
];

/// Listed so that an error can name them.
const UNSUPPORTED_TYPES: [(u32, &str); 23] = [
    (9, "Q8_1"),
    (10, "Q2_K"),
    (11, "Q3_K"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (20, "IQ4_NL"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (23, "IQ4_XS"),
    (29, "IQ1_M"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
    (42, "Q2_0"),
    (43, "F8_E4M3"),
];

/// A tensor as the header has it.
pub(super) struct TableEntry {
    pub(super) name: String,
    /// Row-major.
    pub(super) shape: Vec<usize>,
    pub(super) type_code: u32,
    /// In bytes, from the start of the first tensor.
    pub(super) offset: usize,
}

impl TableEntry {
    fn stored_type(&self) -> StoredType {
        let is_it = |code: u32| code == self.type_code;
        match TYPES.into_iter().find(|(code, _)| is_it(*code)) {
            // Mixtures of experts have such tensors. The architecture's check then gives the
            // clearer error.
            Some((_, StoredType::Quantized(scheme))) if self.shape.len() != 2 => {
                StoredType::Other(format!("{scheme} with {} axes", self.shape.len()))
            }
            Some((_, known)) => known,
            None => StoredType::Other(match UNSUPPORTED_TYPES.iter().find(|row| is_it(row.0)) {
                Some(&(_, name)) => name.to_owned(),
                None => format!("number {}", self.type_code),
            }),
        }
    }
}

/// A tensor's size in bytes, saturating at `usize::MAX`. It is 0 for an unsupported type.
pub(super) fn bytes_of(stored_type: &StoredType, shape: &[usize]) -> usize {
    let elements = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    match stored_type {
        StoredType::Quantized(scheme) => scheme.bytes_for(elements),
        _ => elements.saturating_mul(stored_type.bytes()),
    }
}

/// Each tensor has bytes of its own within the file, so the file's size bounds the model's.
pub(super) fn locate(
    file: &Arc<InputFile>,
    mut table: Vec<TableEntry>,
    data_start: usize,
    alignment: usize,
) -> Result<StoredTensors, String> {
    table.sort_by_key(|entry| entry.offset);
    let mut tensors = StoredTensors::new();
    let mut last_name = "";
    let mut last_end = data_start;
    for entry in &table {
        let TableEntry { name, shape, offset, .. } = entry;
        let stored_type = entry.stored_type();
        let start = data_start.saturating_add(*offset);
        let end = start.saturating_add(bytes_of(&stored_type, shape));
        if !offset.is_multiple_of(alignment) {
            return Err(format!("{name:.80} is at {offset}, which is not aligned to {alignment}"));
        }
        if end as u64 > file.bytes() {
            let size = file.bytes();
            return Err(format!("{TRUNCATED}: it has {size} bytes, and {name:.80} ends at {end}"));
        }
        if start < end {
            if start < last_end {
                return Err(format!("the tensors {last_name:.80} and {name:.80} overlap"));
            }
            last_name = name;
            last_end = end;
        }
        let stored = Stored::new(file, name, start..end, stored_type, shape.clone(), None)
            .map_err(|problem| format!("{name:.80}: {problem}"))?;
        if tensors.insert(name.clone(), stored).is_some() {
            return Err(format!("two tensors are called {name:.80}"));
        }
    }
    Ok(tensors)
}
