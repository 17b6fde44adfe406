//! Losses, gradients and the options that change them.

use std::fs;

use serde_json::json;
use tensorhal::Quantization;
use tensorhal_models::{Adapter, Batch, Schedule, save_tensors};

use super::*;

/// Transformers' loss, from the logits of a model that applies the adapter in `folder`.
fn loss_with(subject: &mut Subject, folder: &Path) -> f64 {
    subject.model.set_adapter(&Adapter::open(folder).unwrap()).unwrap();
    let batch = Batch::padded(SHAPE, &IDS).unwrap().with_attention_mask(&MASK).unwrap();
    let logits = subject.model.forward(&subject.context, &batch).unwrap().logits.unwrap();
    let logits = logits.to_f32_vec().unwrap();
    let rows = logits.chunks(subject.checkpoint.config().vocab_size).zip(&LABELS[1..]).enumerate();
    let counted = rows.filter(|&(at, (_, &label))| label != IGNORED && (at + 1) % SHAPE[1] > 0);
    let token_losses = counted.map(|(_, (row, &label))| {
        row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln()
            - f64::from(row[label as usize])
    });
    let token_losses: Vec<_> = token_losses.collect();
    token_losses.iter().sum::<f64>() / token_losses.len() as f64
}

/// Checks a step's loss against the forward pass, and its gradient against a central difference.
fn check_step(subject: &mut Subject, first: &Path, case: &str) {
    let adapter = Adapter::open(first).unwrap();
    let out = scratch();
    let training = subject.training(&out).adapter(&adapter).steps(1).clip(0.0);
    let step = subject.run(training.tokens_per_pass(5)).unwrap()[0];
    assert_near(step.loss, loss_with(subject, first), 1e-5, case);

    let weights = tensors(first.join(WEIGHTS));
    let state = tensors(out.path().join(STATE));
    assert!(weights.keys().eq(tensors(out.path().join(WEIGHTS)).keys()), "{case}");
    let config = "adapter_config.json";
    assert_eq!(json(out.path().join(config)), json(first.join(config)), "{case}");
    // A and B are checked separately, so that the larger gradients do not hide the smaller.
    for kind in ["_A", "_B"] {
        let gradient = |name: &String| {
            // After one step, Adam's first moment is a tenth of the gradient.
            let scale = if name.contains(kind) { 10.0 } else { 0.0 };
            CPU.mul_scalar(&state[&format!("{name}.exp_avg")], scale).unwrap()
        };
        let values = weights.keys().flat_map(|name| gradient(name).to_f32_vec().unwrap());
        let norm = values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let distance = 2e-3 / norm.max(0.2);
        let [ahead, behind] = [distance, -distance].map(|distance| {
            let moved = weights.iter().map(|(name, weight)| {
                let change = CPU.mul_scalar(&gradient(name), distance / norm).unwrap();
                (name.as_str(), CPU.add(&CPU.cast(weight, DType::F32).unwrap(), &change).unwrap())
            });
            let moved: Vec<_> = moved.collect();
            save_tensors(out.path().join(WEIGHTS), moved.iter().map(|(name, it)| (*name, it)))
                .unwrap();
            loss_with(subject, out.path())
        });
        assert_near((ahead - behind) / (2.0 * distance), norm, 1e-2, case);
    }
}

#[test]
fn a_peft_adapters_loss_and_gradient_match_the_forward_pass() {
    for name in ["gpt2+lora", "llama3+lora", "llama-linear+head", "mistral+embedding"] {
        let (base, _) = name.split_once('+').unwrap();
        check_step(&mut Subject::new(base, &CPU), &fixture(name), name);
    }
}

#[test]
fn every_kind_of_decoder_learns_with_a_new_adapter() {
    for name in ["gemma3", "qwen3", "megatron-gpt", "gguf-llama3/tiny-Q4_K_M.gguf"] {
        let mut subject = Subject::new(name, &CPU);
        let out = scratch();
        let losses =
            losses(subject.run(subject.training(&out).rank(2).steps(2).learning_rate(0.01)));
        assert!(losses[1] < losses[0], "{name}: {losses:?}");
        check_step(&mut subject, out.path(), name);
    }
}

#[test]
fn devices_passes_and_recomputation_change_only_rounding() {
    let adapter = Adapter::open(fixture("llama3+lora")).unwrap();
    let run = |context, tokens: Option<usize>, recomputes| {
        let subject = Subject::new("llama3", context);
        let out = scratch();
        let training = subject.training(&out).adapter(&adapter).steps(2).learning_rate(0.01);
        subject.run(training.tokens_per_pass(tokens).recompute(recomputes)).unwrap()[1]
    };
    let want = run(&CPU, None, false);
    let others = DEVICES.iter().map(|context| (context, None, true));
    for (context, tokens, recomputes) in others.chain([(&*CPU, Some(1), false)]) {
        let got = run(context, tokens, recomputes);
        assert_near(got.loss, want.loss, 1e-4, context.device());
        assert_near(got.gradient_norm, want.gradient_norm, 1e-3, context.device());
    }
}

#[test]
fn narrow_and_quantised_bases_train_as_their_floats_do() {
    let mut subject = Subject::new("gpt2", &CPU);
    let second = |subject: &Subject| {
        subject.run(subject.training(scratch()).steps(2).learning_rate(0.002)).unwrap()[1]
    };
    let want = second(&subject);
    let kinds = [(DType::F16, None), (DType::BF16, None), (DType::F32, Some(Quantization::Q8_0))];
    for (dtype, scheme) in kinds {
        subject.model =
            subject.checkpoint.loader(&CPU).dtype(dtype).quantize(scheme).run().unwrap();
        let got = second(&subject);
        let case = format!("{dtype} {scheme:?}");
        assert_near(got.loss, want.loss, 0.02, &case);
        assert_near(got.gradient_norm, want.gradient_norm, 0.1, &case);
    }
}

