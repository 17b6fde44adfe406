//! Sentence embeddings, whose expected values come from sentence-transformers.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use serde_json::{Value, from_value, json};
use tensorhal::{Context, DType, Tensor};
use tensorhal_models::{Checkpoint, Result, Weights};

use crate::support::*;

const TRANSFORMER: &str = "sentence_bert_config.json";
const MODEL: &str = "config_sentence_transformers.json";
const DENSE_WEIGHTS: &str = "2_Dense/model.safetensors";

/// A fixture with changes, as `fixtures/make/embedders.py` describes them.
#[derive(Deserialize)]
struct Case {
    name: String,
    model: String,
    changes: Value,
}

fn cases() -> Vec<Case> {
    from_value(json(fixture("embedders/cases.json"))["cases"].take()).unwrap()
}

fn case(name: &str) -> Altered {
    cases().into_iter().find(|case| case.name == name).unwrap().folder()
}

impl Case {
    fn folder(&self) -> Altered {
        changed(Altered::of(if self.model == "chat" { "chat" } else { "sentences" }), &self.changes)
    }
}

fn changed(model: Altered, changes: &Value) -> Altered {
    changes.as_object().unwrap().iter().fold(model, |model, (file, change)| {
        fs::create_dir_all(model.path(file).parent().unwrap()).unwrap();
        let contents = match change {
            Value::Null => return model.without(file),
            Value::Object(_) if model.path(file).exists() => {
                return model.with_json(file, change.clone());
            }
            Value::String(text) if file.ends_with(".jinja") => text.clone().into(),
            Value::String(weights) => fs::read(fixture("embedders").join(weights)).unwrap(),
            other => other.to_string().into(),
        };
        model.with_bytes(file, |bytes| *bytes = contents)
    })
}

fn embed(checkpoint: &Checkpoint, context: &Context) -> Result<Tensor> {
    let texts: Vec<String> =
        from_value(json(fixture("embedders/cases.json"))["texts"].take()).unwrap();
    let embeddings = checkpoint.embedder()?.embed(context, &checkpoint.load(context)?, &texts)?;
    let values: Vec<_> = embeddings.into_iter().flat_map(|embedding| embedding.values).collect();
    Ok(CPU.tensor(&[texts.len(), values.len() / texts.len()], &values)?)
}

fn expected() -> BTreeMap<String, Tensor> {
    tensors(fixture("embedders/expected.safetensors"))
}

#[track_caller]
fn assert_matches(name: &str, checkpoint: Result<Checkpoint>, context: &Context) {
    let got = checkpoint.and_then(|checkpoint| embed(&checkpoint, context));
    let got = got.unwrap_or_else(|error| panic!("{name}: {error}"));
    let error = difference(&got, &expected()[name]);
    assert!(error < TOLERANCE, "{name}, on {}: {error}", context.device());
}

#[track_caller]
fn assert_export_matches(name: &str, original: &Altered) {
    let checkpoint = original.open().unwrap();
    let export = tempfile::tempdir().unwrap();
    checkpoint.export(&checkpoint.load(&CPU).unwrap(), &export).unwrap();
    assert!(export.path().join("model.safetensors").exists());
    assert_matches(name, Checkpoint::open(&export), &CPU);
}

#[test]
fn each_module_and_setting_gives_what_sentence_transformers_gives() {
    for case in cases() {
        assert_matches(&case.name, case.folder().open(), &CPU);
    }
}

#[test]
fn layers_run_on_every_device() {
    for device in DEVICES.iter() {
        for name in ["dense", "activation.Sigmoid", "residuals", "layer norm", "layers on tokens"] {
            assert_matches(name, case(name).open(), device);
        }
    }
}

#[test]
fn an_export_keeps_every_module_and_setting() {
    for name in ["layer norm", "layers on tokens", "older file", "truncate_dim", "system message"] {
        assert_export_matches(name, &case(name));
    }
}

#[test]
fn a_transformer_may_have_a_folder_of_its_own() {
    let model = case("older file");
    let mut modules = json(model.path("modules.json"));
    modules[0]["path"] = json!("0_Transformer");
    let model = changed(model, &json!({"modules.json": modules}));
    assert_refused(model.open().unwrap().embedder(), &["Transformer", "another model"]);

    fs::create_dir(model.path("0_Transformer")).unwrap();
    for file in [
        "config.json",
        "model.safetensors",
        "sentence_xlnet_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ] {
        fs::rename(model.path(file), model.path("0_Transformer").join(file)).unwrap();
    }
    assert_matches("older file", model.open(), &CPU);
    assert!(Weights::open(&model.folder).unwrap().names().any(|name| name.contains("layer.1")));
    let model = changed(model, &json!({"config.json": {"__version__": "1.2.0"}}));
    assert_export_matches("older file", &model);
}

