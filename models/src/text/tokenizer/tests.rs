//! Four tiny tokenizers, altered in each way that `fixtures/tokenizers/cases.jsonl` lists. Its
//! expected values come from transformers.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use serde_json::{Map, Value, from_value, json};
use tempfile::TempDir;
use tokenizers::PostProcessor;

use super::pieces::PIECE_BYTES;
use super::{Encoded, Message, Side, Tokenizer, TokenizerFiles};
use crate::Result;
use crate::source::Source;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tokenizers").join(name)
}

/// The texts, and the cases.
pub(super) fn table() -> (Vec<String>, Vec<Value>) {
    let text = fs::read_to_string(fixture("cases.jsonl")).unwrap();
    let mut rows = text.lines().map(|line| serde_json::from_str(line).unwrap());
    (from_value(rows.next().unwrap()).unwrap(), rows.collect())
}

/// A copy of `base`. Each of `files` takes the keys or the text given, or goes if it is null.
pub(super) fn altered(base: &str, files: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(base)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    for (name, changes) in files.as_object().unwrap() {
        let path = folder.path().join(name);
        match changes {
            Value::Object(changes) => {
                let was = fs::read(&path).unwrap_or("{}".into());
                let mut values: Map<_, _> = serde_json::from_slice(&was).unwrap();
                values.extend(changes.clone());
                fs::write(path, Value::from(values).to_string()).unwrap();
            }
            Value::String(text) => fs::write(path, text).unwrap(),
            _ => fs::remove_file(path).unwrap(),
        }
    }
    folder
}

fn open(case: &Value) -> Result<Tokenizer> {
    let folder = altered(case["base"].as_str().unwrap(), &case["files"]);
    let overrides = case["overrides"].as_object().cloned().unwrap_or_default();
    let model = &Source::open(folder.path())?;
    TokenizerFiles { model, adapter: None }.open_with(&overrides)
}

fn observe(tokenizer: &Tokenizer, texts: &[String], limit: Option<u64>) -> Result<Value> {
    let ids = texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
    let decoded = ids.iter().map(|ids| tokenizer.decode(ids)).collect::<Result<Vec<_>>>()?;
    let chat = tokenizer.render_chat(&[Message::new("user", "")])?;
    let mut result = json!({"ids": ids, "decoded": decoded, "chat": chat});
    if let Some(length) = tokenizer.max_length() {
        result["max_length"] = length.into();
    }
    if let Some(limit) = limit {
        let Encoded { ids, type_ids, offsets, tokens_cut } =
            tokenizer.encode_truncated(&texts[0], Some(&texts[1]), limit as usize)?;
        let offsets: Vec<_> =
            offsets.into_iter().map(|span| span.map(|span| [span.start, span.end])).collect();
        result["pair"] =
            json!({"ids": ids, "type_ids": type_ids, "offsets": offsets, "tokens_cut": tokens_cut});
    }
    Ok(result)
}

#[test]
fn every_file_and_key_has_the_effect_that_it_has_in_transformers() {
    let (texts, cases) = table();
    for case in cases {
        let got = observe(&open(&case).unwrap(), &texts, case["limit"].as_u64()).unwrap();
        assert_eq!(got, case["expected"], "{} with {}", case["base"], case["files"]);
    }
}

fn open_altered(base: &str, files: Value) -> Result<Tokenizer> {
    open(&json!({"base": base, "files": files}))
}

fn with_settings(base: &str, settings: Value) -> Tokenizer {
    open_altered(base, json!({"tokenizer_config.json": settings})).unwrap()
}

/// One for each way of splitting and decoding.
fn each_kind() -> [Tokenizer; 7] {
    let cleaning =
        json!({"tokenizer_class": "BertTokenizer", "clean_up_tokenization_spaces": true});
    [
        with_settings("word_piece", cleaning),
        with_settings("byte_level", json!({"tokenizer_class": "GPT2Tokenizer"})),
        with_settings("byte_level", json!({"tokenizer_class": "Qwen2Tokenizer"})),
        with_settings("byte_fallback", json!({})),
        with_settings("byte_fallback", json!({"tokenizer_class": "LlamaTokenizer"})),
        with_settings("unigram", json!({"tokenizer_class": "XLMRobertaTokenizer"})),
        with_settings("unigram", json!({"clean_up_tokenization_spaces": true})),
    ]
}

