//! Tokenizers, chat templates and generation.

use serde_json::{Value, from_value, json};
use tensorhal_models::{Checkpoint, GenerationOptions, Message, Result, Tokenizer};

use crate::support::*;

fn messages(case: &Value) -> Vec<Message> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    case["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| Message::new(text(&each["role"]), text(&each["content"])))
        .collect()
}

fn cases(key: &str) -> Vec<Value> {
    from_value(json(fixture("chat/expected.json"))[key].take()).unwrap()
}

#[test]
fn chats_are_rendered_as_transformers_renders_them_wherever_the_template_is_kept() {
    let template = std::fs::read_to_string(fixture("chat/chat_template.jinja")).unwrap();
    let within = |value| {
        Altered::of("chat")
            .without("chat_template.jinja")
            .with_json("tokenizer_config.json", json!({"chat_template": value}))
    };
    let from_windows = Altered::of("chat")
        .with_bytes("chat_template.jinja", |bytes| *bytes = template.replace('\n', "\r\n").into());
    for model in [
        Altered::of("chat"),
        from_windows,
        within(json!(template)),
        within(json!([{"name": "default", "template": template}])),
    ] {
        let tokenizer = model.open().unwrap().tokenizer().unwrap();
        for case in cases("conversations") {
            let messages = messages(&case);
            let adds_prompt = case["add_generation_prompt"] == true;
            let render =
                if adds_prompt { Tokenizer::render_chat } else { Tokenizer::render_transcript };
            assert_eq!(json!(render(&tokenizer, &messages).unwrap()), case["text"]);
            assert!(
                !adds_prompt || json!(tokenizer.encode_chat(&messages).unwrap()) == case["ids"]
            );
        }
        for case in cases("refused") {
            assert_refused(
                tokenizer.encode_chat(&messages(&case)),
                &[case["error"].as_str().unwrap()],
            );
        }
    }
}

#[test]
fn a_template_that_is_missing_or_never_ends_is_an_error() {
    let ask =
        |model: Altered| model.open()?.tokenizer()?.encode_chat(&[Message::new("user", "Hello")]);
    assert_refused(ask(Altered::of("chat").without("chat_template.jinja")), &["no chat template"]);
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert_refused(
        ask(Altered::of("chat").with_bytes("chat_template.jinja", |bytes| *bytes = endless.into())),
        &["chat template", "fuel"],
    );
}

#[test]
fn a_damaged_tokenizer_is_an_error_that_names_its_file() {
    let mut template = json(fixture("sentences/tokenizer.json"))["post_processor"].take();
    template["special_tokens"] = json!({});
    let normalizer = json!({"type": "Precompiled", "precompiled_charsmap": null});
    for change in [json!({"post_processor": template}), json!({"normalizer": normalizer})] {
        let altered = Altered::of("sentences")
            .with_json("tokenizer.json", change)
            .with_json("tokenizer_config.json", json!({"tokenizer_class": "TokenizersBackend"}));
        assert_refused(altered.open().unwrap().tokenizer(), &["tokenizer.json", "damaged"]);
    }
}

#[test]
fn greedy_replies_match_and_stream_whole_characters_on_every_device() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let mut generation = checkpoint.generation_options().unwrap();
    for (device, case) in DEVICES
        .iter()
        .flat_map(|device| cases("generations").into_iter().map(move |case| (device, case)))
    {
        let model = checkpoint.load(device).unwrap();
        let text = case["prompt"].as_str().unwrap();
        let prompt = if case["chat"] == true {
            tokenizer.encode_chat(&[Message::new("user", text)])
        } else {
            tokenizer.encode(text)
        }
        .unwrap();
        generation.max_tokens = from_value(case["max_new_tokens"].clone()).unwrap();
        let tokens: Vec<_> =
            model.generate(device, &prompt, &generation).unwrap().map(Result::unwrap).collect();
        assert_eq!(
            (json!(prompt), json!(tokens)),
            (case["prompt_ids"].clone(), case["new_ids"].clone())
        );

        let mut stream = tokenizer.stream();
        let pieces: String = tokens.iter().map(|&token| stream.push(token).unwrap()).collect();
        assert_eq!(json!(pieces + &stream.finish().unwrap()), case["text"]);
    }
}

#[test]
fn sampling_follows_its_seed_and_ends_with_the_context() {
    let model = load(fixture("llama3"), &CPU);
    let sample = |prompt: &[u32], seed| {
        let mut generation = GenerationOptions::default();
        generation.temperature = 2.0;
        generation.top_p = 0.95;
        generation.seed = seed;
        model.generate(&CPU, prompt, &generation)?.collect::<Result<Vec<_>>>()
    };
    let [first, again, other] = [1, 1, 2].map(|seed| sample(&[3; 100], seed).unwrap());
    assert!(first == again && first != other && first.len() == 29);
    assert_refused(sample(&[3; 129], 0), &["prompt's 129 tokens", "context of 128"]);
    assert_refused(sample(&[], 0), &["no tokens"]);
}
