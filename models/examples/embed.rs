//! Compares sentences: `cargo run --release -p tensorhal-models --example embed`

use tensorhal_models::{Checkpoint, Result};

fn main() -> Result<()> {
    let context = tensorhal::open("cpu")?;
    let checkpoint = Checkpoint::open("sentence-transformers/all-MiniLM-L6-v2")?;
    let texts = ["The ferry leaves at dawn.", "A boat departs early.", "Cheese is made from milk."];
    let embeddings = checkpoint.embedder()?.embed(&context, &checkpoint.load(&context)?, &texts)?;

    for (text, embedding) in texts.iter().zip(&embeddings) {
        let similarity: f32 =
            embedding.values.iter().zip(&embeddings[0].values).map(|(a, b)| a * b).sum();
        println!("{similarity:5.2}  {text}");
    }
    Ok(())
}
