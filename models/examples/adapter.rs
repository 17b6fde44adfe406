//! Shows that an adapter took effect and survives merging:
//! `cargo run --release -p tensorhal-models --example adapter -- MODEL ADAPTER QUESTION ANSWER`

use tensorhal_models::{Adapter, Checkpoint, Message, Question, Statistics, Transformer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, adapter, question, answer] = &arguments[..] else {
        return Err("expected MODEL ADAPTER QUESTION ANSWER".into());
    };
    let context = tensorhal::open("cpu")?;
    let checkpoint = Checkpoint::open(model)?;
    let tokenizer = checkpoint.tokenizer()?;
    let options = checkpoint.generation_options()?;
    let messages = [Message::new("user", question), Message::new("assistant", answer)];
    let question = Question::new(&tokenizer, &messages)?;
    let knows = |model: &Transformer| {
        question.ask(&context, model, &options).map(|verdict| verdict.contains_answer)
    };

    let mut model = checkpoint.load(&context)?;
    println!("without the adapter: {}", knows(&model)?);
    model.set_adapter(&Adapter::open(adapter)?)?;
    println!("with it: {}", knows(&model)?);
    if let Some((name, weight)) = model.adapter_weights().next() {
        println!("{name}\n{}", Statistics::of(weight)?);
    }
    model.merge_adapter()?;
    println!("merged: {}", knows(&model)?);
    Ok(())
}
