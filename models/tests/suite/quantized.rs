//! Quantised weights, checked against a float model that has the values which they decode to.

use serde_json::json;
use tensorhal::Quantization::{self, Q4_0, Q4K, Q5_0, Q5_1, Q6K, Q8_0};
use tensorhal::{Context, DType, Seed, Tensor};
use tensorhal_models::{
    Adapter, Affine, Batch, Checkpoint, LayerParameters, ModelSetter, Statistics, Transformer,
};

use crate::support::*;

fn logits(model: &Transformer) -> Tensor {
    let last = model.config().vocab_size as u32 - 1;
    model.forward(model.context(), &Batch::new(&[[5, last, 7]])).unwrap().logits.unwrap()
}

fn quantized(model: &Altered, context: &Context, scheme: Quantization) -> Transformer {
    model.open().unwrap().loader(context).quantize(scheme).run().unwrap()
}

/// With each matrix rounded to the scheme for its name.
fn rounded(model: Altered, scheme_of: impl Fn(&str) -> Quantization) -> Altered {
    model.with_config(json!({"dtype": "float32"})).with_weights(|all| {
        for (name, weight) in all.iter_mut().filter(|(_, weight)| weight.rank() == 2) {
            let wide = CPU.cast(weight, DType::F32).unwrap();
            *weight = CPU.duplicate(&CPU.quantize(&wide, scheme_of(name)).unwrap()).unwrap();
        }
    })
}

fn rounded_chat() -> Altered {
    rounded(Altered::of("chat"), |name| if name.contains("embed") { Q8_0 } else { Q4_0 })
}

/// In Q4_K_M, for a model of two layers.
fn has_more_bits(name: &str) -> bool {
    ["embed_tokens", "1.self_attn.v_proj", "1.mlp.down_proj"].iter().any(|it| name.contains(it))
}

/// The chat model, `factor` times as wide and with random weights.
fn enlarged(factor: usize, vocabulary: usize) -> Altered {
    let config = json!({
        "hidden_size": 32 * factor, "intermediate_size": 64 * factor, "head_dim": 8 * factor,
        "vocab_size": vocabulary,
    });
    Altered::of("chat").with_config(config).with_weights(|all| {
        for (seed, (name, weight)) in (0..).zip(all) {
            let mut shape: Vec<_> = weight.shape().iter().map(|size| size * factor).collect();
            if name.contains("embed") {
                shape[0] = vocabulary;
            }
            let range = if shape.len() == 1 { 0.5..1.5 } else { -0.1..0.1 };
            *weight = CPU.uniform(&shape, DType::F32, range, Seed::new(seed)).unwrap();
        }
    })
}

#[test]
fn a_model_that_is_quantised_while_loading_matches_its_decoded_weights() {
    let want = logits(&load(rounded_chat().folder, &CPU));
    assert!(difference(&logits(&load_as("chat", &CPU, DType::F32)), &want) > 0.01);
    for device in DEVICES.iter() {
        let model = quantized(&Altered::of("chat"), device, Q4_0);
        assert_eq!(model.dtype(), DType::F32);
        assert!(difference(&logits(&model), &want) < TOLERANCE, "{}", device.device());
    }
}

#[test]
fn q4_k_is_llama_cpps_mixture_and_is_not_expanded() {
    for (factor, [usual, finer]) in [(8, [Q4K, Q6K]), (3, [Q5_0, Q8_0])] {
        let scheme_of = |name: &str| if has_more_bits(name) { finer } else { usual };
        let cpu = tensorhal::open("cpu").unwrap();
        let original = enlarged(factor, 128);
        let model = quantized(&original, &cpu, Q4K);
        let weights = tensors(original.path("model.safetensors"));
        let bytes = weights.iter().map(|(name, weight)| match weight.rank() {
            2 => scheme_of(name).bytes_for(weight.elements()),
            _ => 4 * weight.elements(),
        });
        let share = cpu.memory().used_bytes as f64 / bytes.sum::<usize>() as f64;
        assert!((1.0..1.25).contains(&share), "{share}");
        let want = logits(&load(rounded(original, scheme_of).folder, &CPU));
        assert!(difference(&logits(&model), &want) < TOLERANCE);
    }
}

