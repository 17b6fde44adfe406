use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::files::{Settings, read_json};
use crate::text::tokenizer::gguf::pre_tokenizers::{PreTokenizer, TABLE};
use crate::text::tokenizer::tests::{altered, assert_refused, table};
use crate::text::{Message, SideFiles, generation_settings};

const ROWS: usize = 70;

fn describe(files: TokenizerFiles<'_>, rows: usize, generation: Value) -> Result<Metadata> {
    let values = serde_json::from_value(generation).unwrap();
    let mut metadata = Metadata::new("model.gguf");
    files.describe(rows, Some(&Settings { path: "generation".into(), values }), &mut metadata)?;
    Ok(metadata)
}

fn export(base: &str, files: &Value, generation: Value) -> Result<(Tokenizer, Metadata)> {
    let folder = altered(base, files);
    if base == "byte_fallback" && files["tokenizer.json"]["model"].is_null() {
        merge_every_pair(&folder.path().join("tokenizer.json"));
    }
    let files = TokenizerFiles { model: &Source::open(folder.path())?, adapter: None };
    Ok((files.open()?, describe(files, ROWS, generation)?))
}

/// As in a file that was converted from SentencePiece.
fn merge_every_pair(path: &Path) {
    let mut description: Value = read_json(path).unwrap();
    let model = &mut description["model"];
    let is_token = |text: &str| model["vocab"].get(text).is_some();
    let mut merges = Vec::new();
    for pair in model["merges"].as_array().unwrap() {
        let text = [0, 1].map(|half| pair[half].as_str().unwrap()).concat();
        let pairs = text.char_indices().map(|(cut, _)| text.split_at(cut));
        let pairs = pairs.filter(|(left, right)| is_token(left) && is_token(right));
        merges.extend(pairs.map(|pair| json!(pair)));
    }
    model["merges"] = merges.into();
    fs::write(path, description.to_string()).unwrap();
}

fn folder_of(files: impl IntoIterator<Item = (&'static str, Value)>) -> (TempDir, Source) {
    let folder = TempDir::new().unwrap();
    for (name, value) in files {
        fs::write(folder.path().join(name), value.to_string()).unwrap();
    }
    let source = Source::open(folder.path()).unwrap();
    (folder, source)
}

/// By way of the files that an export to a folder would have.
fn through_json(files: TokenizerFiles<'_>) -> Tokenizer {
    let mut companions = SideFiles::default();
    files.add_to(&mut companions).unwrap();
    let (_folder, model) = &folder_of(companions.rewritten);
    TokenizerFiles { model, adapter: None }.open().unwrap()
}

fn behaviour(tokenizer: &Tokenizer) -> Value {
    let texts = table().0.into_iter().chain([" the</s>cat  12 sat\n".to_owned()]);
    // Without an unk_token, transformers drops what these small vocabularies cannot spell.
    let known = |text: String| text.replace(|it| !" \n世éabcefhlstCHT12.,'<>|/_".contains(it), "");
    let ids: Vec<_> = texts.map(|text| tokenizer.encode(&known(text)).unwrap()).collect();
    let decoded: Vec<_> = ids.iter().map(|ids| tokenizer.decode(ids).unwrap()).collect();
    json!([ids, decoded, tokenizer.chat_template()])
}

fn class(name: &str) -> Value {
    json!({"tokenizer_config.json": {"tokenizer_class": name}})
}

#[test]
fn a_tokenizer_is_the_same_in_gguf_and_back_in_a_folder() {
    let legacy =
        json!({"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer", "legacy": true}});
    let older = |name| {
        let mut files = class(name);
        files["tokenizer.json"] = Value::Null;
        files
    };
    let cases = [
        ("byte_level", json!({}), "smollm"),
        ("byte_level", older("GPT2Tokenizer"), "gpt-2"),
        ("byte_level", class("Qwen2Tokenizer"), "qwen2"),
        ("byte_level", older("RobertaTokenizer"), "gpt-2"),
        ("byte_fallback", json!({}), "default"),
        ("byte_fallback", class("LlamaTokenizer"), "default"),
        ("byte_fallback", legacy, "default"),
    ];
    for (base, files, name) in cases {
        let (original, metadata) = export(base, &files, json!({})).unwrap();
        assert_eq!(metadata.get::<&str>(keys::PRE_TOKENIZER).unwrap(), name);
        assert_eq!(metadata.list::<&str>(keys::TOKENS).unwrap()[ROWS - 1..], ["[PAD69]"]);
        assert_eq!(behaviour(&open(&metadata).unwrap()), behaviour(&original), "{files}");
        let back = through_json(TokenizerFiles { model: &source_of(&metadata), adapter: None });
        assert_eq!(behaviour(&back), behaviour(&original), "{files}");
    }
}

