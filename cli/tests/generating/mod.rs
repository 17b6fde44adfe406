//! `generate`'s settings and conversations, and `chat`.

mod prompts;

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::*;

/// Runs a command among the fixtures, with `input` as its standard input.
fn with_input(arguments: &str, input: &str) -> Finished {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorhal"));
    command.args(arguments.split(' ')).current_dir(fixtures()).stdin(File::open(&file).unwrap());
    command.output().unwrap().into()
}

/// Runs `generate` on the `chat` model, with `config` as its `generation_config.json`.
fn generate_with(config: Value, flags: &str) -> Finished {
    let folder = TempDir::new().unwrap();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        fs::copy(fixtures().join("chat").join(name), folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("generation_config.json"), config.to_string()).unwrap();
    tensorhal(folder.path(), &format!("generate . --prompt Count: --json {flags}"))
}

#[test]
fn flags_override_the_models_settings() {
    let config = json!({"stop_strings": "two", "max_new_tokens": 12, "top_k": 1});
    let line = |flags| generate_with(config.clone(), flags).lines().remove(0);
    let greedy = line("--seed 1");
    assert_eq!([&greedy["text"], &greedy["stop"]], [" one two", "stop_string"]);
    assert_eq!(line("--stop never --stop three")["text"], " one two three");
    assert_eq!(line("--stop never")["tokens"].as_array().unwrap().len(), 12);
    assert_eq!(line("--max-tokens 1")["stop"], "max_tokens");
    assert_eq!(line("--temperature 9")["tokens"], greedy["tokens"]);
    assert_ne!(line("--temperature 9 --top-k 0")["tokens"], greedy["tokens"]);
    generate_with(config.clone(), "--top-k 5").assert_refused(&["--temperature"]);
    generate_with(config, "--stop=").assert_refused(&["--stop"]);
}

#[test]
fn an_ignored_setting_gets_a_warning_only_if_it_would_change_tokens() {
    let config = json!({
        "num_beams": 4, "guidance_scale": 1.5, "do_sample": true, "typical_p": 0.5, "top_k": -1,
        "max_length": 20, "stop_strings": "e",
    });
    let warned = |config: &Value, flags| {
        let finished = generate_with(config.clone(), flags);
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        let keys = config.as_object().unwrap().keys().cloned();
        keys.filter(|key| finished.stderr.contains(key)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(warned(&config, "--seed 0"), "num_beams guidance_scale do_sample max_length");
    assert_eq!(
        warned(&config, "--temperature 1 --max-tokens 30"),
        "num_beams guidance_scale typical_p top_k"
    );
    let neutral = json!({
        "num_beams": 1, "guidance_scale": 1.0, "do_sample": false, "typical_p": 1.0, "eta_cutoff": 0,
        "length_penalty": 2.0, "max_length": 4096, "stop_strings": "e", "max_time": null,
    });
    assert_eq!(warned(&neutral, "--seed 0") + &warned(&neutral, "--temperature 1"), "");
}

#[test]
fn chat_replies_as_generate_does_and_computes_only_new_tokens() {
    let flags = "--json --max-tokens 12";
    let typed = "\u{feff}Hello\r\n\r\nWhat day was I born?\r\nHello";
    let chat = with_input(&format!("chat chat --system Hi {flags}"), typed);
    assert_eq!((chat.status, chat.lines().len(), &*chat.stderr), (0, 3, ""));

    let mut messages = vec![json!({"role": "system", "content": "Hi"})];
    let mut last_prompt = 0;
    for (text, line) in ["Hello", "What day was I born?", "Hello"].iter().zip(chat.lines()) {
        let of_generate = "text tokens decode_tokens_per_s stop prefill_tokens_per_s";
        assert_keys(&line, &format!("{of_generate} prompt_tokens cached_tokens"));
        messages.push(json!({"role": "user", "content": text}));
        let conversation = json!({"messages": messages}).to_string();
        let alone = with_input(&format!("generate chat --messages - {flags}"), &conversation);
        assert_eq!(alone.lines()[0]["tokens"], line["tokens"]);
        assert!(line["cached_tokens"].as_u64().unwrap() >= last_prompt);
        last_prompt = line["prompt_tokens"].as_u64().unwrap();
        messages.push(json!({"role": "assistant", "content": line["text"]}));
    }
}

#[test]
fn chat_ends_with_its_input_or_says_that_the_context_is_full() {
    let silent = with_input("chat chat", "");
    assert_eq!((silent.status, &*silent.stdout, &*silent.stderr), (0, "", ""));
    let long = with_input("chat chat", &format!("Hello\n{}\n", "why ".repeat(100)));
    assert_eq!(long.stdout, "Hello there!\n");
    long.assert_refused(&["context is full", "128"]);
    with_input("chat sentences", "").assert_refused(&["no chat template"]);
}

#[test]
fn a_file_of_messages_holds_one_conversation() {
    let generate = |text: String| {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        in_fixtures(&format!("generate chat --messages {}", file.path().display()))
    };
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let line = json!({"id": 1, "messages": messages});
    for text in [format!("{line}\n"), format!("\u{feff}{line:#}"), messages.to_string()] {
        let finished = generate(text);
        assert_eq!(finished.stdout, "Hello there!\n");
        assert!(!finished.stderr.contains("warning"));
    }
    generate(format!("{line}\n{line}")).assert_refused(&["one conversation, got 2"]);
    for key in ["bos_token", "continue_final_message"] {
        let warned = generate(json!({key: true, "messages": messages}).to_string()).stderr;
        assert!(warned.contains(&format!("{key:?} is left out")), "{warned}");
    }
    in_fixtures("generate chat --messages absent").assert_refused(&["absent"]);
    in_fixtures("generate chat --messages - --prompt Hello").assert_refused(&["--prompt"]);
}

#[test]
fn eval_prepares_only_the_questions_that_it_asks() {
    let asked = json!({"role": "user", "content": "Hello"});
    let good = json!({"messages": [asked, {"role": "assistant", "content": "Hello"}]});
    let dataset = NamedTempFile::new().unwrap();
    fs::write(&dataset, format!("{good}\n{}\n", json!({"messages": [asked]}))).unwrap();
    let eval = format!("eval chat --json --stop there --dataset {}", dataset.path().display());
    let first = in_fixtures(&format!("{eval} --examples 1"));
    assert_eq!(first.column("response"), json!(["Hello there"]));
    in_fixtures(&eval).assert_refused(&["line 2", "assistant message"]);
}

#[test]
fn a_rope_base_that_added_scaling_hides_gets_a_warning() {
    let folder = TempDir::new().unwrap();
    for entry in fixtures().join("chat").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let mut warnings = |scaling: Value| {
        config["rope_scaling"] = scaling;
        fs::write(&path, config.to_string()).unwrap();
        let finished = tensorhal(folder.path(), "generate . --prompt Hello --max-tokens 1");
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        finished.stderr.matches("the base is 10000 and not 100;").count()
    };
    assert_eq!(warnings(json!({"rope_type": "linear", "factor": 2.0})), 1);
    assert_eq!(warnings(json!({"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0})), 0);
    assert_eq!(warnings(Value::Null), 0);
}