#[test]
fn an_unsupported_setting_is_refused_by_name() {
    let text = |entry| json!({"modality_config": {"text": entry}});
    let processing = |arguments| json!({"processing_kwargs": {"text": arguments}});
    for (file, change, words) in [
        (TRANSFORMER, json!({"transformer_task": "fill-mask"}), "transformer_task"),
        (TRANSFORMER, json!({"tokenizer_name_or_path": "a/b"}), "tokenizer_name_or_path"),
        (TRANSFORMER, json!({"max_seq_length": -1}), "max_seq_length = -1"),
        (TRANSFORMER, json!({"module_output_name": "scores"}), "module_output_name"),
        (TRANSFORMER, json!({"modality_config": {"image": {}}}), "modality_config"),
        (TRANSFORMER, text(json!({"method": "encode"})), "text: method"),
        (TRANSFORMER, text(json!({"method_output_name": "pooler_output"})), "pooler_output"),
        (TRANSFORMER, json!({"config_args": {"num_hidden_layers": 1}}), "args: num_hidden_layers"),
        (TRANSFORMER, json!({"model_kwargs": {"variant": "fp16"}}), "model_kwargs: variant"),
        (TRANSFORMER, json!({"model_args": {"dtype": "int8"}}), "model_args: dtype"),
        (TRANSFORMER, processing(json!({"stride": 2})), "processing_kwargs: stride"),
        (TRANSFORMER, processing(json!({"truncation": "only_second"})), "truncation"),
        (MODEL, json!({"default_prompt_name": "topic"}), "\"topic\" is not in prompts"),
        (MODEL, json!({"truncate_dim": 0}), "truncate_dim"),
        ("1_Pooling/config.json", json!({"pooling_mode": []}), "pooling_mode"),
        ("1_Pooling/config.json", json!({"pooling_mode": ["mean", "median"]}), "median"),
        ("1_Pooling/config.json", json!({"pooling_mode_median": true}), "pooling_mode_median"),
        ("2_Dense/config.json", json!({"in_features": 48}), "is given 24 features"),
        ("2_Dense/config.json", json!({"activation_function": "torch.nn.Mish"}), "Mish"),
        ("2_Dense/config.json", json!({"activation_function": "mine.Tanh"}), "mine.Tanh"),
        ("2_Dense/config.json", json!({"module_output_name": "scores"}), "module_output_name"),
        ("3_Normalize/config.json", json!({"module_input_name": "scores"}), "module_input_name"),
    ] {
        let model = changed(case("dense"), &json!({file: change}));
        assert_refused(model.open().unwrap().embedder(), &[file, words]);
    }
}

#[test]
fn an_invalid_or_unsupported_list_of_modules_is_refused() {
    let refusal = |change: fn(&mut Vec<Value>)| {
        let model = case("dense");
        let mut modules = from_value(json(model.path("modules.json"))).unwrap();
        change(&mut modules);
        changed(model, &json!({"modules.json": modules})).open().unwrap().embedder()
    };
    assert_refused(refusal(|all| all[1]["type"] = json!("mine.Pooling")), &["mine.Pooling"]);
    assert_refused(refusal(|all| all[0]["type"] = json!("mine.Transformer")), &["mine."]);
    assert_refused(
        refusal(|all| all[2]["type"] = json!("sentence_transformers.models.LSTM")),
        &["LSTM in modules.json is not supported"],
    );
    assert_refused(refusal(|all| all.swap(1, 2)), &["Dense", "Pooling module before it"]);
    assert_refused(refusal(|all| all.swap(0, 1)), &["Pooling", "comes first"]);
    assert_refused(refusal(|all| all[3]["type"] = all[0]["type"].clone()), &["only come first"]);
    assert_refused(refusal(|all| all[3]["name"] = json!("1")), &["two modules", "\"1\""]);
    assert_refused(refusal(|all| all[2]["path"] = json!("../2_Dense")), &["../2_Dense"]);
    assert_refused(refusal(|all| all.truncate(1)), &["no Pooling"]);
    assert_refused(refusal(Vec::clear), &["no modules"]);
}

