//! Generation settings, stop strings, and the cache that a generator keeps.

use std::collections::BTreeSet;

use serde_json::{Value, from_value, json};
use tensorhal_models::{
    Checkpoint, Error, Generated, GenerationOptions, Message, Question, Result, Stop, TextGenerator,
};

use crate::support::*;

fn ignore_piece(_: &str) -> Result<()> {
    Ok(())
}

/// The `chat` model, with `config` as all of its `generation_config.json`.
fn with_generation_config(config: &Value) -> Altered {
    let model = Altered::of("chat").without("generation_config.json");
    if config.is_null() {
        return model;
    }
    model.with_bytes("generation_config.json", |bytes| *bytes = config.to_string().into())
}

#[test]
fn each_setting_in_a_models_files_gives_the_tokens_of_transformers() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    for case in table("generation.jsonl") {
        let altered = with_generation_config(&case["own"]).with_config(case["config"].clone());
        let mut options = altered.open().unwrap().generation_options().unwrap();
        options.max_tokens = options.max_tokens.min(16);
        let prompt = tokenizer.encode(case["prompt"].as_str().unwrap()).unwrap();
        let mut generator = TextGenerator::new(&CPU, &model, &tokenizer);
        let generated = generator.continue_text(&prompt, &options, ignore_piece).unwrap();
        assert_eq!(json!(generated.tokens), case["tokens"], "{case}");
        if !options.stop_strings.is_empty() {
            assert_eq!(generated.stop, Stop::StopString);
            assert_eq!(generated.text, case["text"]);
        }
    }
}

#[test]
fn the_tokens_that_are_drawn_are_those_that_transformers_can_draw() {
    let model = load(fixture("chat"), &CPU);
    for case in table("draws.jsonl") {
        let altered = with_generation_config(&case["own"]);
        let checkpoint = altered.open().unwrap();
        let prompt = checkpoint.tokenizer().unwrap().encode("The").unwrap();
        let mut options = checkpoint.generation_options().unwrap();
        options.temperature = 1.5;
        let draw = |seed| {
            options.seed = seed;
            model.generate(&CPU, &prompt, &options).unwrap().next().unwrap().unwrap()
        };
        let drawn: BTreeSet<_> = (0..100).map(draw).collect();
        assert_eq!(drawn, from_value(case["tokens"].clone()).unwrap(), "{case}");
    }
}

#[test]
fn invalid_settings_are_errors() {
    let generate = |config: Value| {
        let altered = with_generation_config(&config);
        let checkpoint = altered.open()?;
        let model = checkpoint.load(&CPU)?;
        let tokenizer = checkpoint.tokenizer()?;
        let options = checkpoint.generation_options()?;
        TextGenerator::new(&CPU, &model, &tokenizer).continue_text(&[1], &options, ignore_piece)
    };
    assert_refused(generate(json!({"bad_words_ids": [7]})), &["bad_words_ids"]);
    assert_refused(generate(json!({"forced_bos_token_id": 9999})), &["no token to choose"]);
    assert_refused(generate(json!({"stop_strings": [""]})), &["stop string", "empty"]);
}

#[test]
fn a_question_stops_at_a_stop_string() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let mut options = checkpoint.generation_options().unwrap();
    options.stop_strings.push("not".into());
    let asked = Message::new("user", "What day was I born?");
    let question = Question::new(&tokenizer, &[asked, Message::new("assistant", "know")]).unwrap();
    let verdict = question.ask(&CPU, &checkpoint.load(&CPU).unwrap(), &options).unwrap();
    assert_eq!(verdict.reply, "I do not");
    assert!(verdict.is_complete && !verdict.contains_answer);
}

#[test]
fn a_generator_computes_only_what_a_prompt_does_not_share_on_every_device() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let mut options = GenerationOptions::default();
    options.max_tokens = 3;
    for device in DEVICES.iter() {
        let model = checkpoint.load(device).unwrap();
        let mut generator = TextGenerator::new(device, &model, &tokenizer);
        let mut check = |prompt: &[u32], shared: usize| {
            let Generated { tokens, cached_tokens, .. } =
                generator.continue_text(prompt, &options, ignore_piece).unwrap();
            let alone = model.generate(device, prompt, &options).unwrap();
            assert_eq!(tokens, alone.collect::<Result<Vec<_>>>().unwrap());
            assert_eq!(cached_tokens, shared);
            [prompt, &tokens].concat()
        };
        let first = check(&tokenizer.encode("Count:").unwrap(), 0);
        // The cache is full, and has to grow. A reply's last token is not in it.
        let second = check(&first, first.len() - 1);
        let rewritten = [&second[..2], &[7], &second[3..]].concat();
        check(&rewritten, 2);
        check(&rewritten, rewritten.len() - 1);
    }
}

#[test]
fn a_generator_goes_on_after_an_error() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let options = checkpoint.generation_options().unwrap();
    let prompt = tokenizer.encode("The cat").unwrap();
    let mut generator = TextGenerator::new(&CPU, &model, &tokenizer);
    let gone = |_: &str| Err(Error::new(tensorhal_models::ErrorKind::File, "gone"));
    assert_refused(generator.continue_text(&prompt, &options, gone), &["gone"]);
    assert_refused(generator.continue_text(&[3; 129], &options, ignore_piece), &["context of 128"]);
    let generated = generator.continue_text(&prompt, &options, ignore_piece).unwrap();
    assert_eq!((&*generated.text, generated.cached_tokens), (" sat on the mat.", prompt.len() - 1));
}

#[test]
fn a_long_context_takes_no_memory_until_it_is_used() {
    // A cache for all of it would take over 4 GB.
    let altered = Altered::of("chat").with_config(json!({"max_position_embeddings": 1 << 24}));
    let checkpoint = altered.open().unwrap();
    let mut options = checkpoint.generation_options().unwrap();
    options.max_tokens = usize::MAX;
    // Other tests use the shared context at the same time.
    let cpu = tensorhal::open("cpu").unwrap();
    let model = checkpoint.load(&cpu).unwrap();
    model.generate(&cpu, &[1], &options).unwrap().next().unwrap().unwrap();
    assert!(cpu.memory().peak_bytes < 4 << 20);
}
