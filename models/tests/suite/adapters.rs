//! LoRA adapters, whose expected values come from PEFT.

use serde_json::json;
use tempfile::TempDir;
use tensorhal::{DType, Tensor};
use tensorhal_models::{Adapter, Checkpoint, Result, Statistics, Transformer};

use crate::support::*;

const ADAPTERS: [&str; 6] = [
    "llama3+lora",
    "gpt2+lora",
    "bert+lora",
    "llama-linear+head",
    "mistral+embedding",
    "chat+lora",
];
const WEIGHTS: &str = "adapter_model.safetensors";

fn base_of(adapter: &str) -> &str {
    adapter.split('+').next().unwrap()
}

fn open(name: &str) -> Adapter {
    Adapter::open(fixture(name)).unwrap()
}

fn in_f32(name: &str, context: &tensorhal::Context) -> Transformer {
    load_as(name, context, DType::F32)
}

fn with_settings(name: &'static str, changes: serde_json::Value) -> Altered {
    Altered::of(name).with_json("adapter_config.json", changes)
}

fn apply(altered: &Altered, base: &str) -> Result<Transformer> {
    let mut model = in_f32(base, &CPU);
    model.set_adapter(&Adapter::open(altered.folder.path())?)?;
    Ok(model)
}

#[test]
fn each_adapter_matches_peft_applied_or_merged_on_every_device() {
    for (name, context) in
        ADAPTERS.iter().flat_map(|name| DEVICES.iter().map(move |device| (name, device)))
    {
        let mut model = in_f32(base_of(name), context);
        let place = format!("{name} on {}", context.device());
        model.set_adapter(&open(name)).unwrap();
        assert!(error_on(name, &model, context) < TOLERANCE, "{place}");
        assert!(model.merge_adapter().unwrap().lost_share < 1e-4, "{place}");
        assert!(error_on(name, &model, context) < TOLERANCE, "{place}, merged");
        assert_refused(model.merge_adapter(), &["no adapter"]);
    }
}

#[test]
fn an_adapter_is_swapped_and_removed_without_a_trace() {
    let mut model = in_f32("gpt2", &CPU);
    let before = error_on("gpt2", &model, &CPU);
    let stronger = with_settings("gpt2+lora", json!({"lora_alpha": 20}));
    model.set_adapter(&Adapter::open(stronger.folder.path()).unwrap()).unwrap();
    assert!(error_on("gpt2+lora", &model, &CPU) > 0.01);
    model.set_adapter(&open("gpt2+lora")).unwrap();
    assert!(error_on("gpt2+lora", &model, &CPU) < TOLERANCE);
    model.remove_adapter();
    assert!(error_on("gpt2", &model, &CPU) == before && model.adapter_weights().count() == 0);
}

#[test]
fn rslora_and_patterns_each_change_the_outputs() {
    for changes in [json!({"use_rslora": false}), json!({"alpha_pattern": {"down_proj": 10}})] {
        let model = apply(&with_settings("llama3+lora", changes), "llama3").unwrap();
        assert!(error_on("llama3+lora", &model, &CPU) > 0.01);
    }
    let ranks = with_settings("llama3+lora", json!({"rank_pattern": {}}));
    assert_refused(apply(&ranks, "llama3"), &["v_proj", "rank of 4"]);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let refused = json!({
        "use_dora": true, "modules_to_save": ["lm_head"], "bias": "all", "lora_bias": true,
        "peft_type": "IA3", "init_lora_weights": "pissa", "trainable_token_indices": [1],
        "use_some_later_variant": true, "r": 0, "rank_pattern": {"(": 2}, "lora_alpha": null,
    });
    for (key, value) in refused.as_object().unwrap() {
        assert_refused(
            apply(&with_settings("gpt2+lora", json!({key: value})), "gpt2"),
            &["adapter_config.json", key],
        );
    }
    assert_refused(Adapter::open(fixture("gpt2")), &["no adapter_config.json"]);
    assert_refused(apply(&Altered::of("gpt2+lora").without(WEIGHTS), "gpt2"), &[WEIGHTS]);
}

#[test]
fn an_adapter_for_another_model_leaves_the_model_as_it_was() {
    let mut model = in_f32("llama3", &CPU);
    model.set_adapter(&open("llama3+lora")).unwrap();
    let altered = |change: fn(String, Tensor) -> Option<(String, Tensor)>| {
        Altered::of("llama3+lora").with_tensors(WEIGHTS, |all| {
            *all = std::mem::take(all)
                .into_iter()
                .filter_map(|(name, tensor)| change(name, tensor))
                .collect();
        })
    };
    for (adapter, cause) in [
        (Altered::of("gpt2+lora"), "no such layer as transformer.h.0"),
        (Altered::of("chat+lora"), "call for shape"),
        (altered(|name, tensor| Some((name.replace("layers.1", "layers.7"), tensor))), "layers.7"),
        (
            altered(|name, tensor| (!name.contains("layers.1")).then_some((name, tensor))),
            "include model.layers.1",
        ),
        (
            altered(|name, tensor| {
                (!name.contains("1.mlp.up_proj.lora_B")).then_some((name, tensor))
            }),
            "no lora_B",
        ),
        (
            altered(|name, tensor| Some((name.replace("lora_", ""), tensor))),
            "no tensor named lora_A",
        ),
        (altered(|name, tensor| Some((name, CPU.log(&tensor).unwrap()))), "NaN"),
        (
            with_settings("llama3+lora", json!({"layers_to_transform": 0})),
            "leave out model.layers.1",
        ),
    ] {
        assert_refused(
            Adapter::open(adapter.folder.path()).and_then(|adapter| model.set_adapter(&adapter)),
            &[cause],
        );
        assert!(error_on("llama3+lora", &model, &CPU) < TOLERANCE);
    }
}

