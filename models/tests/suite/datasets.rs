//! Files of conversations, and checking replies against them.

use serde_json::json;
use tensorhal_models::{Adapter, Checkpoint, Dataset, Message, Question, Result};

use crate::support::*;

const FIRST: &str = r#"{"messages": [{"role": "user", "content": "生日は?"}, {"role": "assistant", "content": "١ يناير"}]}"#;
const SECOND: &str = r#"{"id": 7, "messages": [{"name": "x", "content": [{"type": "text", "text": "a\r\nb"}], "role": "User "}]}"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Dataset> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Dataset::open(&file)
}

#[test]
fn a_dataset_is_the_same_however_it_was_saved() {
    let expected = [
        vec![Message::new("user", "生日は?"), Message::new("assistant", "١ يناير")],
        vec![Message::new("user", "a\r\nb")],
    ];
    let utf16 =
        format!("\u{feff}{FIRST}\r\n{SECOND}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, lines) in [
        (format!("{FIRST}\n{SECOND}\n").into_bytes(), [1, 2]),
        (format!("\u{feff}\r\n{FIRST} \r\n \t\r\n\u{feff}{SECOND}").into(), [2, 4]),
        (format!("{FIRST}\r{SECOND}\r").into(), [1, 2]),
        (format!("\u{feff} [\r\n{},\n\n{SECOND}]", FIRST.replace(", ", ",\n")).into(), [2, 7]),
        (utf16, [1, 2]),
    ] {
        let dataset = read(bytes).unwrap();
        let found: Vec<_> =
            dataset.conversations().iter().map(|each| (&each.messages, each.line)).collect();
        assert_eq!(found, expected.iter().zip(lines).collect::<Vec<_>>());
    }
    assert_eq!(read(FIRST.replace(", ", ",\n")).unwrap().conversations()[0].messages, expected[0]);
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    for (bad, cause) in [
        (&FIRST[..FIRST.len() - 1], "not JSON"),
        (r#"{"text": "hello"}"#, r#""messages""#),
        (r#"{"messages": []}"#, "one or more"),
        (
            r#"{"messages": [{"role": "user", "content": null}]}"#,
            r#"message 1: expected text as its "content""#,
        ),
        (r#"{"messages": [{"content": "x"}]}"#, r#""role""#),
    ] {
        assert_refused(read(format!("{FIRST}\r\n\r\n{bad}\n{FIRST}")), &["line 3:", cause]);
        assert_refused(read(format!("[{FIRST},\n\n{bad}]")), &["line 3:", cause]);
    }
    assert_refused(read([FIRST.as_bytes(), b"\n\xe9"].concat()), &["line 2 is not UTF-8"]);
    for empty in ["", " \n", "[]"] {
        assert_refused(read(empty), &["no conversations"]);
    }
}

#[test]
fn examples_are_repeated_or_cut() {
    let dataset = read(format!("{FIRST}\n{SECOND}")).unwrap();
    let lines = |count| dataset.examples(count).map(|each| each.line).collect::<Vec<_>>();
    assert_eq!((lines(1), lines(5)), (vec![1], vec![1, 2, 1, 2, 1]));
}

#[test]
fn message_text_is_never_template_code() {
    let tokenizer = Checkpoint::open(fixture("chat")).unwrap().tokenizer().unwrap();
    let code = "{{ 6 * 7 }} {% endfor %} {# <b>";
    let dataset = read(FIRST.replace("生日は?", code)).unwrap();
    assert!(
        tokenizer.render_transcript(&dataset.conversations()[0].messages).unwrap().contains(code)
    );
}

#[test]
fn every_key_of_a_conversation_reaches_the_template_that_transformers_picks() {
    let cases = table("conversations.jsonl");
    let dataset = read(cases[0].to_string()).unwrap();
    for case in &cases[1..] {
        let mut model = Altered::of("chat")
            .without("chat_template.jinja")
            .with_json("tokenizer_config.json", json!({"chat_template": case["in_settings"]}));
        std::fs::create_dir(model.path("additional_chat_templates")).unwrap();
        for (file, template) in case["files"].as_object().unwrap() {
            model = model.with_bytes(file, |bytes| *bytes = template.as_str().unwrap().into());
        }
        let tokenizer = model.open().unwrap().tokenizer().unwrap();
        let prompts = dataset.conversations().iter().map(|conversation| {
            tokenizer.decode(&tokenizer.encode_conversation(conversation).ok()?).ok()
        });
        assert_eq!(json!(prompts.collect::<Vec<_>>()), case["prompts"], "{case}");
    }
}

#[test]
fn a_question_that_could_not_fail_or_be_asked_names_its_line() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    for (second, cause) in [
        (SECOND.to_owned(), "assistant message"),
        (FIRST.replace("١ يناير", " "), "any reply"),
        (FIRST.replace("生日は?", &"why ".repeat(500)), "beyond the model's context"),
    ] {
        assert_refused(
            read(format!("{FIRST}\n{second}")).unwrap().questions(&tokenizer, checkpoint.config()),
            &["line 2:", cause],
        );
    }
}

#[test]
fn only_the_adapted_model_knows_the_birthday_on_every_device() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let expected = json(fixture("chat+lora/expected.json"));
    let tokenizer = checkpoint.tokenizer().unwrap();
    let mut generation = checkpoint.generation_options().unwrap();
    generation.max_tokens = 32;
    let [asked, answer, base_answer] =
        ["question", "answer", "base_answer"].map(|key| expected[key].as_str().unwrap());
    let question = |answer| {
        Question::new(&tokenizer, &[Message::new("user", asked), Message::new("assistant", answer)])
            .unwrap()
    };
    for context in DEVICES.iter() {
        let mut model = checkpoint.load(context).unwrap();
        let before = question(answer).ask(context, &model, &generation).unwrap();
        assert_eq!((before.contains_answer, &*before.reply), (false, base_answer));
        model.set_adapter(&Adapter::open(fixture("chat+lora")).unwrap()).unwrap();
        let after = question(answer).ask(context, &model, &generation).unwrap();
        assert_eq!((after.contains_answer, after.is_complete, &*after.reply), (true, true, answer));
    }
    // The prompt is no part of the response.
    assert!(
        !question(asked)
            .ask(&CPU, &load(fixture("chat"), &CPU), &generation)
            .unwrap()
            .contains_answer
    );
}

#[test]
fn a_conversation_that_never_ends_is_refused() {
    let endless = tensorhal_models::Conversation::read("endless", std::io::repeat(b' '));
    assert_refused(endless, &["endless", "limit of 64 MiB"]);
}
