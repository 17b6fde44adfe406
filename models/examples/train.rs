//! Trains an adapter on a file of conversations, going on from where an earlier run was stopped:
//! `cargo run --release -p tensorhal-models --example train -- MODEL DATASET OUT`

use tensorhal_models::{Checkpoint, Dataset, Examples};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, dataset, out] = &arguments[..] else {
        return Err("expected MODEL DATASET OUT".into());
    };
    let context = tensorhal::open("cpu")?;
    let checkpoint = Checkpoint::open(model)?;
    let dataset = Dataset::open(dataset)?;
    let tokenizer = checkpoint.tokenizer()?;
    let examples = Examples::from_dataset(&dataset, &tokenizer, checkpoint.config())?;

    let model = checkpoint.load(&context)?;
    let mut trainer = checkpoint.training(&examples, out).resume(true).start(&context, &model)?;
    while let Some(step) = trainer.step()? {
        println!("step {} of {}: loss {:.4}", step.step, trainer.steps(), step.loss);
    }
    Ok(())
}
