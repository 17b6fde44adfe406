//! Asks BERT for a masked word: `cargo run --release -p tensorhal-models --example forward`

use tensorhal_models::{Batch, Checkpoint, Result};

fn main() -> Result<()> {
    let context = tensorhal::open("cpu")?;
    let checkpoint = Checkpoint::open("google-bert/bert-base-uncased")?;
    let model = checkpoint.load(&context)?;
    let tokenizer = checkpoint.tokenizer()?;
    let batch = Batch::new(&[tokenizer.encode("The capital of France is [MASK].")?]);

    let logits = model.forward(&context, &batch)?.logits.expect("this BERT has its LM head");
    let likeliest = context.argmax(&logits, -1)?.to_vec::<i64>()?;
    // The mask comes before the full stop and the closing token.
    println!("{}", tokenizer.decode(&[likeliest[likeliest.len() - 3] as u32])?);
    Ok(())
}
