//! Cases as safetensors files: the tensors under their names, and the rest as metadata.

mod arrays;

use std::collections::HashMap;
use std::path::Path;

use crate::encoding::Encoding;
use crate::setup::Setup;
use crate::{Array, Case, Error, Outcome, Result};
use arrays::ArrayFile;

const OP: &str = "op";
const ATTRS: &str = "attrs";
const TOLERANCE: &str = "tolerance";
const SETUP: &str = "tensorhal.setup";

impl Case {
    /// Reads a case file, written by this release or by an earlier one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let file = ArrayFile::open(path.as_ref())?;
        // Asked before the data is read, because a model's weights may lie among the cases.
        let Some(op) = file.entry(OP) else {
            let problem = format!("not a case file: expected the metadata entry {OP:?}, got none");
            return Err(Error::Invalid(problem));
        };
        let mut setup: Setup = serde_json::from_str(file.entry(SETUP).unwrap_or("{}"))
            .map_err(|error| Error::Invalid(format!("{SETUP}: {error}")))?;
        let attrs = file.entry(ATTRS).unwrap_or("{}");
        let arrays = file.read_arrays(std::mem::take(&mut setup.quantized))?;
        let case = Self::new(op, attrs, arrays)?.with_setup(setup)?;
        let Some(text) = file.entry(TOLERANCE) else { return Ok(case) };
        let refuse = |_| Error::Invalid(format!("{TOLERANCE}: expected a number, got {text:?}"));
        case.with_tolerance(text.trim().parse().map_err(refuse)?)
    }

    /// Writes a case file, whole or not at all.
    ///
    /// ```
    /// use tensorhal_conformance::{Array, Case};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("relu.safetensors");
    ///
    /// let x = Array::from_values(tensorhal::DType::F32, &[2], [-1.0, 2.0])?;
    /// Case::new("activation", r#"{"kind": "relu"}"#, [("x", x)])?.with_reference()?.save(&path)?;
    /// assert_eq!(Case::load(&path)?.op(), "activation");
    /// # Ok::<(), tensorhal_conformance::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut metadata = HashMap::new();
        metadata.insert(OP.to_owned(), self.name.clone());
        metadata.insert(ATTRS.to_owned(), self.attrs.clone());
        if let Some(tolerance) = self.tolerance {
            metadata.insert(TOLERANCE.to_owned(), tolerance.to_string());
        }
        write(path.as_ref(), &Vec::from_iter(self.tensors()), metadata, &self.setup)
    }
}

impl Outcome {
    /// Writes the outputs as a safetensors file, whole or not at all.
    #[doc(hidden)]
    pub fn save_outputs(&self, path: &Path) -> Result<()> {
        let outputs: Vec<_> = self.outputs.iter().map(|(name, array)| (*name, array)).collect();
        write(path, &outputs, HashMap::new(), &Setup::default())
    }
}

fn write(
    path: &Path,
    tensors: &[(&str, &Array)],
    mut metadata: HashMap<String, String>,
    setup: &Setup,
) -> Result<()> {
    let encoding = |&(name, array): &(&str, &Array)| Some((name.to_owned(), Encoding::of(array)?));
    let setup = Setup { quantized: tensors.iter().filter_map(encoding).collect(), ..setup.clone() };
    if setup != Setup::default() {
        let setup = serde_json::to_string(&setup).map_err(std::io::Error::from)?;
        metadata.insert(SETUP.to_owned(), setup);
    }
    arrays::write(path, tensors.iter().copied(), (!metadata.is_empty()).then_some(metadata))
}