#[track_caller]
pub(super) fn assert_refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{words:?} in {message}");
}

#[test]
fn any_tokens_stream_as_the_decoding_of_the_whole_less_that_of_the_prompt() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for tokenizer in each_kind() {
        let vocabulary = tokenizer.inner.get_vocab_size(true) as u32;
        let prompts = ["", "the cat", "世", "sat\n</s></s></s></s></s>"];
        for prompt in prompts.repeat(50).into_iter().map(|text| tokenizer.encode(text).unwrap()) {
            // One id is past the vocabulary, as a padded model's may be.
            let reply: Vec<_> = (0..30).map(|_| random.next_u32() % (vocabulary + 1)).collect();
            let whole = tokenizer.decode(&[&prompt[..], &reply].concat()).unwrap();
            let before = tokenizer.decode(&prompt).unwrap().chars().count();
            let mut stream = tokenizer.stream_after(&prompt);
            let pieces: String = reply.iter().map(|&token| stream.push(token).unwrap()).collect();
            let expected: String = whole.chars().skip(before).collect();
            assert_eq!(pieces + &stream.finish().unwrap(), expected, "{prompt:?} {reply:?}");
        }
    }
}

#[test]
fn a_continuation_keeps_its_first_space() {
    let tokenizer = with_settings("byte_fallback", json!({}));
    let tokens = tokenizer.encode("the cat sat").unwrap();
    let (last, prompt) = tokens.split_last().unwrap();
    assert_eq!(tokenizer.stream_after(prompt).push(*last).unwrap(), " sat");
    assert_eq!(tokenizer.stream().push(*last).unwrap(), "sat");
}

#[test]
fn a_text_in_several_pieces_has_the_tokens_that_it_has_whole() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let words = ["the", "cat", " ", " ", " ", "\n", "12", ".", "世", "é", "</s>", "[SEP]"];
    let mut text = |count| -> String {
        (0..count).map(|_| words[random.next_u32() as usize % words.len()]).collect()
    };
    // The first piece would end in each of these runs.
    let runs = ["", "at", " ", "at?"].map(|run| text(700) + &run.repeat(901) + &text(3_000));
    for (mut tokenizer, text) in each_kind().into_iter().zip(runs.iter().cycle()) {
        assert!(text.len() > 3 * PIECE_BYTES);
        let whole = tokenizer.inner.encode(text.as_str(), false).unwrap();
        let whole = tokenizer.post_processor.process(whole, None, true).unwrap();
        assert!(tokenizer.encode(text).unwrap() == whole.get_ids());

        tokenizer.truncation_side = Side::Left;
        let end = tokenizer.encode_truncated(text, None, 20).unwrap();
        assert_eq!(end.tokens_cut, whole.len() - 20);
        assert_eq!(end.ids[1..], whole.get_ids()[whole.len() - 19..]);
        let (start, stop) = whole.get_offsets()[whole.len() - 2];
        assert_eq!(end.offsets[18], Some(start..stop));
    }
}

#[test]
fn a_text_past_the_context_or_with_no_break_is_refused() {
    let tokenizer = with_settings("word_piece", json!({}));
    let word = "a".repeat(20 * PIECE_BYTES);
    assert_refused(tokenizer.encode(&word), "without a break");
    // Were it read to its end, the long word would be the cause.
    let text = "the cat ".repeat(PIECE_BYTES) + &word;
    assert_refused(tokenizer.with_context_length(100).encode(&text), "context of 100");
}

#[test]
fn case_is_lowered_after_special_tokens_are_found() {
    let mut tokenizer = with_settings("word_piece", json!({}));
    let expected = tokenizer.encode("the cat [SEP]").unwrap();
    assert_ne!(tokenizer.encode("The Cat [SEP]").unwrap(), expected);
    tokenizer.lower_case().unwrap();
    assert_eq!(tokenizer.encode("The Cat [SEP]").unwrap(), expected);
}

