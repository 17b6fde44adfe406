//! Settings, heads and files that tell one model from another of the same weights.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_models::{Adapter, Batch, Checkpoint, GenerationOptions};

use crate::support::*;

#[test]
fn each_change_to_the_settings_gives_the_logits_that_it_gives_in_transformers() {
    let table = json(fixture("config-changes.json"));
    let tokens: Vec<u32> = serde_json::from_value(table["tokens"].clone()).unwrap();
    for case in table["cases"].as_array().unwrap() {
        let name = case["model"].as_str().unwrap().to_owned().leak();
        let altered = Altered::of(name).with_config(case["changes"].clone());
        let want: Vec<f32> = serde_json::from_value(case["logits"].clone()).unwrap();
        let want = CPU.tensor(&[1, 1, want.len()], &want).unwrap();
        for device in DEVICES.iter() {
            let model = altered.open().unwrap().loader(device).dtype(DType::F32).run().unwrap();
            let logits = model.forward(device, &Batch::new(&[&tokens])).unwrap().logits.unwrap();
            let last = logits.slice(1, tokens.len() - 1..).unwrap();
            let error = difference(&last.slice(2, ..want.elements()).unwrap(), &want);
            assert!(
                error < TOLERANCE,
                "{name} with {} on {}: {error}",
                case["changes"],
                device.device()
            );
        }
    }
}

#[test]
fn the_context_length_follows_rope_scaling_and_position_offsets() {
    let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64});
    let stretched = Altered::of("qwen3").with_config(json!({"rope_scaling": yarn}));
    assert_eq!(stretched.open().unwrap().config().context_length, 256);

    let roberta = load(fixture("roberta"), &CPU);
    assert!(roberta.forward(&CPU, &Batch::new(&[[5; 30]])).is_ok());
    assert_refused(roberta.forward(&CPU, &Batch::new(&[[5; 31]])), &["context of 30"]);
}

#[test]
fn settings_of_the_newer_architectures_that_cannot_be_honoured_are_refused_by_name() {
    for (name, key, value) in [
        ("qwen3", "per_layer_config", json!({"0": {"rms_norm_eps": 1.0}})),
        ("qwen3", "configuration_files", json!(["config.5.0.0.json"])),
        ("gemma3", "rope_parameters", json!({"rope_theta": 5.0})),
        ("gemma3", "layer_types", json!(["full_attention", "linear_attention"])),
        ("roberta", "is_decoder", json!(true)),
        ("distilbert-tokens", "id2label", json!({"0": "a", "1": "b", "5": "c"})),
        ("distilbert-tokens", "num_labels", json!(1u64 << 40)),
    ] {
        assert_refused(Altered::of(name).with_config(json!({key: value})).open(), &[key]);
    }
}

#[test]
fn the_settings_may_name_the_weights_and_an_export_then_names_its_own() {
    for (name, file, new_name) in [
        ("gpt2", "model.safetensors", "tuned.safetensors"),
        ("llama3", "model.safetensors.index.json", "tuned.safetensors.index.json"),
    ] {
        let altered = Altered::of(name).with_config(json!({"transformers_weights": new_name}));
        assert_refused(altered.open(), &[new_name]);
        fs::rename(altered.path(file), altered.path(new_name)).unwrap();
        fs::copy(fixture("qwen2/model.safetensors"), altered.path("model.safetensors")).unwrap();
        assert!(altered.error() < TOLERANCE);

        let folder = TempDir::new().unwrap();
        let checkpoint = altered.open().unwrap();
        checkpoint.export(&checkpoint.load(&CPU).unwrap(), &folder).unwrap();
        assert!(error_on(name, &load(&folder, &CPU), &CPU) < TOLERANCE);
    }
}

#[test]
fn a_decoder_that_was_saved_for_embedding_runs_without_an_output_layer() {
    let headless = Altered::of("mistral").with_weights(|all| _ = all.remove("lm_head.weight"));
    assert_refused(headless.open(), &["lm_head.weight"]);
    let bare = headless.with_config(json!({"architectures": ["MistralModel"]}));
    let models = [load(&bare.folder, &CPU), load(fixture("mistral"), &CPU)];
    let [got, want] =
        models.each_ref().map(|model| model.forward(&CPU, &Batch::new(&[[5, 6]])).unwrap());
    assert!(got.logits.is_none());
    assert_eq!(difference(&got.last_hidden_state, &want.last_hidden_state), 0.0);
    let reply = models[0].generate(&CPU, &[5], &GenerationOptions::default());
    assert_refused(reply.and_then(|mut reply| reply.next().unwrap()), &["no output layer"]);
}

#[test]
fn a_decoder_classifies_by_its_last_token_that_is_not_padding() {
    let altered = Altered::of("qwen3-sequences").with_config(json!({"pad_token_id": 9}));
    let model = load(&altered.folder, &CPU);
    let batch = Batch::new(&[vec![5, 9, 6], vec![5, 9, 6, 9, 9], vec![5, 9]]);
    let logits = model.forward(&CPU, &batch).unwrap().logits.unwrap();
    let [plain, padded, shorter] = [0, 1, 2].map(|row| logits.slice(0, row..=row).unwrap());
    assert!(difference(&padded, &plain) < TOLERANCE && difference(&shorter, &plain) > 0.01);
}

#[test]
fn an_adapter_beside_the_weights_is_applied_once_unless_another_is_given() {
    let altered = Altered::of("gpt2");
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::copy(fixture("gpt2+lora").join(file), altered.path(file)).unwrap();
    }
    let checkpoint = altered.open().unwrap();
    let same = Adapter::open(&altered.folder).unwrap();
    let loader = || checkpoint.loader(&CPU);
    for loader in [
        loader(),
        loader().adapter(&same),
        loader().merge_adapter(None),
        loader().merge_adapter(&same),
    ] {
        let model = loader.run().unwrap();
        assert!(error_on("gpt2+lora", &model, &CPU) < TOLERANCE);
    }
    let mut model = checkpoint.load(&CPU).unwrap();
    let folder = TempDir::new().unwrap();
    checkpoint.export(&model, &folder).unwrap();
    assert!(error_on("gpt2+lora", &load(&folder, &CPU), &CPU) < TOLERANCE);
    model.remove_adapter();
    assert!(error_on("gpt2", &model, &CPU) < TOLERANCE);

    let weightless = altered.without("model.safetensors");
    assert_refused(Checkpoint::open(&weightless.folder), &["an adapter, not a model"]);
}
