//! Saving, resuming, and what a run leaves alone.

use std::fs;

use serde_json::json;
use tensorhal_models::{Adapter, Schedule};

use super::examples::{examples_of, template};
use super::*;

const NEXT_STATE: &str = "training_state.next.safetensors";

fn files(folder: &TempDir) -> [Vec<u8>; 2] {
    [WEIGHTS, STATE].map(|name| fs::read(folder.path().join(name)).unwrap())
}

/// A run that uses every option whose state a resumed run must restore.
fn varied<'a>(subject: &'a Subject, folder: &TempDir) -> Training<'a> {
    let training = subject.training(folder).rank(1).dropout(0.25).batch(2).seed(7).steps(5);
    let training = training.targets(["c_attn"]).learning_rate(0.02).warmup(1);
    training.schedule(Schedule::Cosine).weight_decay(0.1).save_every(1)
}

#[test]
fn a_run_that_was_killed_at_any_point_of_a_save_resumes_bit_for_bit() {
    let subject = Subject::new("gpt2", &CPU);
    let unbroken = scratch();
    let want = losses(subject.run(varied(&subject, &unbroken).resume(true)));
    let killed = scratch();
    let mut trainer = subject.start(varied(&subject, &killed)).unwrap();
    let mut after = |steps| {
        (0..steps).for_each(|_| _ = trainer.step().unwrap());
        files(&killed)
    };
    let [old_weights, old_state] = after(3);
    let [new_weights, new_state] = after(1);
    let kill_points = [
        (&old_weights, None, 2),
        (&old_weights, Some(&new_state), 2),
        (&new_weights, Some(&new_state), 3),
    ];
    for (weights, next_state, steps_done) in kill_points {
        for (name, bytes) in
            [(WEIGHTS, Some(weights)), (STATE, Some(&old_state)), (NEXT_STATE, next_state)]
        {
            if let Some(bytes) = bytes {
                fs::write(killed.path().join(name), bytes).unwrap();
            }
        }
        assert_eq!(losses(subject.run(subject.training(&killed).resume(true))), want[steps_done..]);
        assert!(files(&killed) == files(&unbroken));
        assert_eq!(fs::read_dir(&killed).unwrap().count(), 3);
    }
    assert_eq!(losses(subject.run(varied(&subject, &killed).resume(true))), [0.0; 0]);
}

/// The fixture is two steps of `varied`, and is never made again.
#[test]
fn a_run_that_was_saved_in_the_first_format_resumes() {
    let subject = Subject::new("gpt2", &CPU);
    let saved = Altered::of("gpt2+run");
    let got = losses(subject.run(varied(&subject, &saved.folder).resume(true)));
    let want = losses(subject.run(varied(&subject, &scratch())));
    assert_eq!(got.len(), 3);
    got.iter().zip(&want[2..]).for_each(|(&got, &want)| assert_near(got, want, 1e-5, "resumed"));
}

#[test]
fn a_run_with_a_constant_schedule_can_be_made_longer() {
    let subject = Subject::new("gpt2", &CPU);
    let out = scratch();
    let unbroken = scratch();
    let adapter = Adapter::open(fixture("gpt2+lora")).unwrap();
    let training =
        |folder, steps| subject.training(folder).adapter(&adapter).steps(steps).resume(true);
    subject.run(training(&unbroken, 3)).unwrap();
    subject.run(training(&out, 2)).unwrap();
    assert_eq!(subject.run(training(&out, 3)).unwrap().len(), 1);
    assert!(files(&out) == files(&unbroken));
    assert_refused(training(&out, 2).check(), &["has taken 3 steps"]);
}

