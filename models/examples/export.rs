//! Writes GPT-2 in `f16`: `cargo run --release -p tensorhal-models --example export`

use tensorhal::DType;
use tensorhal_models::{Checkpoint, Result};

fn main() -> Result<()> {
    let checkpoint = Checkpoint::open("openai-community/gpt2")?;
    let model = checkpoint.loader(&tensorhal::open("cpu")?).dtype(DType::F16).run()?;
    checkpoint.export(&model, "gpt2-f16")
}