#[test]
fn the_newest_version_of_the_file_that_transformers_reads_is_used() {
    let versions = ["tokenizer.4.0.json", "tokenizer.5.1.0.json", "tokenizer.9.0.json"];
    let files = json!({
        "tokenizer_config.json": {"fast_tokenizer_files": versions},
        versions[1]: fs::read_to_string(fixture("unigram/tokenizer.json")).unwrap(),
    });
    let encode = |base, files| open_altered(base, files).unwrap().encode("the cat").unwrap();
    assert_eq!(encode("word_piece", files), encode("unigram", json!({})));
}

#[test]
fn fix_mistral_regex_splits_digits_only_in_a_large_vocabulary_from_before_version_5() {
    let tokens = ["1", "2", "12"].map(str::to_owned).into_iter();
    let tokens: Vec<_> = tokens.chain((0..100_000).map(|id| format!("t{id}"))).collect();
    let encode = |size, version| {
        let vocab: BTreeMap<_, _> = tokens[..size].iter().zip(0..).collect();
        let model = json!({"type": "BPE", "vocab": vocab, "merges": ["1 2"]});
        let described = json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}});
        let files = json!({
            "config.json": {"model_type": "mistral", "transformers_version": version},
            "tokenizer_config.json": {"fix_mistral_regex": true},
            "tokenizer.json": described.to_string(),
        });
        open_altered("byte_level", files).unwrap().encode("12").unwrap()
    };
    assert_eq!(encode(100_001, "4.50.0"), [0, 1]);
    assert_eq!(encode(3, "4.50.0"), [2]);
    assert_eq!(encode(100_001, "5.0.0"), [2]);
}

#[test]
fn a_vocabulary_saved_on_windows_gives_the_same_tokens() {
    for (base, name, model_type) in
        [("word_piece", "vocab.txt", "bert"), ("byte_level", "merges.txt", "gpt2")]
    {
        let clean = fs::read_to_string(fixture(base).join(name)).unwrap();
        let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
        let [clean, saved] = [clean, saved].map(|text| {
            let config = json!({"model_type": model_type});
            let files = json!({"config.json": config, "tokenizer.json": null, name: text});
            open_altered(base, files).unwrap().encode("[PAD] the cat sat cats").unwrap()
        });
        assert_eq!(saved, clean);
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    let bert = json!({"model_type": "bert"});
    for (settings, words) in [
        (json!({"tokenizer_class": "BertJapaneseTokenizer"}), "BertJapaneseTokenizer"),
        (json!({"do_lower_case": "false"}), "do_lower_case"),
        (json!({"truncation_side": "middle"}), "truncation_side"),
        (json!({"sep_token": null}), "sep_token"),
        (json!({"eos_token": 2}), "eos_token"),
        (json!({"added_tokens_decoder": {"7": "cat"}}), "added_tokens_decoder"),
        (json!({"init_inputs": ["other.txt"]}), "init_inputs"),
    ] {
        let files = json!({"config.json": bert, "tokenizer_config.json": settings});
        assert_refused(open_altered("word_piece", files), words);
    }
    let files = json!({"config.json": bert, "tokenizer.json": null, "vocab.txt": "the\ncat"});
    assert_refused(open_altered("word_piece", files), "vocab.txt: none of its lines");
    let files = json!({"tokenizer.json": null, "tokenizer.model": ""});
    assert_refused(open_altered("byte_fallback", files), "save_pretrained");

    let sanitizing = with_settings("byte_fallback", json!({"sanitize_control_tokens": true}));
    let ask = |text| sanitizing.encode_chat(&[Message::new("user", text)]);
    assert!(ask("the cat").is_ok());
    assert_refused(ask("the </s>"), "sanitize_control_tokens");
    let code = with_settings("byte_fallback", json!({"tokenizer_class": "CodeLlamaTokenizer"}));
    assert_refused(code.encode("the <FILL_ME> sat"), "fill_token");
}
