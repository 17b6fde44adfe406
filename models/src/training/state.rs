//! A run's state as files hold it. Every later release has to open it.
//!
//! The adapter's file is PEFT's. The state's is safetensors too, with `NAME.exp_avg` and
//! `NAME.exp_avg_sq` for each factor, and a [`Record`] as JSON in its metadata.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::path::Path;

use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tensorhal::{DType, Tensor};

use super::factors::{Factor, Factors};
use super::settings::Hyperparameters;
use crate::adapter::AdapterSpec;
use crate::error::InFile;
use crate::files::{HeaderEntry, write_header};
use crate::{Error, Result};

const FLOAT: usize = size_of::<f32>();
const FORMAT: u64 = 1;
const RECORD_KEY: &str = "tensorhal_training";
pub(super) const WEIGHT_SUFFIXES: &[&str] = &[""];
pub(super) const MOMENT_SUFFIXES: &[&str] = &[".exp_avg", ".exp_avg_sq"];

/// All that changes from step to step.
#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) steps_done: usize,
    pub(super) weights: Tensor,
    pub(super) moments: Tensor,
}

/// What identifies a run, and does not change from step to step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) settings: Hyperparameters,
    pub(super) adapter: AdapterSpec,
    /// The fingerprint of the adapter that it started from, unless that was new.
    pub(super) first_adapter: Option<String>,
    /// The fingerprint of the examples' tokens.
    pub(super) examples: String,
    /// The fingerprint of the conversations and the template, unless the examples were given as
    /// tokens.
    pub(super) conversations: Option<String>,
    pub(super) model: String,
    /// The model's dtype and quantisation schemes as it was loaded.
    pub(super) loaded_as: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    format: u64,
    pub(super) run: Run,
    pub(super) steps_done: usize,
    /// The fingerprint of the adapter's file that goes with it.
    pub(super) weights: String,
}

impl Record {
    pub(super) fn new(run: Run, steps_done: usize, weights: String) -> Self {
        Self { format: FORMAT, run, steps_done, weights }
    }

    pub(super) fn as_metadata(&self) -> Result<(&'static str, String)> {
        Ok((RECORD_KEY, serde_json::to_string(self).map_err(Error::input)?))
    }

    /// Reads only the header, and does not register the file as an input, which would stop a save
    /// from replacing it.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut file = File::open(path).in_file(path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(damaged).in_file(path)?;
        let header = BufReader::new(file.take(u64::from_le_bytes(length)));
        let header: Metadata = serde_json::from_reader(header).map_err(damaged).in_file(path)?;
        let text = header.metadata().as_ref().and_then(|all| all.get(RECORD_KEY));
        let text = text.ok_or("it is not the state of a run").in_file(path)?;
        let record: Value = serde_json::from_str(text).map_err(damaged).in_file(path)?;
        if let Some(format) = record["format"].as_u64().filter(|&format| format > FORMAT) {
            let problem =
                format!("a later release wrote it, in format {format}; this reads {FORMAT}");
            return Err(Error::in_file(path, problem));
        }
        serde_json::from_value(record).map_err(damaged).in_file(path)
    }
}

fn damaged(problem: impl Display) -> String {
    format!("it is damaged: {problem}")
}

impl Factors {
    /// Writes `values`, which have one whole tensor for each of the `suffixes`, a factor at a time.
    pub(super) fn write(
        &self,
        file: &mut impl Write,
        path: &Path,
        values: &Tensor,
        suffixes: &[&str],
        metadata: (&str, &str),
    ) -> Result<()> {
        let described = suffixes.iter().flat_map(|suffix| {
            self.all().map(move |factor| HeaderEntry {
                name: format!("{}{suffix}", factor.name),
                dtype: DType::F32,
                shape: factor.shape.to_vec(),
            })
        });
        write_header(file, path, described, metadata)?;
        for whole in
            values.reshape(&[suffixes.len(), self.elements])?.split(0, &vec![1; suffixes.len()])?
        {
            for Factor { span, .. } in self.all() {
                file.write_all(&whole.slice(1, span.clone())?.to_bytes()?).in_file(path)?;
            }
        }
        Ok(())
    }

    /// The bytes of the values that [`write`](Self::write) was given.
    pub(super) fn values_in(&self, path: &Path, suffixes: &[&str]) -> Result<Vec<u8>> {
        let file = fs::read(path).in_file(path)?;
        let file = SafeTensors::deserialize(&file).map_err(damaged).in_file(path)?;
        let stored = |factor: &Factor, suffix: &str| {
            let name = format!("{}{suffix}", factor.name);
            let found = file.tensor(&name).ok();
            let found = found.filter(|it| it.dtype() == Dtype::F32 && it.shape() == factor.shape);
            found.ok_or_else(|| damaged(format_args!("it lacks {name}"))).in_file(path)
        };
        let mut all = vec![0; suffixes.len() * self.elements * FLOAT];
        for (suffix, values) in suffixes.iter().zip(all.chunks_mut(self.elements * FLOAT)) {
            for factor in self.all() {
                values[factor.bytes()].copy_from_slice(stored(factor, suffix)?.data());
            }
        }
        Ok(all)
    }
}

impl Factor {
    fn bytes(&self) -> Range<usize> {
        self.span.start * FLOAT..self.span.end * FLOAT
    }
}
