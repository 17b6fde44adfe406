//! PyTorch's names for the float types, as settings files spell them.

use tensorhal::DType;

/// The first name of each type is the one that is written. No device has `float64`.
const NAMES: [(&str, DType); 4] = [
    ("float32", DType::F32),
    ("float64", DType::F32),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
];

/// The type that a model saved as `name` is loaded in.
pub(crate) fn parse(name: &str) -> Option<DType> {
    NAMES.into_iter().find(|&(known, _)| known == name).map(|(_, dtype)| dtype)
}

/// `dtype` is a model's, and so a float type.
pub(crate) fn name(dtype: DType) -> &'static str {
    let found = NAMES.into_iter().find(|&(_, known)| known == dtype);
    found.expect("every float type has a name").0
}
