//! Ordinary files that loaders get wrong, and damaged ones.

use serde_json::{Value, json};
use tensorhal::DType;

use crate::support::*;

const WEIGHTS: &str = "model.safetensors";

#[test]
fn rope_settings_may_be_at_the_top_as_transformers_4_wrote_them() {
    for (name, type_key) in [("llama3", "rope_type"), ("llama-linear", "type")] {
        let mut scaling = json(fixture(name).join("config.json"))["rope_parameters"].take();
        let [theta, kind] = ["rope_theta", "rope_type"]
            .map(|key| scaling.as_object_mut().unwrap().remove(key).unwrap());
        scaling[type_key] = kind;
        let old = json!({"rope_parameters": null, "rope_theta": theta, "rope_scaling": scaling});
        assert!(Altered::of(name).with_config(old).error() < TOLERANCE);
    }
}

#[test]
fn settings_that_change_the_numbers_are_honoured() {
    for (name, change) in [
        ("bert", json!({"hidden_act": "gelu_new"})),
        ("gpt2", json!({"activation_function": "gelu"})),
        ("gpt2", json!({"scale_attn_weights": false})),
        ("gpt2-scaled", json!({"scale_attn_by_inverse_layer_idx": false})),
        ("llama3", json!({"rope_parameters": {"rope_theta": 100.0}})),
        ("mistral", json!({"sliding_window": null})),
        ("qwen2", json!({"layer_types": null, "max_window_layers": 0})),
    ] {
        assert!(
            Altered::of(name).with_config(change.clone()).error() > 5.0 * TOLERANCE,
            "{name}: {change}"
        );
    }
    assert!(
        Altered::of("qwen2")
            .with_config(json!({"layer_types": null, "max_window_layers": 1}))
            .error()
            < TOLERANCE
    );
}

#[test]
fn settings_that_cannot_be_honoured_are_refused_by_name() {
    let cases: [(_, Value, &[&str]); 12] = [
        ("llama3", json!({"model_type": "mamba"}), &["mamba", "not supported"]),
        ("llama3", json!({"rope_parameters": {"rope_type": "dynamic"}}), &["rope_type", "dynamic"]),
        ("llama3", json!({"partial_rotary_factor": 0.5}), &["partial_rotary_factor"]),
        ("llama3", json!({"quantization_config": {"bits": 4}}), &["quantization_config"]),
        ("llama3", json!({"hidden_act": "mish"}), &["hidden_act", "mish"]),
        ("llama3", json!({"num_key_value_heads": 3}), &["3 key heads"]),
        ("llama3", json!({"hidden_size": "24"}), &["config.json", "hidden_size"]),
        ("llama3", json!({"num_hidden_layers": 1}), &["no place", "layers.1."]),
        ("llama3", json!({"attention_bias": false}), &["no place", "k_proj.bias"]),
        ("llama3", json!({"head_dim": null}), &["q_proj.weight", "[24, 24]", "[32, 24]"]),
        ("bert", json!({"position_embedding_type": "relative_key"}), &["position_embedding_type"]),
        ("bert", json!({"is_decoder": true}), &["is_decoder"]),
    ];
    for (name, change, words) in cases {
        assert_refused(Altered::of(name).with_config(change).open(), words);
    }
}

#[test]
fn heads_must_divide_the_hidden_size_unless_the_architecture_gives_them_a_size() {
    let with_ten_heads = |name, head_dim: Option<usize>| {
        let change = json!({"num_attention_heads": 10, "head_dim": head_dim});
        Altered::of(name).with_config(change).open()
    };
    // These settings are accepted, and only the weights do not fit 10 heads of the default size.
    assert_refused(with_ten_heads("qwen3", None), &["q_proj.weight", "[1280, 24]"]);
    assert_refused(with_ten_heads("gemma3", None), &["q_proj.weight", "[2560, 24]"]);
    for (name, head_dim) in [("llama3", None), ("bert", Some(8)), ("gpt2", Some(8))] {
        assert_refused(with_ten_heads(name, head_dim), &["heads = 10 does not divide"]);
    }
}

#[test]
fn bert_loads_without_its_prefix_with_gamma_and_beta_and_with_a_buffer() {
    let old = Altered::of("bert").with_weights(|all| {
        let rename = |name: &str| {
            name.replace("bert.", "")
                .replace("Norm.weight", "Norm.gamma")
                .replace("Norm.bias", "Norm.beta")
        };
        *all = all.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect();
        all.insert("embeddings.position_ids".to_owned(), CPU.arange(0..32).unwrap());
    });
    assert!(old.error() < TOLERANCE);
}

