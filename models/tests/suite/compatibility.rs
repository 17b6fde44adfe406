//! Files that each release wrote, which every later one must read. They are never regenerated.

use std::path::{Path, PathBuf};

use tensorhal::DType;
use tensorhal_models::{Batch, Checkpoint, Message, Result};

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
