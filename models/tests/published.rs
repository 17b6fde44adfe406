//! Published models against values from transformers, in `published.json`. They download 2.2 GB:
//! `cargo test -p tensorhal-models --test published -- --ignored --test-threads 1`

use serde::de::DeserializeOwned;
use serde_json::Value;
use tensorhal::group::Group;
use tensorhal::{Context, DType, Drivers, Fallback, Precision, Quantization};
use tensorhal_conformance::present_devices;
use tensorhal_models::{Batch, Checkpoint, GenerationOptions, Message, Transformer};

fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// A line of `/proc/self/status`, in bytes.
fn memory(key: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(1024.0 * line.trim_end_matches("kB").trim().parse::<f64>().ok()?)
}

/// Where the system can tell, this also holds loading to its bound on memory.
fn load(name: &str, parameters: f64) -> (Context, Checkpoint, Transformer, Value) {
    let context = tensorhal::open("cpu").unwrap();
    let checkpoint = Checkpoint::open(name).unwrap();
    // Writing this resets the peak.
    let before = std::fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| memory("VmRSS:"));
    let model = checkpoint.loader(&context).dtype(DType::F32).run().unwrap();
    if let Some(growth) = before.and_then(|before| Some(memory("VmHWM:")? - before)) {
        assert!(growth < 1.25 * 4.0 * parameters + 130e6, "loading {name} took {growth} bytes");
    }
    (context, checkpoint, model, expected_of(name))
}

fn expected_of(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("published.json")).unwrap()[name].take()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f32]) {
    let rms = (want.iter().map(|value| value * value).sum::<f32>() / want.len() as f32).sqrt();
    let is_close = |(got, want): (&f32, &f32)| (got - want).abs() <= 2e-4 * (want.abs() + rms);
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?} for {want:?}");
}

#[test]
#[ignore = "downloads a model"]
fn minilm_gives_its_embeddings() {
    let (context, checkpoint, model, expected) =
        load("sentence-transformers/all-MiniLM-L6-v2", 22.7e6);
    let got = checkpoint
        .embedder()
        .unwrap()
        .embed(&context, &model, &read::<Vec<String>>(&expected["texts"]))
        .unwrap();
    for (number, want) in read::<Vec<Vec<f32>>>(&expected["embeddings"]).iter().enumerate() {
        assert_close(&got[number].values, want);
    }
}

#[test]
#[ignore = "downloads a model"]
fn bert_fills_its_mask_and_judges_the_next_sentence() {
    let (context, _, model, expected) = load("google-bert/bert-base-uncased", 110.1e6);
    for pair in read::<[Value; 2]>(&expected["pairs"]) {
        let [ids, types]: [Vec<i64>; 2] =
            ["input_ids", "token_type_ids"].map(|key| read(&pair[key]));
        let batch = Batch::padded([1, ids.len()], &ids).unwrap().with_token_type_ids(&types);
        let outputs = model.forward(&context, &batch.unwrap()).unwrap();
        let position: usize = read(&pair["mask_position"]);
        let logits =
            outputs.logits.unwrap().slice(1, position..=position).unwrap().to_f32_vec().unwrap();
        let mut order: Vec<_> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        assert_eq!(order[..10], read::<Vec<usize>>(&pair["top_ids"]));
        assert_close(
            &order[..10].iter().map(|&id| logits[id]).collect::<Vec<_>>(),
            &read::<Vec<f32>>(&pair["top_logits"]),
        );
        let relationship = outputs.seq_relationship_logits.unwrap().to_f32_vec().unwrap();
        assert_close(&relationship, &read::<Vec<f32>>(&pair["seq_relationship_logits"]));
    }
}

fn assert_classifies(name: &str, parameters: f64) {
    let (context, checkpoint, model, expected) = load(name, parameters);
    let classifier = checkpoint.classifier().unwrap();
    let cases: Vec<Value> = read(&expected["cases"]);
    assert!(!cases.is_empty());
    for case in cases {
        let results = match &read::<Vec<String>>(&case["texts"])[..] {
            [first, second] => classifier.classify_pairs(&context, &model, &[[first, second]]),
            alone => classifier.classify(&context, &model, alone),
        };
        let predictions = results.unwrap().remove(0).predictions;
        let logits: Vec<_> = predictions.iter().flat_map(|each| each.logits.clone()).collect();
        assert_close(&logits, &read::<Vec<f32>>(&case["logits"]));
        let labels = predictions.iter().map(|each| &*classifier.head().labels[each.label]);
        assert_eq!(labels.collect::<Vec<_>>().join(" "), case["labels"]);
    }
}

#[test]
#[ignore = "downloads a model"]
fn a_cross_encoder_ranks_passages() {
    assert_classifies("cross-encoder/ms-marco-MiniLM-L6-v2", 22.7e6);
}

