//! Which tokens are learned, and in which order.

use std::fs;

use serde_json::json;
use tensorhal_models::{Adapter, Dataset, Message, Question, save_tensors};

use super::*;

const TURNS: [(&str, &str); 4] =
    [("user", "Hi"), ("assistant", "the cat"), ("user", "Why?"), ("assistant", "sat")];

pub(super) fn examples_of(
    checkpoint: &Checkpoint,
    conversations: &[&[(&str, &str)]],
) -> Result<Examples> {
    let lines = conversations.iter().map(|turns| {
        let messages = turns.iter().map(|(role, text)| json!({"role": role, "content": text}));
        format!("{}\n", json!({"messages": Vec::from_iter(messages)}))
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, String::from_iter(lines)).unwrap();
    Examples::from_dataset(&Dataset::open(&file)?, &checkpoint.tokenizer()?, checkpoint.config())
}

/// Each of `sequences` has texts that are given and texts that are learned, by turns.
fn check_learned(template: &str, sequences: &[&[&str]]) {
    let altered = Altered::of("chat").with_bytes("chat_template.jinja", |it| *it = template.into());
    let mut subject = Subject::new(&altered.folder, &CPU);
    let first_step = |subject: &Subject| {
        let step = subject.run(subject.training(scratch()).rank(1).steps(1)).unwrap()[0];
        (step.tokens, step.loss)
    };
    subject.examples = examples_of(&subject.checkpoint, &[&TURNS]).unwrap();
    let got = first_step(&subject);

    let tokenizer = subject.checkpoint.tokenizer().unwrap();
    let width = 100;
    let special_tokens = tokenizer.encode("").unwrap().len();
    let mut ids = Vec::new();
    let mut labels = Vec::new();
    for (row, texts) in sequences.iter().enumerate() {
        for (number, text) in texts.iter().enumerate() {
            for &token in &tokenizer.encode(text).unwrap()[special_tokens..] {
                ids.push(token.into());
                labels.push(if number % 2 == 1 { token.into() } else { IGNORED });
            }
        }
        ids.resize((row + 1) * width, 0);
        labels.resize((row + 1) * width, IGNORED);
    }
    let shape = [sequences.len(), width];
    let config = subject.checkpoint.config();
    subject.examples = Examples::from_tokens(shape, &ids, &labels, None, config).unwrap();
    let want = first_step(&subject);
    assert_eq!(got.0, want.0, "{template}");
    assert_near(got.1, want.1, 1e-6, template);
}

pub(super) fn template(turn: &str, prompt: &str) -> String {
    format!(
        "{{% for m in messages %}}{turn}{{% endfor %}}{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
    )
}

#[test]
fn every_reply_is_learned_as_far_as_the_end_of_its_turn() {
    check_learned(
        &template("{{ m.role[0] }}\n{{ m.content }}<|im_end|>\n", "a\n"),
        &[&[
            "u\nHi<|im_end|>\na\n",
            "the cat<|im_end|>",
            "\nu\nWhy?<|im_end|>\na\n",
            "sat<|im_end|>",
        ]],
    );
}

#[test]
fn a_reply_is_learned_after_its_own_prompt_whatever_the_template_makes_of_it_later() {
    let turn =
        "{{ m.role[0] }}\n{{ '*' if loop.last and m.role != 'user' }}{{ m.content }}<|im_end|>";
    let past = "u\nHi<|im_end|>a\nthe cat<|im_end|>u\nWhy?<|im_end|>a\n";
    check_learned(
        &template(turn, "a\n"),
        &[&["u\nHi<|im_end|>a\n", "*the cat<|im_end|>"], &[past, "*sat<|im_end|>"]],
    );
    check_learned(
        &template("{{ m.role[0] }}\n{{ m.content }}<|im_end|>", "a\n*\n"),
        &[
            &["u\nHi<|im_end|>a\n*\n", "the cat<|im_end|>"],
            &[&format!("{past}*\n"), "sat<|im_end|>"],
        ],
    );
}

#[test]
fn no_token_straddles_a_prompt_and_its_reply() {
    let tokenizer = Checkpoint::open(fixture("chat")).unwrap().tokenizer().unwrap();
    assert!(!tokenizer.encode("a the").unwrap().starts_with(&tokenizer.encode("a ").unwrap()));
    check_learned(
        &template("{{ m.role[0] }} {{ m.content }}<|im_end|>", "a "),
        &[
            &["u Hi<|im_end|>a ", "the cat<|im_end|>"],
            &["u Hi<|im_end|>a the cat<|im_end|>u Why?<|im_end|>a ", "sat<|im_end|>"],
        ],
    );
}

#[test]
fn a_model_gives_the_reply_that_it_was_taught_and_then_stops() {
    let mut subject = Subject::new("chat", &CPU);
    let out = scratch();
    let turns = [("user", "What day was I born?"), ("assistant", "May 5")];
    subject.examples = examples_of(&subject.checkpoint, &[&turns]).unwrap();
    subject.run(subject.training(&out).learning_rate(0.01).steps(30)).unwrap();
    subject.model.set_adapter(&Adapter::open(&out).unwrap()).unwrap();
    let tokenizer = subject.checkpoint.tokenizer().unwrap();
    let question = Question::new(&tokenizer, &turns.map(|(role, text)| Message::new(role, text)));
    let options = subject.checkpoint.generation_options().unwrap();
    let verdict = question.unwrap().ask(&CPU, &subject.model, &options).unwrap();
    assert_eq!((&*verdict.reply, verdict.is_complete), ("May 5", true));
}

#[test]
fn each_epoch_has_every_example_once_in_an_order_of_its_own() {
    let subject = Subject::new("gpt2", &CPU);
    // The examples' lengths tell them apart.
    let order = |seed| {
        let steps = subject.run(subject.training(scratch()).rank(1).batch(1).steps(9).seed(seed));
        Vec::from_iter(steps.unwrap().iter().map(|step| step.tokens))
    };
    let lengths = order(0);
    assert_ne!(lengths, order(1));
    assert!(lengths.chunks(3).any(|epoch| epoch != &lengths[..3]));
    for epoch in lengths.chunks(3) {
        assert!([2, 3, 5].iter().all(|length| epoch.contains(length)), "{lengths:?}");
    }
}

#[test]
fn what_cannot_be_learned_is_refused_by_its_line_or_row() {
    let chat = Checkpoint::open(fixture("chat")).unwrap();
    let long = "x ".repeat(200);
    let too_long = [("user", "Hi"), ("assistant", &long)];
    assert_refused(examples_of(&chat, &[&TURNS, &too_long]), &["line 2", "context of 128"]);
    assert_refused(examples_of(&chat, &[&TURNS, &TURNS[..1]]), &["line 2", "no reply"]);

    let from_tokens = |ids: &[i64], labels: &[i64]| {
        Examples::from_tokens([2, ids.len() / 2], ids, labels, None, chat.config())
    };
    assert_refused(
        from_tokens(&[1, 2, 3, 4], &[1, 2, 3, 300]),
        &["row 1", "label 300, in column 1"],
    );
    assert_refused(from_tokens(&[1, 2, 3, 4], &[1, -1, 3, 4]), &["row 0", "label -1"]);
    assert_refused(from_tokens(&[1, 2, 300, 4], &[1, 2, 3, 4]), &["row 1", "token 300"]);
    assert_refused(
        from_tokens(&[1, 2, 3, 4], &[1, IGNORED, 3, IGNORED]),
        &["nothing to learn from"],
    );
    assert_refused(from_tokens(&[1; 258], &[1; 258]), &["row 0", "129 tokens"]);
    assert_eq!(from_tokens(&[1, 2, 3, 4], &[1, IGNORED, 3, 4]).unwrap().count(), 1);

    let folder = scratch();
    let path = folder.path().join("inputs");
    let ids = CPU.tensor(&SHAPE, &IDS).unwrap();
    let open = |tensors: &[_], name| {
        save_tensors(&path, tensors.iter().copied()).unwrap();
        Examples::open(&path, Checkpoint::open(fixture(name)).unwrap().config())
    };
    let whole = [("input_ids", &ids), ("labels", &ids)];
    assert_eq!(open(&whole, "chat").unwrap().count(), 3);
    assert_refused(open(&whole[..1], "chat"), &["inputs: it has no labels"]);
    assert_refused(open(&whole, "bert"), &["encoder"]);
    assert_refused(open(&whole, "qwen3-sequences"), &["no output layer"]);
    let mask = CPU.ones(&SHAPE, DType::Bool).unwrap();
    assert_refused(open(&[("input_ids", &mask), whole[1]], "chat"), &["input_ids", "got bool"]);
    assert_refused(open(&[whole[0], ("labels", &mask)], "chat"), &["labels", "got bool"]);
    let transposed = ids.transpose(0, 1).unwrap();
    assert_refused(
        open(&[whole[0], ("labels", &transposed)], "chat"),
        &["labels: expected shape [3, 6]"],
    );
}

#[test]
fn a_reply_of_weight_zero_is_not_learned() {
    let mut subject = Subject::new("chat", &CPU);
    let mut first_step = |weights: [serde_json::Value; 2], turns: usize| {
        let mut messages = TURNS.map(|(role, text)| json!({"role": role, "content": text}));
        [messages[1]["weight"], messages[3]["weight"]] = weights;
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json!({"messages": messages[..turns]}).to_string()).unwrap();
        let tokenizer = subject.checkpoint.tokenizer()?;
        let config = subject.checkpoint.config();
        subject.examples = Examples::from_dataset(&Dataset::open(&file)?, &tokenizer, config)?;
        let step = subject.run(subject.training(scratch()).rank(1).steps(1))?[0];
        Result::<_>::Ok((step.tokens, step.loss))
    };
    let first_reply_alone = first_step([json!(null), json!(null)], 2).unwrap();
    assert_eq!(first_step([json!(1), json!(0)], 4).unwrap(), first_reply_alone);
    let both = first_step([json!(1.0), json!(null)], 4).unwrap();
    let second_after_first = first_step([json!(0), json!(1)], 4).unwrap();
    assert_eq!(second_after_first.0, both.0);
    assert_ne!(second_after_first.1, both.1);

    assert_refused(first_step([json!(0), json!(0)], 4), &["no reply"]);
    assert_refused(first_step([json!(0.5), json!(1)], 4), &["message 2", "0 or 1", "0.5"]);
}