#[test]
fn dropout_depends_on_the_seed_and_the_step_and_is_the_same_when_recomputed() {
    let config = json!({"lora_dropout": 0.5});
    let altered = Altered::of("llama3+lora").with_json("adapter_config.json", config);
    let subject = Subject::new("llama3", &CPU);
    let adapter = Adapter::open(&altered.folder).unwrap();
    let run = |seed, recomputes| {
        let training = subject.training(scratch()).adapter(&adapter).learning_rate(0.0).steps(2);
        subject.run(training.seed(seed).recompute(recomputes)).unwrap()
    };
    let steps = run(1, false);
    let recomputed = run(1, true);
    assert_ne!(steps[0].loss, steps[1].loss);
    assert_ne!(steps[0].loss, run(2, false)[0].loss);
    assert_eq!(steps[1].loss, recomputed[1].loss);
    assert_near(recomputed[1].gradient_norm, steps[1].gradient_norm, 1e-5, "recomputed");
}

#[test]
fn the_rate_follows_the_schedules_of_transformers() {
    let subject = Subject::new("gpt2", &CPU);
    let cases = [
        (Schedule::Constant, [0.0, 0.5, 1.0, 1.0, 1.0]),
        (Schedule::Linear, [0.0, 0.5, 1.0, 2.0 / 3.0, 1.0 / 3.0]),
        (Schedule::Cosine, [0.0, 0.5, 1.0, 0.75, 0.25]),
    ];
    for (schedule, shares) in cases {
        let training = subject.training(scratch()).rank(1).steps(5).warmup(2).learning_rate(0.01);
        let steps = subject.run(training.schedule(schedule)).unwrap();
        for (step, share) in steps.iter().zip(shares) {
            assert_near(step.learning_rate, 0.01 * share, 1e-12, schedule.name());
        }
        assert!(steps[0].loss == steps[1].loss && steps[2].loss < steps[1].loss);
    }
}

#[test]
fn a_new_adapter_is_named_and_initialised_as_in_peft() {
    let subject = Subject::new("gpt2", &CPU);
    let out = scratch();
    let targets = ["wte", "1.mlp.c_proj", "lm_head"];
    subject.start(subject.training(&out).targets(targets)).unwrap().save().unwrap();
    let saved = tensors(out.path().join(WEIGHTS));
    let hidden = subject.checkpoint.config().hidden_size as f64;
    // A uniform draw within b of 0 has a mean square of b²/3.
    let mean_squares = [
        ("lm_head.lora_A.weight", 1.0 / (3.0 * hidden)),
        ("lm_head.lora_B.weight", 0.0),
        (
            "transformer.h.1.mlp.c_proj.lora_A.weight",
            1.0 / (3.0 * subject.checkpoint.config().mlp_size as f64),
        ),
        ("transformer.h.1.mlp.c_proj.lora_B.weight", 0.0),
        ("transformer.wte.lora_embedding_A", 0.0),
        ("transformer.wte.lora_embedding_B", 1.0),
    ];
    assert_eq!(saved.len(), mean_squares.len());
    for (name, want) in mean_squares {
        let values = saved[&format!("base_model.model.{name}")].to_vec::<f32>().unwrap();
        let sum: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
        assert_near(sum / values.len() as f64, want, 0.2, name);
    }

    subject.start(subject.training(&out).overwrite(true)).unwrap().save().unwrap();
    let config = json(out.path().join("adapter_config.json"));
    assert_eq!(config["target_modules"], json!(["c_attn", "c_fc", "c_proj"]));
    assert_eq!(config["fan_in_fan_out"], true);
}

#[test]
fn the_padding_token_of_an_adapted_embedding_learns_nothing_as_in_peft() {
    let altered = Altered::of("mistral").with_config(json!({"pad_token_id": 9}));
    let subject = Subject::new(&altered.folder, &CPU);
    let out = scratch();
    subject.run(subject.training(&out).targets(["embed_tokens"]).rank(1).steps(1)).unwrap();
    let a =
        &tensors(out.path().join(WEIGHTS))["base_model.model.model.embed_tokens.lora_embedding_A"];
    let a = a.to_vec::<f32>().unwrap();
    assert!(a[9] == 0.0 && a[5] != 0.0);
}

#[test]
fn invalid_options_are_refused_before_anything_is_written() {
    let subject = Subject::new("llama3", &CPU);
    let out = scratch();
    let [own, foreign] = ["llama3+lora", "gpt2+lora"].map(|it| Adapter::open(fixture(it)).unwrap());
    let new = || subject.training(&out);
    let targets = |names: &[&str]| new().targets(names.iter().copied());
    let cases = [
        (new().rank(0), "the rank"),
        (new().alpha(f64::NAN), "alpha"),
        (new().dropout(1.0), "the dropout"),
        (new().steps(0), "the steps"),
        (new().batch(0), "the batch"),
        (new().learning_rate(-1.0), "the learning rate"),
        (new().save_every(0), "between saves"),
        (targets(&["q_proj", "proj"]), "\"proj\" is not a linear layer"),
        (targets(&["input_layernorm"]), "which has down_proj, embed_tokens"),
        (targets(&["all-linear", "lm_head"]), "got both"),
        (new().adapter(&own).rank(4), "keeps its own rank"),
        (new().adapter(&foreign), "does not fit"),
    ];
    for (training, words) in cases {
        assert_refused(training.check(), &[words]);
    }
    assert_refused(new().start(&CPU, &load(fixture("qwen2"), &CPU)), &["was not loaded from"]);
    assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
}
