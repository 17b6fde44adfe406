//! The tokenizer and chat template that an adapter was saved with.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use tensorhal_models::{Adapter, Checkpoint, Message};

use crate::support::*;

const MODEL_TEMPLATE: &str = "model {{ eos_token }}";
const ADAPTER_TEMPLATE: &str = "adapter {{ eos_token }}";
const SETTINGS: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";

fn with_text(folder: Altered, file: &str, text: impl ToString) -> Altered {
    folder.with_bytes(file, |bytes| *bytes = text.to_string().into())
}

/// The model with its template in a file, and with it among the settings. Each has a special token
/// that an adapter with a vocabulary of its own must not inherit.
fn models() -> [Altered; 2] {
    let model = || {
        let special = json!({"additional_special_tokens": ["cat sat"]});
        let model = with_text(Altered::of("chat"), "special_tokens_map.json", special);
        with_text(model, "tokenizer.model", "the model's")
    };
    [
        with_text(model(), TEMPLATE, MODEL_TEMPLATE),
        model().without(TEMPLATE).with_json(SETTINGS, json!({"chat_template": MODEL_TEMPLATE})),
    ]
}

fn adapter(files: &[(&str, String)]) -> Altered {
    let adapter = Altered::of("chat+lora");
    files.iter().fold(adapter, |adapter, (file, text)| with_text(adapter, file, text))
}

fn adapted(model: &Altered, adapter: &Altered) -> Checkpoint {
    model.open().unwrap().with_tokenizer_of(&Adapter::open(adapter.folder.path()).unwrap())
}

/// The chat that it renders, and its tokens for a text.
fn behaviour(checkpoint: &Checkpoint) -> (String, Vec<u32>) {
    let tokenizer = checkpoint.tokenizer().unwrap();
    let chat = tokenizer.render_chat(&[Message::new("user", "")]).unwrap();
    (chat, tokenizer.encode("the cat sat").unwrap())
}

#[test]
fn an_adapters_tokenizer_files_override_the_models_also_in_an_export() {
    let own = Altered::of("chat").without(SETTINGS).with_bytes("tokenizer.json", |bytes| {
        *bytes = fs::read(fixture("tokenizers/unigram/tokenizer.json")).unwrap();
    });
    let own_tokens = &own.open().unwrap().tokenizer().unwrap().encode("the cat sat").unwrap();
    let vocabulary = || ("tokenizer.json", fs::read_to_string(own.path("tokenizer.json")).unwrap());
    let template = || (TEMPLATE, ADAPTER_TEMPLATE.to_owned());
    let end = || (SETTINGS, json!({"eos_token": "</s>"}).to_string());
    let both = json!({"eos_token": "</s>", "chat_template": ADAPTER_TEMPLATE});
    let both = || (SETTINGS, both.to_string());
    let other_end = || (SETTINGS, json!({"eos_token": "<|begin|>"}).to_string());
    let same_pieces = ("tokenizer.model", "the model's".to_owned());
    for model in models() {
        let model_tokens = &behaviour(&model.open().unwrap()).1;
        let weights = load(model.folder.path(), &CPU);
        for (files, chat, tokens) in [
            (vec![], "model <|im_end|>", model_tokens),
            (vec![template()], "adapter <|im_end|>", model_tokens),
            (vec![other_end(), same_pieces.clone()], "model <|begin|>", model_tokens),
            (vec![vocabulary(), end(), template()], "adapter </s>", own_tokens),
            (vec![vocabulary(), both()], "adapter </s>", own_tokens),
            (vec![vocabulary(), end()], "model </s>", own_tokens),
        ] {
            let adapter = adapter(&files);
            let checkpoint = adapted(&model, &adapter);
            let expected = (chat.to_owned(), tokens.clone());
            assert_eq!(behaviour(&checkpoint), expected);
            let export = TempDir::new().unwrap();
            checkpoint.export(&weights, &export).unwrap();
            assert_eq!(behaviour(&Checkpoint::open(&export).unwrap()), expected);
        }
    }
}

#[test]
fn another_sentence_piece_vocabulary_is_refused_rather_than_ignored() {
    let [model, _] = models();
    let adapter = adapter(&[("tokenizer.model", "the adapter's".to_owned())]);
    assert_refused(adapted(&model, &adapter).tokenizer(), &["tokenizer.model", "save_pretrained"]);
}

#[test]
fn an_export_keeps_versions_of_the_tokenizer_and_named_templates() {
    let names = ["tokenizer.4.0.json", "additional_chat_templates/rag.jinja"];
    let model =
        Altered::of("chat").with_json(SETTINGS, json!({"fast_tokenizer_files": [names[0]]}));
    fs::create_dir(model.path("additional_chat_templates")).unwrap();
    let model = names.iter().fold(model, |model, name| with_text(model, name, name));
    let export = TempDir::new().unwrap();
    model.open().unwrap().export(&load(model.folder.path(), &CPU), &export).unwrap();
    for name in names {
        assert_eq!(fs::read_to_string(export.path().join(name)).unwrap(), name);
    }
}

#[test]
fn a_bare_copy_of_the_vocabulary_or_one_that_cannot_be_compared_leaves_the_models_tokenizer() {
    let model = with_text(Altered::of("chat"), TEMPLATE, MODEL_TEMPLATE);
    let copy = ("tokenizer.json", fs::read_to_string(model.path("tokenizer.json")).unwrap());
    for file in [copy, ("tokenizer.model", "pieces".to_owned())] {
        let adapter = adapter(&[file]);
        assert_eq!(behaviour(&adapted(&model, &adapter)), behaviour(&model.open().unwrap()));
    }
}

#[test]
fn an_adapters_own_modules_are_used_also_in_an_export() {
    let modules = json!([
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "pooling", "type": "sentence_transformers.models.Pooling"},
    ]);
    let adapter = adapter(&[("modules.json", modules.to_string())]);
    fs::create_dir(adapter.path("pooling")).unwrap();
    let both = json!({"embedding_dimension": 32, "pooling_mode": ["mean", "max"]});
    let adapter = with_text(adapter, "pooling/config.json", both);
    let model = Altered::of("chat");
    let checkpoint = adapted(&model, &adapter);
    let weights = checkpoint.load(&CPU).unwrap();
    let export = TempDir::new().unwrap();
    checkpoint.export(&weights, &export).unwrap();
    for checkpoint in [checkpoint, Checkpoint::open(&export).unwrap()] {
        let embeddings = checkpoint.embedder().unwrap().embed(&CPU, &weights, &["cat"]).unwrap();
        assert_eq!(embeddings[0].values.len(), 2 * weights.config().hidden_size);
    }
}