#[test]
fn the_class_for_gpt2_does_not_hide_the_pre_tokenizer_of_the_file() {
    let (_, metadata) = export("byte_level", &class("GPT2Tokenizer"), json!({})).unwrap();
    assert_eq!(metadata.get::<&str>(keys::PRE_TOKENIZER).unwrap(), "smollm");
}

#[test]
fn each_pre_tokenizer_is_recognised_from_its_steps() {
    for row in &TABLE {
        let mut companions = SideFiles::default();
        let model = &source_of(&byte_pairs(row.names[0]));
        TokenizerFiles { model, adapter: None }.add_to(&mut companions).unwrap();
        let (_folder, model) = &folder_of(companions.rewritten);
        let again = describe(TokenizerFiles { model, adapter: None }, 24, json!({})).unwrap();
        let found = PreTokenizer::named(again.get(keys::PRE_TOKENIZER).unwrap());
        let found = found.map(|found| (found.patterns, found.ignores_merges));
        assert_eq!(found, Some((row.patterns, row.ignores_merges)));
        assert_eq!(again.get::<bool>(keys::NFC).unwrap(), row.is_nfc);
    }
}

#[test]
fn an_export_keeps_the_end_tokens_and_the_defaults_for_drawing() {
    let generation = json!({
        "eos_token_id": [4, 3, 2], "suppress_tokens": [7], "top_k": 20, "temperature": 0.7,
        "top_p": 0.8, "repetition_penalty": 1.05, "do_sample": true,
    });
    let (_, metadata) = export("byte_level", &class("GPT2Tokenizer"), generation.clone()).unwrap();
    assert_eq!(Value::from(generation_settings(&metadata).unwrap().values), generation);
}

#[test]
fn an_adapters_files_go_over_a_gguf_files() {
    let base = changed(byte_pairs("gpt-2"), |metadata| {
        metadata.set(keys::TEMPLATE, "old");
        metadata.set("tokenizer.chat_template.tool_use", "old");
    });
    let settings =
        json!({"eos_token": "<new>", "chat_template": "a{{ eos_token }}{{ bos_token }}"});
    let (_folder, adapter) = folder_of([("tokenizer_config.json", settings)]);
    let files = TokenizerFiles { model: &source_of(&base), adapter: Some(&adapter) };
    let exported = describe(files, 24, json!({})).unwrap();
    assert!(!exported.has("tokenizer.chat_template.tool_use"));
    for tokenizer in [files.open().unwrap(), open(&exported).unwrap(), through_json(files)] {
        assert_eq!(tokenizer.encode_chat(&[Message::new("user", "")]).unwrap(), [2, 22, 0]);
    }
}

#[test]
fn a_gguf_files_tokenizer_is_passed_on_even_if_it_is_unknown() {
    let files = TokenizerFiles { model: &source_of(&byte_pairs("unheard-of")), adapter: None };
    let exported = describe(files, 24, json!({})).unwrap();
    assert_eq!(format!("{exported:?}"), format!("{:?}", byte_pairs("unheard-of")));
}

#[test]
fn what_gguf_cannot_express_is_refused_by_name() {
    let steps = |key: &str, value: Value| json!({"tokenizer.json": {key: value}});
    let settings = |value: Value| json!({"tokenizer_config.json": value});
    let stripping = json!({"added_tokens_decoder": {"1": {"content": "<pad>", "lstrip": true}}});
    let spaced = json!({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true});
    let model = |vocab: Value, merges: Value| {
        steps(
            "model",
            json!({"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": merges}),
        )
    };
    let vocab = json!({"<unk>": 0, "<s>": 1, "</s>": 2, "a": 3, "b": 4, "c": 5, "bc": 6, "ab": 7, "abc": 8});
    let whole = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    let cases = [
        ("word_piece", json!({}), r#"a "WordPiece" model"#),
        ("byte_level", steps("normalizer", json!({"type": "Lowercase"})), "Lowercase"),
        ("byte_level", steps("pre_tokenizer", whole), "words split by"),
        ("byte_level", settings(spaced), r#""add_prefix_space":true"#),
        ("byte_level", settings(stripping), r#"lstrip on the token "<pad>""#),
        ("byte_level", settings(json!({"split_special_tokens": true})), "split_special_tokens"),
        ("byte_fallback", steps("pre_tokenizer", json!({"type": "Whitespace"})), "Whitespace"),
        ("byte_fallback", settings(json!({"bos_token": "</s>"})), "not just its bos_token"),
        ("byte_fallback", model(vocab, json!(["b c", "a b", "ab c"])), r#"split "abc""#),
        ("byte_fallback", model(json!({"a": ROWS}), json!([])), "the embedding's 70 rows"),
    ];
    for (base, files, words) in cases {
        assert_refused(export(base, &files, json!({})), words);
    }
}