#[test]
fn resuming_with_other_settings_is_refused_and_names_the_difference() {
    let mut subject = Subject::new("gpt2", &CPU);
    let saved = Altered::of("gpt2+run");
    let out = &saved.folder;
    let adapter = Adapter::open(fixture("gpt2+lora")).unwrap();
    let before = files(out);
    let same = || subject.training(out).resume(true);
    let cases = [
        (same().steps(9), "the length of the cosine schedule was 5, and is now 9"),
        (
            same().learning_rate(0.5).seed(1),
            "the seed was 7, and is now 1; the learning rate was 0.02",
        ),
        (same().batch(3), "the batch was 2"),
        (same().rank(2), "the rank was 1"),
        (same().targets(["all-linear"]), r#"the targets were ["c_attn"]"#),
        (same().adapter(&adapter), "did not start from this adapter"),
        (same().resume(false), "holds a run"),
    ];
    for (training, words) in cases {
        assert_refused(training.check(), &[words]);
    }
    let tuned = Altered::of("gpt2").with_weights(|all| {
        let last = all.values_mut().next_back().unwrap();
        *last = CPU.mul_scalar(last, 1.5).unwrap();
    });
    assert_refused(
        Subject::new(&tuned.folder, &CPU).training(out).resume(true).check(),
        &["base model"],
    );
    subject.model = load_as("gpt2", &CPU, DType::BF16);
    assert_refused(subject.run(subject.training(out).resume(true)), &["was f32, and is now bf16"]);
    subject.examples =
        Examples::from_tokens(SHAPE, &IDS, &IDS, None, subject.checkpoint.config()).unwrap();
    assert_refused(subject.training(out).resume(true).check(), &["the examples"]);
    assert!(files(out) == before);
}

#[test]
fn a_save_that_was_altered_is_not_resumed() {
    let subject = Subject::new("gpt2", &CPU);
    let saved = || Altered::of("gpt2+run");
    let later = |bytes: &mut Vec<u8>| {
        let key = br#"\"format\":1"#;
        let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
        bytes[at + key.len() - 1] = b'9';
    };
    let cases = [
        (saved().with_bytes(WEIGHTS, |bytes| *bytes.last_mut().unwrap() ^= 1), "has changed since"),
        (
            saved().with_json("adapter_config.json", json!({"lora_alpha": 5})),
            "lora_alpha has changed",
        ),
        (saved().with_bytes(STATE, |bytes| bytes.truncate(100)), "damaged"),
        (saved().with_bytes(STATE, |bytes| _ = bytes.pop()), "damaged"),
        (saved().with_bytes(STATE, later), "a later release"),
        (saved().without(STATE), "cannot be resumed"),
    ];
    for (saved, words) in cases {
        assert_refused(subject.run(subject.training(&saved.folder).resume(true)), &[words]);
    }
}

#[test]
fn nothing_but_another_adapter_is_overwritten_and_only_when_asked() {
    let subject = Subject::new("gpt2", &CPU);
    let old = Altered::of("gpt2+lora");
    let model = Altered::of("gpt2");
    fs::copy(old.path("adapter_config.json"), model.path("adapter_config.json")).unwrap();
    let adapter = Adapter::open(&old.folder).unwrap();
    assert_refused(subject.training(&old.folder).check(), &["exists already"]);
    let over = |altered: &Altered| subject.training(&altered.folder).steps(1).overwrite(true);
    assert_refused(over(&old).adapter(&adapter).check(), &["an input"]);
    assert_refused(over(&model).check(), &["not an adapter's folder"]);

    let mut trainer = subject.start(over(&old).steps(4).save_every(1)).unwrap();
    (0..2).for_each(|_| _ = trainer.step().unwrap());
    assert!(old.path(STATE).exists() && !old.path("io.safetensors").exists());
    fs::copy(fixture("gpt2+run").join(STATE), old.path(STATE)).unwrap();
    assert_refused(trainer.step(), &["exists already"]);
}

#[test]
fn the_template_of_the_first_adapter_goes_with_the_trained_one() {
    let first = Altered::of("gpt2+lora").with_bytes("chat_template.jinja", |it| it.extend(b"own"));
    let subject = Subject::new("gpt2", &CPU);
    let out = scratch();
    let adapter = Adapter::open(&first.folder).unwrap();
    subject.run(subject.training(&out).adapter(&adapter).steps(1)).unwrap();
    assert_eq!(fs::read(out.path().join("chat_template.jinja")).unwrap(), b"own");
}

#[test]
fn weights_that_give_no_finite_loss_are_never_saved() {
    let subject = Subject::new("gpt2", &CPU);
    // The first step of a warm-up changes nothing, so it is the second that does the harm.
    let diverging = |folder: &TempDir| subject.training(folder).warmup(1).learning_rate(1e30);
    let good = scratch();
    subject.run(diverging(&good).steps(1)).unwrap();
    for (steps, when) in [(2, "after step 2"), (5, "at step 3")] {
        let out = scratch();
        let words = [when, "last good adapter, from after step 1"];
        assert_refused(subject.run(diverging(&out).steps(steps).save_every(100)), &words);
        assert!(files(&out)[0] == files(&good)[0]);
    }
}

#[test]
fn a_template_that_tells_the_time_does_not_keep_a_run_from_resuming() {
    let template = template("{{ m.content }}", "{{ strftime_now('%f') }}");
    let altered = Altered::of("chat").with_bytes("chat_template.jinja", |it| *it = template.into());
    let mut subject = Subject::new(&altered.folder, &CPU);
    let out = scratch();
    let mut run = |question, steps| {
        let turns = [("user", question), ("assistant", "sat")];
        subject.examples = examples_of(&subject.checkpoint, &[&turns]).unwrap();
        subject.run(subject.training(&out).rank(1).steps(steps).resume(true))
    };
    run("Hi", 1).unwrap();
    assert_eq!(run("Hi", 2).unwrap().len(), 1);
    assert_refused(run("Ho", 3), &["the examples"]);
}

#[test]
fn a_trainer_is_refused_by_name_in_a_capture_and_goes_on_afterwards() {
    let subject = Subject::new("gpt2", &CPU);
    let want = losses(subject.run(varied(&subject, &scratch())));
    let folder = scratch();
    let mut trainer = subject.start(varied(&subject, &folder)).unwrap();

    let (_, (step, save)) = CPU.capture(|_| Ok((trainer.step(), trainer.save()))).unwrap();
    for (name, error) in [("step", step.unwrap_err()), ("save", save.unwrap_err())] {
        let words = format!("Trainer::{name} on cpu: it cannot be captured");
        assert!(error.to_string().starts_with(&words), "{error}");
    }
    assert_eq!(losses(std::iter::from_fn(|| trainer.step().transpose()).collect()), want);
}

#[test]
fn a_model_with_a_merged_adapter_is_refused() {
    let mut subject = Subject::new("gpt2", &CPU);
    let out = scratch();
    subject.model.set_adapter(&Adapter::open(fixture("gpt2+lora")).unwrap()).unwrap();
    assert!(subject.start(subject.training(&out)).is_ok());
    subject.model.merge_adapter().unwrap();
    assert_refused(subject.start(subject.training(&out)), &["adapter merged into it"]);
}
