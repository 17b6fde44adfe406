//! Files of tensors and of settings. Nothing here knows about models.

mod distributed;
pub(crate) mod gguf;
mod pickle;
mod safetensors;
mod settings;
mod signature;
mod stored;
mod stored_type;
mod strided;
mod torch;
pub(crate) mod torch_dtype;

use std::collections::BTreeMap;
use std::path::Path;

use tensorhal::{Context, Tensor};

pub use self::safetensors::save_tensors;
pub(crate) use self::safetensors::{HeaderEntry, PYTORCH_FORMAT, write_header, write_tensors};
pub(crate) use distributed::{DistributedFolder, IndexFile};
pub(crate) use pickle::Value;
pub(crate) use settings::{Settings, read_json, read_text, read_text_from};
pub(crate) use stored::{LoadTarget, Stored};
pub(crate) use stored_type::StoredType;
pub(crate) use torch::TorchFile;

use crate::error::InFile;
use crate::{Error, Result};

pub(crate) type StoredTensors = BTreeMap<String, Stored>;

/// The tensors in a safetensors or GGUF file, or in a PyTorch file of a state dictionary. Opening
/// one reads only their names, types and shapes. Loading fails if the file has been modified in
/// place since then.
///
/// ```
/// use tensorhal_models::{TensorFile, save_tensors};
///
/// let cpu = tensorhal::open("cpu")?;
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("x.safetensors");
/// save_tensors(&path, [("x", &cpu.tensor(&[2], &[1.0f32, 2.0])?)])?;
/// assert_eq!(TensorFile::open(&path)?.load(&cpu, "x")?.to_f32_vec()?, [1.0, 2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct TensorFile(pub(crate) StoredTensors);

impl TensorFile {
    /// Opens a file. Its format is detected from its contents, not its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (file, first_bytes) = signature::open(path)?;
        Ok(Self(if torch::matches_format(&first_bytes) {
            let torch = TorchFile::read(file, &first_bytes)?;
            torch.tensors(torch.root()).in_file(path)?
        } else if gguf::matches_format(&first_bytes) {
            gguf::GgufFile::read(&file)?.tensors
        } else {
            self::safetensors::read(&file, &first_bytes).in_file(path)?
        }))
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Puts a tensor on a device. `f64` becomes `f32`, and `i8`, `u8` and `i16` become `i32`. A
    /// quantised matrix keeps its blocks, which decode to `f32`.
    pub fn load(&self, context: &Context, name: &str) -> Result<Tensor> {
        self.0.get(name).ok_or_else(|| no_such_tensor(name))?.load(context)
    }
}

/// Fails if any tensor has been neither taken nor skipped.
pub(crate) fn check_all_used(tensors: &StoredTensors) -> Result<()> {
    let Some((name, stored)) = tensors.first_key_value() else { return Ok(()) };
    let mut problem = format!("the model has no place for the tensor {name}");
    if tensors.len() > 1 {
        problem += &format!(", or for {} more", tensors.len() - 1);
    }
    Err(Error::in_file(stored.path(), problem))
}

pub(crate) fn no_such_tensor(name: &str) -> Error {
    Error::input(format_args!("there is no tensor called {name}"))
}