#[test]
fn a_gguf_files_weights_stay_quantised_and_refuse_a_merge() {
    let used_by = |name, scheme| {
        let cpu = tensorhal::open("cpu").unwrap();
        let checkpoint = Checkpoint::open(name).unwrap();
        let model = checkpoint.loader(&cpu).quantize(scheme).run().unwrap();
        (cpu.memory().used_bytes, logits(&model))
    };
    let chat = Checkpoint::open(fixture("chat")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chat.gguf");
    chat.gguf_exporter(&CPU, &path).quantize(Q4K).run().unwrap();
    let from_file = used_by(path.clone(), None);
    let from_floats = used_by(fixture("chat"), Some(Q4K));
    assert_eq!((from_file.0, difference(&from_file.1, &from_floats.1)), (from_floats.0, 0.0));
    let once = rounded(Altered::of("chat"), |name| if has_more_bits(name) { Q8_0 } else { Q5_0 });
    let twice = logits(&load(rounded(once, |_| Q8_0).folder, &CPU));
    assert!(difference(&used_by(path.clone(), Some(Q8_0)).1, &twice) < TOLERANCE);

    let file = Checkpoint::open(path).unwrap();
    let adapter = Adapter::open(fixture("chat+lora"));
    let merged = file.loader(&CPU).merge_adapter(&adapter.unwrap()).run();
    assert_refused(merged, &["cannot be merged", "q5_0"]);
}

#[test]
fn rows_that_are_not_whole_blocks_stay_floats() {
    for name in ["bert", "llama-pickle", "megatron-llama"] {
        let model = quantized(&Altered::of(name), &CPU, Q4K);
        assert!(error_on(name, &model, &CPU) < TOLERANCE, "{name}");
    }
}

#[test]
fn a_weight_that_is_stored_transposed_is_quantised_along_its_inputs() {
    let want = Altered::of("gpt2").with_weights(|all| {
        // Only these have rows that are whole blocks.
        for (_, weight) in all.iter().filter(|(name, _)| name.ends_with("mlp.c_proj.weight")) {
            let weight = weight.transpose(0, 1).unwrap();
            CPU.assign(&weight, &CPU.quantize(&weight, Q4_0).unwrap()).unwrap();
        }
    });
    let got = logits(&quantized(&Altered::of("gpt2"), &CPU, Q4_0));
    assert!(difference(&got, &logits(&load(want.folder, &CPU))) < TOLERANCE);
}

#[test]
fn an_embedding_table_that_is_most_of_a_model_is_never_in_memory_twice() {
    let original = enlarged(1, 3 * 32768 + 5);
    let table = &tensors(original.path("model.safetensors"))["model.embed_tokens.weight"];
    for scheme in [None, Some(Q8_0)] {
        let cpu = tensorhal::open("cpu").unwrap();
        let checkpoint = original.open().unwrap();
        let mut model = checkpoint.loader(&cpu).dtype(DType::F32).quantize(scheme).run().unwrap();
        let memory = cpu.memory();
        assert!(memory.peak_bytes <= memory.used_bytes * 7 / 4, "{memory:?}");
        let by_bands = logits(&model);
        let whole = scheme.map_or(table.clone(), |scheme| CPU.quantize(table, scheme).unwrap());
        model.set_output_word_embeddings(Affine::new(whole, None)).unwrap();
        assert_eq!(difference(&by_bands, &logits(&model)), 0.0);
    }
}

/// The first layer's projections `names`, rounded to `f16`, each in its scheme or in floats.
fn projections(names: &[&str], schemes: &[Option<Quantization>]) -> Vec<Tensor> {
    let all = tensors(fixture("chat/model.safetensors"));
    let convert = |(name, scheme): (&&str, &Option<_>)| {
        let weight = CPU.cast(&all[&format!("model.layers.0.{name}_proj.weight")], DType::F16);
        let weight = weight.unwrap();
        scheme.map_or(weight.clone(), |scheme| {
            CPU.pack(&CPU.quantize(&weight, scheme).unwrap()).unwrap()
        })
    };
    names.iter().zip(schemes).map(convert).collect()
}

/// The values of their blocks, before those are rounded to `f16`.
fn decoded(parts: &[Tensor]) -> Tensor {
    let widen = |part: &Tensor| match part.quantization() {
        Some(scheme) => {
            let blocks = part.to_quantized_bytes().unwrap();
            CPU.quantized_from_bytes(part.shape(), DType::F32, scheme, &blocks).unwrap()
        }
        None => CPU.cast(part, DType::F32).unwrap(),
    };
    let wide: Vec<_> = parts.iter().map(widen).collect();
    CPU.concatenate(&Vec::from_iter(&wide), 0).unwrap()
}

const QKV: [&str; 3] = ["self_attn.q", "self_attn.k", "self_attn.v"];

#[test]
fn fused_projections_may_come_in_parts_in_either_order_and_take_an_adapter() {
    let adapter = Adapter::open(fixture("chat+lora")).unwrap();
    let q4 = Some(Q4_0);
    let q5 = Some(Q5_1);
    for (schemes, is_stacked, extra_products) in [
        ([q4, q4, q4], false, Some(0)),
        ([q4, q4, q5], true, Some(1)),
        ([q5, None, q5], true, Some(3)),
        // Interleaved parts of different kinds take other launches too, which are not pinned.
        ([None, None, q4], false, None),
    ] {
        let qkv = projections(&QKV, &schemes);
        let fc1 = projections(&["mlp.gate", "mlp.up"], &schemes);
        let mut given = LayerParameters::default();
        let mut floats = LayerParameters::default();
        floats.qkv.weight = Some(decoded(&qkv));
        floats.fc1.weight = Some(decoded(&fc1));
        floats.is_qkv_stacked = is_stacked;
        given.is_qkv_stacked = is_stacked;
        given.qkv.weight_parts = qkv;
        given.fc1.weight_parts = fc1;

        let run = |device: &Context, layer: &LayerParameters| {
            let mut model = load_as("chat", device, DType::F32);
            model.set_layer(0, layer.clone()).unwrap();
            let counted = device.with_new_counts();
            model.forward(&counted, &Batch::new(&[[5]])).unwrap();
            model.set_adapter(&adapter).unwrap();
            (logits(&model), counted.routes().native)
        };
        let (want, launches) = run(&CPU, &floats);
        for device in DEVICES.iter() {
            assert!(difference(&run(device, &given).0, &want) < TOLERANCE, "{schemes:?}");
        }
        let Some(extra_products) = extra_products else { continue };
        // Queries and keys from separate products take a rope launch each.
        let extra_rotations = u64::from(schemes[0] != schemes[1]);
        assert_eq!(run(&CPU, &given).1, launches + extra_products + extra_rotations);
    }
}

#[test]
fn parts_that_do_not_make_up_a_fused_weight_are_refused() {
    let mut model = load(fixture("chat"), &CPU);
    let parts = projections(&QKV, &[Some(Q4_0); 3]);
    let mut set = |change: &dyn Fn(&mut LayerParameters)| {
        let mut layer = LayerParameters::default();
        change(&mut layer);
        model.set_layer(0, layer)
    };
    let too_few = set(&|layer| layer.qkv.weight_parts = parts[..2].to_vec());
    assert_refused(too_few, &["[64, 32]", "[32, 32] + [16, 32]"]);
    let not_fused = set(&|layer| layer.projection.weight_parts = parts[..1].to_vec());
    assert_refused(not_fused, &["layers.0.projection", "only qkv and fc1"]);
    let both = set(&|layer| {
        layer.qkv.weight = Some(decoded(&parts));
        layer.qkv.weight_parts = parts.clone();
    });
    assert_refused(both, &["in place of a weight"]);
}

#[test]
fn values_that_blocks_or_the_dtype_cannot_hold_are_refused_by_name() {
    let name = "model.layers.1.mlp.down_proj.weight";
    let damaged = Altered::of("chat").with_weights(|all| CPU.fill(&all[name], f64::NAN).unwrap());
    let refused = damaged.open().unwrap().loader(&CPU).quantize(Q8_0).run();
    assert_refused(refused, &["layers.1.fc2.weight", "NaN"]);

    let mut model = load_as("chat", &CPU, DType::F16);
    for (scale, fits) in [(512.0, true), (520.0, false)] {
        let block = [&tensorhal::f16::from_f32(scale).to_le_bytes()[..], &[127; 32]].concat();
        let weight = CPU.quantized_from_bytes(&[32, 32], DType::F32, Q8_0, &block.repeat(32));
        let mut layer = LayerParameters::default();
        layer.projection.weight = Some(weight.unwrap());
        match model.set_layer(0, layer) {
            outcome if fits => outcome.unwrap(),
            outcome => assert_refused(outcome, &["layers.0.projection.weight", "overflows f16"]),
        }
    }
}

#[test]
fn an_adapter_is_merged_before_quantising_and_never_after() {
    let chat = Altered::of("chat");
    let adapter = Adapter::open(fixture("chat+lora")).unwrap();
    let mut model = quantized(&chat, &CPU, Q4_0);
    let mut floats = load(rounded_chat().folder, &CPU);
    model.set_adapter(&adapter).and_then(|()| floats.set_adapter(&adapter)).unwrap();
    assert_refused(model.merge_adapter(), &["cannot be merged", "q4_0"]);
    assert!(difference(&logits(&model), &logits(&floats)) < TOLERANCE);

    let checkpoint = chat.open().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let merging = || checkpoint.loader(&CPU).dtype(DType::F32).merge_adapter(&adapter);
    checkpoint.export(&merging().run().unwrap(), &folder).unwrap();
    let in_two_steps = Checkpoint::open(&folder).unwrap().loader(&CPU).quantize(Q4_0).run();
    let at_once = merging().quantize(Q4_0).run().unwrap();
    assert_eq!(difference(&logits(&at_once), &logits(&in_two_steps.unwrap())), 0.0);
}

#[test]
fn an_adapters_copy_of_the_embedding_is_recognised_despite_quantisation() {
    let mut model = quantized(&Altered::of("chat"), &CPU, Q4_0);
    let table = &tensors(fixture("chat/model.safetensors"))["model.embed_tokens.weight"];
    let mut with_copy = |factor| {
        let adapter = Altered::of("chat+lora").with_tensors("adapter_model.safetensors", |all| {
            let name = "base_model.model.model.embed_tokens.weight".to_owned();
            all.insert(name, CPU.mul_scalar(table, factor).unwrap());
        });
        model.set_adapter(&Adapter::open(&adapter.folder).unwrap())
    };
    with_copy(1.0).unwrap();
    assert_refused(with_copy(1.05), &["differs from the model's own"]);
}

#[test]
fn a_loader_that_quantises_compares_an_adapters_table_with_the_stored_floats() {
    let table = &tensors(fixture("chat/model.safetensors"))["model.embed_tokens.weight"];
    let trained = Altered::of("chat+lora").with_tensors("adapter_model.safetensors", |all| {
        let name = "base_model.model.model.embed_tokens.weight".to_owned();
        all.insert(name, CPU.mul_scalar(table, 1.02).unwrap());
    });
    let base = Altered::of("chat");
    let adapter = Adapter::open(&trained.folder).unwrap();
    let loaded = base.open().unwrap().loader(&CPU).quantize(Q4_0).adapter(&adapter).run();
    assert_refused(loaded, &["differs from the model's own"]);
}

#[test]
fn statistics_tell_a_weights_scheme_and_true_size() {
    let weight = CPU.quantize(&CPU.full(&[2, 64], DType::F16, -8.0).unwrap(), Q4_0).unwrap();
    let text = format!("{:.1}", Statistics::of(&CPU.pack(&weight).unwrap()).unwrap());
    assert!(text.contains("quantization: q4_0\nbytes: 72\nmean: -8.0\n"), "{text}");
}
