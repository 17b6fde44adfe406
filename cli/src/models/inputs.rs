//! Reads a batch of token ids from a safetensors file.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use tensorhal::DType;
use tensorhal_models::{Batch, TensorFile};

const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";
const INPUTS: [&str; 3] = [IDS, MASK, "token_type_ids"];

pub(super) fn read(path: &Path) -> Result<Batch> {
    read_batch(&TensorFile::open(path)?).with_context(|| path.display().to_string())
}

fn read_batch(file: &TensorFile) -> Result<Batch> {
    if let Some(name) = file.names().find(|name| !INPUTS.contains(name)) {
        bail!("expected only {}, got {name}", INPUTS.join(", "));
    }
    let cpu = tensorhal::open("cpu")?;
    let ids = file.load(&cpu, IDS)?;
    let &[rows, width] = ids.shape() else {
        bail!("input_ids: expected shape [rows, tokens], got {:?}", ids.shape())
    };
    // Booleans would pass for tokens 0 and 1.
    ensure!(ids.dtype() != DType::Bool, "input_ids: expected integers, got bool");
    let read = |name: &str| {
        let tensor = file.load(&cpu, name)?;
        let expected = ids.shape();
        let actual = tensor.shape();
        ensure!(actual == expected, "{name}: expected shape {expected:?}, got {actual:?}");
        // A mask often comes as floats.
        let is_whole = !tensor.dtype().is_float()
            || (name == MASK && tensor.to_f32_vec()?.iter().all(|value| value.fract() == 0.0));
        ensure!(is_whole, "{name}: expected integers, got {}", tensor.dtype());
        Ok(cpu.cast(&tensor, DType::I64)?.to_vec::<i64>()?)
    };
    let mut batch = Batch::padded([rows, width], &read(IDS)?)?;
    for name in file.names() {
        batch = match name {
            IDS => batch,
            MASK => batch.with_attention_mask(&read(name)?)?,
            _ => batch.with_token_type_ids(&read(name)?)?,
        };
    }
    Ok(batch)
}