#[test]
fn gpt2_loads_without_its_prefix_and_with_its_causal_masks() {
    let old = Altered::of("gpt2").with_weights(|all| {
        *all = all
            .iter()
            .map(|(name, tensor)| (name.replace("transformer.", ""), tensor.clone()))
            .collect();
        all.insert("h.0.attn.bias".to_owned(), CPU.ones(&[1, 1, 4, 4], DType::Bool).unwrap());
        all.insert("h.1.attn.masked_bias".to_owned(), CPU.ones(&[], DType::F32).unwrap());
    });
    assert!(old.error() < TOLERANCE);
}

#[test]
fn a_tied_table_may_be_stored_under_either_name_and_an_untied_one_must_be_there() {
    let input = "model.embed_tokens.weight";
    let output = "lm_head.weight";
    let both = Altered::of("llama-linear")
        .with_weights(|all| _ = all.insert(output.to_owned(), all[input].clone()));
    assert!(both.open().unwrap().config().is_tied && both.error() < TOLERANCE);
    assert!(both.with_weights(|all| _ = all.remove(input)).error() < TOLERANCE);

    assert!(
        Altered::of("gpt2-scaled").with_config(json!({"tie_word_embeddings": true})).error()
            < TOLERANCE
    );
    assert_refused(
        Altered::of("llama-linear").with_config(json!({"tie_word_embeddings": false})).open(),
        &[output],
    );
}

#[test]
fn a_head_that_the_architecture_promises_must_be_there() {
    let headless =
        Altered::of("bert").with_weights(|all| all.retain(|name, _| !name.starts_with("cls.")));
    assert_refused(headless.open(), &["cls.predictions"]);
    assert!(
        !headless
            .with_config(json!({"architectures": ["BertModel"]}))
            .open()
            .unwrap()
            .config()
            .has_output_layer
    );
}

#[test]
fn data_may_start_on_an_odd_byte_and_settings_with_a_byte_order_mark() {
    let odd = Altered::of("gpt2").with_bytes(WEIGHTS, |bytes| {
        let length = u64::from_le_bytes(*bytes.first_chunk().unwrap());
        assert_eq!(length % 2, 0);
        bytes.insert(8 + length as usize, b' ');
        bytes[..8].copy_from_slice(&(length + 1).to_le_bytes());
    });
    assert!(
        odd.with_bytes("config.json", |bytes| _ = bytes.splice(..0, *b"\xef\xbb\xbf")).error()
            < TOLERANCE
    );
}

#[test]
fn what_is_found_in_place_of_weights_is_named() {
    for (name, file) in [
        ("gpt2", WEIGHTS),
        ("llama-pickle", "pytorch_model.bin"),
        ("llama-old-pickle", "pytorch_model.bin"),
    ] {
        let half = Altered::of(name).with_bytes(file, |bytes| bytes.truncate(bytes.len() / 2));
        assert_refused(half.open(), &[file, "cut", "download"]);
        for (contents, cause) in [
            (&b""[..], "empty"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
            (b"<!DOCTYPE html><html>", "web page"),
            (b"ONNX\x03\0\0\0 and so on", "another kind of file"),
        ] {
            assert_refused(
                Altered::of(name).with_bytes(file, |bytes| *bytes = contents.to_vec()).open(),
                &[file, cause],
            );
        }
    }
    let unfinished =
        Altered::of("gpt2").without(WEIGHTS).with_bytes("model.safetensors.incomplete", |_| {});
    assert_refused(unfinished.open(), &["did not finish"]);
}

#[test]
fn a_missing_shard_or_one_outside_the_folder_is_named() {
    let shard = "model-00002-of-00003.safetensors";
    assert_refused(Altered::of("llama3").without(shard).open(), &[shard, "shard"]);
    let stray = json!({"weight_map": {"lm_head.weight": "../model.safetensors"}});
    assert_refused(
        Altered::of("llama3").with_json("model.safetensors.index.json", stray).open(),
        &["not the name of a file within"],
    );
}

#[test]
fn a_call_in_a_pickle_is_named_and_not_run() {
    let altered = Altered::of("llama-old-pickle");
    let marker = altered.path("ran");
    let command = format!("touch {}", marker.display());
    let call = [
        b"\x80\x02}U\x01wcposix\nsystem\nU",
        &[command.len() as u8][..],
        command.as_bytes(),
        b"\x85Rs.",
    ]
    .concat();
    let altered = altered.with_bytes("pytorch_model.bin", |bytes| {
        *bytes = [&bytes[..15], b"\x80\x02N.\x80\x02}.", &call, b"\x80\x02]."].concat();
    });
    assert_refused(altered.open(), &["posix.system", "not run"]);
    assert!(!marker.exists());
}

#[test]
fn a_pickle_has_limits_on_nesting_and_length() {
    for (instruction, count, cause) in
        [(b'(', 1000, "nested over"), (b'N', 5 << 20, "instructions")]
    {
        let endless = Altered::of("llama-old-pickle").with_bytes("pytorch_model.bin", |bytes| {
            *bytes = [&bytes[..15], &vec![instruction; count]].concat()
        });
        assert_refused(endless.open(), &[cause]);
    }
}
