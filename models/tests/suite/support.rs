//! Fixtures, altered copies of them, and comparing a model with what is expected of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use tensorhal::{Context, DType, Drivers, Fallback, Tensor};
use tensorhal_conformance::{Array, present_devices, relative_error};
use tensorhal_models::{Batch, Checkpoint, TensorFile, Transformer, save_tensors};

pub(crate) const TOLERANCE: f64 = 2e-4;

pub(crate) static CPU: LazyLock<Context> = LazyLock::new(|| tensorhal::open("cpu").unwrap());

/// Every device that is present, none of which may fall back to the host.
pub(crate) static DEVICES: LazyLock<Vec<Context>> = LazyLock::new(|| {
    let present = present_devices(&Drivers::new()).unwrap();
    present.iter().map(|context| context.with_fallback(Fallback::Deny)).collect()
});

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub(crate) fn load(folder: impl AsRef<Path>, context: &Context) -> Transformer {
    Checkpoint::open(folder).unwrap().load(context).unwrap()
}

pub(crate) fn load_as(name: &str, context: &Context, dtype: DType) -> Transformer {
    Checkpoint::open(fixture(name)).unwrap().loader(context).dtype(dtype).run().unwrap()
}

pub(crate) fn json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The cases in a fixture that has one on each line.
pub(crate) fn table(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(fixture(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(crate) fn tensors(path: impl AsRef<Path>) -> BTreeMap<String, Tensor> {
    let file = TensorFile::open(path).unwrap();
    file.names().map(|name| (name.to_owned(), file.load(&CPU, name).unwrap())).collect()
}

pub(crate) fn difference(got: &Tensor, want: &Tensor) -> f64 {
    let [got, want] = [got, want].map(|tensor| Array::download(tensor).unwrap());
    // The measure counts NaN against NaN as no error.
    assert!(!want.values().any(f64::is_nan), "the expected values have a NaN");
    relative_error(&got, &want)
}

/// The largest error of `model` on the batch in the `io.safetensors` of the fixture called `name`.
pub(crate) fn error_on(name: &str, model: &Transformer, context: &Context) -> f64 {
    let io = tensors(fixture(name).join("io.safetensors"));
    let values = |name: &str| io[name].to_vec::<i64>().unwrap();
    let shape = io["input_ids"].shape().try_into().unwrap();
    let mut batch = Batch::padded(shape, &values("input_ids")).unwrap();
    batch = batch.with_attention_mask(&values("attention_mask")).unwrap();
    if io.contains_key("token_type_ids") {
        batch = batch.with_token_type_ids(&values("token_type_ids")).unwrap();
    }
    let outputs = model.forward(context, &batch).unwrap();
    let errors = io.iter().filter_map(|(name, want)| {
        let got = match name.strip_prefix("expected.")? {
            "last_hidden_state" => Some(&outputs.last_hidden_state),
            "logits" => outputs.logits.as_ref(),
            "pooler_output" => outputs.pooler_output.as_ref(),
            _ => outputs.seq_relationship_logits.as_ref(),
        };
        Some(difference(got.unwrap(), want))
    });
    errors.reduce(f64::max).unwrap()
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: tensorhal_models::Result<T>, words: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
}

/// A copy of a fixture, to be altered.
pub(crate) struct Altered {
    name: &'static str,
    pub(crate) folder: TempDir,
}

impl Altered {
    pub(crate) fn of(name: &'static str) -> Self {
        fn copy(from: &Path, to: &Path) {
            fs::create_dir_all(to).unwrap();
            for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
                let from = entry.path();
                let to = to.join(entry.file_name());
                if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
            }
        }
        let folder = TempDir::new().unwrap();
        copy(&fixture(name), folder.path());
        Self { name, folder }
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn with_bytes(self, file: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = fs::read(self.path(file)).unwrap_or_default();
        change(&mut bytes);
        fs::write(self.path(file), bytes).unwrap();
        self
    }

    pub(crate) fn without(self, file: &str) -> Self {
        fs::remove_file(self.path(file)).unwrap();
        self
    }

    /// Sets each key of `changes` in a JSON file.
    pub(crate) fn with_json(self, file: &str, changes: Value) -> Self {
        let mut settings = json(self.path(file));
        changes.as_object().unwrap().iter().for_each(|(key, value)| settings[key] = value.clone());
        self.with_bytes(file, |bytes| *bytes = settings.to_string().into_bytes())
    }

    pub(crate) fn with_config(self, changes: Value) -> Self {
        self.with_json("config.json", changes)
    }

    pub(crate) fn with_tensors(
        self,
        file: &str,
        change: impl FnOnce(&mut BTreeMap<String, Tensor>),
    ) -> Self {
        let mut all = tensors(self.path(file));
        change(&mut all);
        save_tensors(self.path(file), all.iter().map(|(name, tensor)| (name.as_str(), tensor)))
            .unwrap();
        self
    }

    pub(crate) fn with_weights(self, change: impl FnOnce(&mut BTreeMap<String, Tensor>)) -> Self {
        self.with_tensors("model.safetensors", change)
    }

    pub(crate) fn open(&self) -> tensorhal_models::Result<Checkpoint> {
        Checkpoint::open(self.folder.path())
    }

    /// Its error against what is expected of the fixture as it was.
    pub(crate) fn error(&self) -> f64 {
        error_on(
            self.name,
            &self.open().unwrap().loader(&CPU).dtype(DType::F32).run().unwrap(),
            &CPU,
        )
    }
}
