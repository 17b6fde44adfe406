//! Streams a reply: `cargo run --release -p tensorhal-models --example generate`

use tensorhal_models::{Checkpoint, Message, Result};

fn main() -> Result<()> {
    let context = tensorhal::open("cpu")?;
    let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let model = checkpoint.load(&context)?;
    let tokenizer = checkpoint.tokenizer()?;
    let prompt =
        tokenizer.encode_chat(&[Message::new("user", "What is the capital of France?")])?;

    let mut text = tokenizer.stream();
    for token in model.generate(&context, &prompt, &checkpoint.generation_options()?)? {
        print!("{}", text.push(token?)?);
    }
    println!("{}", text.finish()?);
    Ok(())
}