#[test]
fn each_tensor_of_a_module_is_accounted_for() {
    let embedder = |model: Altered| model.open().unwrap().embedder();
    let with = |settings| embedder(case("dense").with_json("2_Dense/config.json", settings));
    assert_refused(with(json!({"bias": false})), &[DENSE_WEIGHTS, "no place", "linear.bias"]);
    assert_refused(with(json!({"use_residual": true})), &["no tensor residual.weight"]);
    assert_refused(with(json!({"out_features": 7})), &["linear.weight", "[7, 24]"]);
    assert_refused(embedder(case("dense").without(DENSE_WEIGHTS)), &[DENSE_WEIGHTS]);
    let infinite = case("dense").with_tensors(DENSE_WEIGHTS, |tensors| {
        CPU.fill(&tensors["linear.bias"], f64::INFINITY).unwrap();
    });
    assert_refused(embedder(infinite), &["linear.bias", "not finite"]);
}

#[test]
fn an_embedding_that_is_not_finite_is_an_error() {
    // The blank text has no token but the prompt's, so its maximum is over nothing.
    let only_prompt = case("prompt left out of a decoder")
        .with_json("1_Pooling/config.json", json!({"pooling_mode": "max"}));
    assert_refused(embed(&only_prompt.open().unwrap(), &CPU), &["text 2", "not finite"]);
    let overflowing = case("linear.Identity").with_tensors(DENSE_WEIGHTS, |tensors| {
        tensors.values().for_each(|tensor| CPU.fill(tensor, f32::MAX.into()).unwrap());
    });
    assert_refused(embed(&overflowing.open().unwrap(), &CPU), &["not finite"]);
}

#[test]
fn an_embedder_tells_the_dtype_that_its_settings_ask_for() {
    let dtype = |arguments| {
        let model =
            Altered::of("sentences").with_json(TRANSFORMER, json!({"model_args": arguments}));
        model.open().unwrap().embedder().unwrap().dtype()
    };
    assert_eq!(dtype(json!({"torch_dtype": "bfloat16"})), Some(DType::BF16));
    assert_eq!(dtype(json!({"dtype": "auto"})), None);
}

/// The fixture's `tokenizer.json` pads and cuts to 12, and the model's limit is 16.
#[test]
fn embeddings_match_in_each_pooling_and_truncation_is_reported() {
    let expected = json(fixture("sentences/expected.json"));
    let texts: Vec<String> = from_value(expected["texts"].clone()).unwrap();
    for (case, device) in expected["cases"].as_array().unwrap().iter().zip(DEVICES.iter().cycle()) {
        let mode = case["pooling"].as_str().unwrap().trim_end_matches("_tokens");
        // Half of the cases name the mode, and half set the flag of older files.
        let pooling = match (case["normalize"] == true, mode) {
            (true, "mean_sqrt_len") => json!({"pooling_mode": "mean_sqrt_len_tokens"}),
            (true, _) => json!({"pooling_mode": mode}),
            (false, "cls") => json!({"pooling_mode": null, "pooling_mode_cls_token": true}),
            (false, _) => {
                json!({"pooling_mode": null, format!("pooling_mode_{mode}_tokens"): true})
            }
        };
        let mut modules = json(fixture("sentences/modules.json"));
        modules.as_array_mut().unwrap().truncate(2 + usize::from(case["normalize"] == true));
        let altered = Altered::of("sentences")
            .with_json("1_Pooling/config.json", pooling)
            .with_bytes("modules.json", |bytes| *bytes = modules.to_string().into());

        let checkpoint = altered.open().unwrap();
        let embedder = checkpoint.embedder().unwrap();
        let model = checkpoint.load(device).unwrap();
        let got = embedder.embed(device, &model, &texts).unwrap();
        assert_eq!(
            json!(got.iter().map(|each| each.tokens_cut > 0).collect::<Vec<_>>()),
            expected["truncated"]
        );
        for (got, want) in
            got.iter().zip(from_value::<Vec<Vec<f32>>>(case["embeddings"].clone()).unwrap())
        {
            let [got, want] =
                [&got.values, &want].map(|values| CPU.tensor(&[values.len()], values).unwrap());
            assert!(difference(&got, &want) < TOLERANCE, "{mode}");
        }
    }
}
