//! A module's own tensors. They are kept on the host, as an embedder belongs to no device.

use std::fmt;
use std::path::PathBuf;

use tensorhal::{Context, Tensor};

use crate::files::{StoredTensors, check_all_used};
use crate::{Error, Result, TensorFile};

/// The tensors of a module's file that have not been taken yet.
pub(super) struct ModuleWeights {
    path: PathBuf,
    tensors: StoredTensors,
}

pub(super) struct Weight {
    pub(super) shape: Vec<usize>,
    values: Vec<f32>,
}

impl ModuleWeights {
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { tensors: TensorFile::open(&path)?.0, path })
    }

    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Weight> {
        let Some(stored) = self.tensors.remove(name) else {
            return Err(Error::in_file(&self.path, format_args!("it has no tensor {name}")));
        };
        stored.check_float_shape(shape)?;
        let mut values = Vec::new();
        stored.for_each_value(|value| values.push(value as f32))?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(Error::in_file(&self.path, format_args!("{name} is not finite in f32")));
        }
        Ok(Weight { shape: shape.to_vec(), values })
    }

    pub(super) fn check_all_used(self) -> Result<()> {
        check_all_used(&self.tensors)
    }
}

impl Weight {
    pub(super) fn upload(&self, context: &Context) -> Result<Tensor> {
        Ok(context.tensor(&self.shape, &self.values)?)
    }
}

/// Leaves out the values, of which there may be millions.
impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weight").field("shape", &self.shape).finish_non_exhaustive()
    }
}