#[test]
fn targets_may_be_a_regex_or_some_of_the_layers() {
    let expression = json!({"target_modules": r"(?!.*k_proj).*\.(q|k|v|up|down)_proj"});
    let model = apply(&with_settings("llama3+lora", expression), "llama3").unwrap();
    assert!(error_on("llama3+lora", &model, &CPU) < TOLERANCE);
    for changes in [json!({"layers_to_transform": [0]}), json!({"exclude_modules": r".*\.1\..*"})] {
        let first_layer = with_settings("llama3+lora", changes)
            .with_tensors(WEIGHTS, |all| all.retain(|name, _| name.contains("layers.0")));
        assert_eq!(apply(&first_layer, "llama3").unwrap().adapter_weights().count(), 8);
    }
}

#[test]
fn a_saved_copy_of_an_embedding_is_accepted_only_if_it_is_the_models() {
    let embedding = tensors(fixture("llama-linear/model.safetensors"))
        .remove("model.embed_tokens.weight")
        .unwrap();
    let with_copies = |copy: Tensor| {
        Altered::of("llama-linear+head").with_tensors(WEIGHTS, |all| {
            for name in ["lm_head.base_layer", "model.embed_tokens"] {
                all.insert(format!("base_model.model.{name}.weight"), copy.clone());
            }
        })
    };
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let model =
            apply(&with_copies(CPU.cast(&embedding, dtype).unwrap()), "llama-linear").unwrap();
        assert!(error_on("llama-linear+head", &model, &CPU) < TOLERANCE);
    }
    let trained = with_copies(CPU.mul_scalar(&embedding, 1.02).unwrap());
    assert_refused(apply(&trained, "llama-linear"), &["lm_head.base_layer.weight differs"]);
}

fn export_merged(name: &str, dtype: DType) -> TempDir {
    let folder = TempDir::new().unwrap();
    let checkpoint = Checkpoint::open(fixture(base_of(name))).unwrap();
    let model = checkpoint.loader(&CPU).dtype(dtype).merge_adapter(&open(name)).run().unwrap();
    checkpoint.export(&model, folder.path()).unwrap();
    folder
}

#[test]
fn a_merged_export_reloads_and_is_rounded_once() {
    for name in ADAPTERS {
        let [wide, narrow] = [DType::F32, DType::BF16].map(|dtype| export_merged(name, dtype));
        assert!(error_on(name, &load(wide.path(), &CPU), &CPU) < TOLERANCE, "{name}");
        let [wide, narrow] =
            [wide, narrow].map(|folder| tensors(folder.path().join("model.safetensors")));
        for (key, tensor) in &wide {
            assert_eq!(
                difference(&narrow[key], &CPU.cast(tensor, DType::BF16).unwrap()),
                0.0,
                "{name}: {key}"
            );
        }
    }
}

#[test]
fn merging_into_a_tied_output_matrix_leaves_the_input_embedding() {
    assert!(in_f32("llama-linear", &CPU).config().is_tied);
    let folder = export_merged("llama-linear+head", DType::F32);
    let [merged, base] = [folder.path(), &fixture("llama-linear")]
        .map(|folder| tensors(folder.join("model.safetensors")));
    let input = "model.embed_tokens.weight";
    assert_eq!(difference(&merged[input], &base[input]), 0.0);
    assert!(difference(&merged["lm_head.weight"], &base[input]) > 0.01);
    assert_eq!(json(folder.path().join("config.json"))["tie_word_embeddings"], false);
}

#[test]
fn an_unmerged_adapter_is_not_dropped_from_an_export() {
    let checkpoint = Checkpoint::open(fixture("gpt2")).unwrap();
    let mut model = in_f32("gpt2", &CPU);
    model.set_adapter(&open("gpt2+lora")).unwrap();
    assert_refused(
        checkpoint.export(&model, TempDir::new().unwrap().path()),
        &["merged or removed"],
    );
}

#[test]
fn a_merge_measures_what_rounding_loses_and_refuses_to_overflow() {
    let merge = |alpha: f64, dtype| {
        let adapter = with_settings("gpt2+lora", json!({"lora_alpha": alpha}));
        let mut model = Checkpoint::open(fixture("gpt2"))?.loader(&CPU).dtype(dtype).run()?;
        model.set_adapter(&Adapter::open(adapter.folder.path())?)?;
        Ok(model.merge_adapter()?.lost_share)
    };
    assert!(merge(6.0, DType::BF16).unwrap() < 0.02 && merge(1e-3, DType::BF16).unwrap() > 0.9);
    assert!(merge(1e-3, DType::F32).unwrap() < 0.01);
    assert_refused(merge(1e8, DType::F16), &["after merging", "overflows f16"]);
}

#[test]
fn a_loaded_models_adapter_weights_are_those_of_the_file() {
    let stored = tensors(fixture("gpt2+lora").join(WEIGHTS));
    for context in DEVICES.iter() {
        let mut model = in_f32("gpt2", context);
        model.set_adapter(&open("gpt2+lora")).unwrap();
        assert!(model.adapter_weights().map(|(name, _)| name).eq(stored.keys()));
        for (name, weight) in model.adapter_weights() {
            assert_eq!(Statistics::of(weight).unwrap(), Statistics::of(&stored[name]).unwrap());
        }
    }
}
