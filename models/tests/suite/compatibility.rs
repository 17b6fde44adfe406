//! Files that each release wrote, which every later one must read. They are never regenerated.

use std::path::{Path, PathBuf};

use tensorhal::DType;
use tensorhal_models::{
    Adapter, Batch, Checkpoint, Dataset, Examples, Message, Result, Transformer,
};

use crate::support::*;

fn from_0_1(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/0.1").join(name)
}

#[test]
fn an_export_of_0_1_gives_the_logits_that_it_gave_then() {
    let checkpoint = Checkpoint::open(from_0_1("model")).unwrap();
    assert_eq!(checkpoint.dtype(), DType::F16);
    let ids = tensors(from_0_1("inputs.safetensors"))["input_ids"].to_vec().unwrap();
    let batch = Batch::padded([1, ids.len()], &ids).unwrap();
    let expected = &tensors(from_0_1("outputs.safetensors"))["logits"];
    for context in DEVICES.iter() {
        let model = checkpoint.loader(context).dtype(DType::F32).run().unwrap();
        let logits = model.forward(context, &batch).unwrap().logits.unwrap();
        assert!(difference(&logits, expected) < TOLERANCE, "on {}", context.device());
    }
}

#[test]
fn an_export_of_0_1_keeps_its_tokenizer_its_end_token_and_its_merged_adapter() {
    let checkpoint = Checkpoint::open(from_0_1("model")).unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let prompt = tokenizer.encode_chat(&[Message::new("user", "What day was I born?")]).unwrap();
    let reply = model.generate(&CPU, &prompt, &checkpoint.generation_options().unwrap()).unwrap();
    let tokens = reply.collect::<Result<Vec<_>>>().unwrap();
    assert_eq!(tokens, [45, 263, 88, 68, 85, 92, 224, 20, 15, 224, 21, 19, 24, 27, 2]);
    assert_eq!(tokenizer.decode(&tokens).unwrap(), "January 1, 2058");
}

fn from_0_2(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/0.2").join(name)
}

#[track_caller]
fn assert_gives_the_logits_in(outputs: &str, model: &Transformer) {
    let ids = tensors(from_0_1("inputs.safetensors"))["input_ids"].to_vec().unwrap();
    let batch = Batch::padded([1, ids.len()], &ids).unwrap();
    let logits = model.forward(&CPU, &batch).unwrap().logits.unwrap();
    assert!(difference(&logits, &tensors(from_0_2(outputs))["logits"]) < TOLERANCE);
}

#[test]
fn a_gguf_export_of_0_2_keeps_its_logits_and_its_tokenizer() {
    let checkpoint = Checkpoint::open(from_0_2("model.gguf")).unwrap();
    assert_gives_the_logits_in("gguf-outputs.safetensors", &checkpoint.load(&CPU).unwrap());
    let chat = [Message::new("user", "What day was I born?")];
    let encode =
        |checkpoint: Checkpoint| checkpoint.tokenizer().unwrap().encode_chat(&chat).unwrap();
    assert_eq!(encode(checkpoint), encode(Checkpoint::open(from_0_1("model")).unwrap()));
}

#[test]
fn an_adapter_of_0_2_gives_the_logits_that_it_gave_then() {
    let checkpoint = Checkpoint::open(from_0_1("model")).unwrap();
    let mut model = checkpoint.loader(&CPU).dtype(DType::F32).run().unwrap();
    model.set_adapter(&Adapter::open(from_0_2("adapter")).unwrap()).unwrap();
    assert_gives_the_logits_in("adapter-outputs.safetensors", &model);
}

#[test]
fn a_run_that_0_2_saved_resumes_with_the_losses_that_it_had_unbroken() {
    let saved = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(from_0_2("adapter")).unwrap().map(|file| file.unwrap()) {
        std::fs::copy(file.path(), saved.path().join(file.file_name())).unwrap();
    }
    let checkpoint = Checkpoint::open(from_0_1("model")).unwrap();
    let model = checkpoint.loader(&CPU).dtype(DType::F32).run().unwrap();
    let dataset = Dataset::open(from_0_2("birthday.jsonl")).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let examples = Examples::from_dataset(&dataset, &tokenizer, checkpoint.config()).unwrap();
    let training = checkpoint.training(&examples, saved.path()).resume(true).steps(4);
    let mut trainer = training.start(&CPU, &model).unwrap();
    for (number, loss) in [(3, 0.856_214), (4, 0.849_033)] {
        let step = trainer.step().unwrap().unwrap();
        assert!(step.step == number && (step.loss - loss).abs() < 2e-5 * loss, "{step:?}");
    }
}