#[test]
#[ignore = "downloads a model"]
fn distilbert_tells_the_sentiment_of_reviews() {
    assert_classifies("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 67e6);
}

#[test]
#[ignore = "downloads a model"]
fn bert_finds_named_entities() {
    assert_classifies("dslim/bert-base-NER", 108.3e6);
}

fn assert_generates(name: &str, parameters: f64) {
    let (context, checkpoint, model, expected) = load(name, parameters);
    let tokenizer = checkpoint.tokenizer().unwrap();
    let mut generation = checkpoint.generation_options().unwrap();
    let text = read::<String>(&expected["prompt"]);
    let prompt = if expected["chat"] == true {
        tokenizer.encode_chat(&[Message::new("user", text)])
    } else {
        tokenizer.encode(&text)
    }
    .unwrap();
    assert_eq!(prompt, read::<Vec<u32>>(&expected["prompt_ids"]));
    generation.max_tokens = 32;
    let tokens: Vec<_> =
        model.generate(&context, &prompt, &generation).unwrap().map(Result::unwrap).collect();
    assert_eq!(tokens, read::<[u32; 32]>(&expected["new_ids"]));
    assert_eq!(tokenizer.decode(&tokens).unwrap(), read::<String>(&expected["text"]));
}

#[test]
#[ignore = "downloads a model"]
fn gpt2_gives_its_32_greedy_tokens() {
    assert_generates("openai-community/gpt2", 124.4e6);
}

#[test]
#[ignore = "downloads a model"]
fn smollm2_gives_its_32_greedy_tokens() {
    assert_generates("HuggingFaceTB/SmolLM2-135M-Instruct", 134.5e6);
}

/// Its three key heads do not divide evenly.
#[test]
#[ignore = "downloads a model"]
fn smollm2_gives_the_same_greedy_tokens_on_two_ranks() {
    let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let prompt = checkpoint.tokenizer().unwrap().encode("The capital of France").unwrap();
    let mut options = GenerationOptions::default();
    options.max_tokens = 32;
    let [alone, split] = [1, 2].map(|ranks| {
        let devices = Vec::from_iter((0..ranks).map(|_| tensorhal::open("cpu").unwrap()));
        let replies = Group::on_threads(&devices, |cpu, group| {
            let model = checkpoint.loader(cpu).dtype(DType::F32).split(group).run()?;
            model.generate(cpu, &prompt, &options)?.collect::<Result<Vec<_>, _>>()
        });
        replies.unwrap()
    });
    assert_eq!((alone[0].len(), &split[..]), (32, &[alone[0].clone(), alone[0].clone()][..]));
}

#[test]
#[ignore = "downloads a model"]
fn quantised_smollm2_is_as_near_the_original_as_llama_cpp_is() {
    let context = &tensorhal::open("cpu").unwrap().with_precision(Precision::Reduced);
    let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let story = std::fs::read_to_string("../benches/peers/quality.txt").unwrap();
    let ids = checkpoint.tokenizer().unwrap().encode(&story).unwrap();
    let probabilities = |scheme: Option<Quantization>| {
        let model = checkpoint.loader(context).dtype(DType::F32).quantize(scheme).run().unwrap();
        let logits = model.forward(context, &Batch::new(&[&ids])).unwrap().logits.unwrap();
        context.add_scalar(&context.softmax(&logits, -1).unwrap(), 1e-30).unwrap()
    };
    let original = probabilities(None);
    let divergence = |scheme| -> tensorhal::Result<f32> {
        let ratios = context.div(&original, &probabilities(Some(scheme)))?;
        let by_token = context.sum(&context.mul(&original, &context.log(&ratios)?)?, -1)?;
        Ok(context.mean(&by_token, -1)?.to_f32_vec()?[0])
    };
    // llama.cpp's mean KL divergences on its own files, from `benches/peers/run quantized`.
    for (scheme, theirs) in
        [(Quantization::Q8_0, 0.00374), (Quantization::Q4_0, 0.215), (Quantization::Q4K, 0.0585)]
    {
        let ours = divergence(scheme).unwrap();
        assert!((ours / theirs - 1.0).abs() < 0.15, "{scheme}: {ours} beside {theirs}");
    }
}

#[test]
#[ignore = "downloads a model"]
fn smollm2_gives_the_same_greedy_tokens_on_vulkan() {
    let devices = present_devices(&Drivers::new()).unwrap();
    let name = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let checkpoint = Checkpoint::open(name).unwrap();
    let expected = expected_of(name);
    let prompt: Vec<u32> = read(&expected["prompt_ids"]);
    let mut generation = checkpoint.generation_options().unwrap();
    generation.max_tokens = 32;
    for context in devices.iter().filter(|context| context.device().starts_with("vulkan")) {
        let context = context.with_fallback(Fallback::Deny);
        let model = checkpoint.loader(&context).dtype(DType::F32).run().unwrap();
        let tokens = model.generate(&context, &prompt, &generation).unwrap().map(Result::unwrap);
        assert_eq!(Vec::from_iter(tokens), read::<[u32; 32]>(&expected["new_ids"]));
    }
}
