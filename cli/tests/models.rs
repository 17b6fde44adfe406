//! The commands that run a model.

#[cfg(target_os = "linux")]
mod files;
mod generating;
mod hub;
mod ranks;
mod support;
mod texts;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorhal_conformance::{Array, relative_error};
use tensorhal_models::{TensorFile, save_tensors};

use support::{assert_keys, fixtures, in_fixtures, tensorhal};

#[test]
fn forward_writes_each_output_of_an_exported_model() {
    let folder = TempDir::new().unwrap();
    let cpu = tensorhal::open("cpu").unwrap();
    let io = TensorFile::open(fixtures().join("bert/io.safetensors")).unwrap();
    let inputs = ["input_ids", "attention_mask", "token_type_ids"]
        .map(|name| (name, io.load(&cpu, name).unwrap()));
    save_tensors(folder.path().join("in"), inputs.iter().map(|(name, tensor)| (*name, tensor)))
        .unwrap();
    let export = format!("export bert --out {}/model", folder.path().display());
    assert_eq!(in_fixtures(&export).status, 0);
    in_fixtures(&export).assert_refused(&["exists already"]);

    let run = tensorhal(folder.path(), "forward model --inputs in --out out --json");
    assert!(run.lines()[0]["routes"]["native"].as_u64().unwrap() > 10, "{}", run.stderr);
    let out = TensorFile::open(folder.path().join("out")).unwrap();
    assert_eq!(out.names().count(), 4);
    for name in out.names() {
        let [got, want] = [out.load(&cpu, name), io.load(&cpu, &format!("expected.{name}"))]
            .map(|tensor| Array::download(&tensor.unwrap()).unwrap());
        assert!(relative_error(&got, &want) < 2e-4, "{name}");
    }
    tensorhal(folder.path(), "forward model --inputs in --out ./in").assert_refused(&["overwrite"]);
    tensorhal(folder.path(), "forward model --inputs out --out more")
        .assert_refused(&["out", "expected only input_ids"]);
    let mask = cpu.tensor(&[1, 2], &[true, false]).unwrap();
    save_tensors(folder.path().join("mask"), [("input_ids", &mask)]).unwrap();
    tensorhal(folder.path(), "forward model --inputs mask --out more")
        .assert_refused(&["input_ids: expected integers, got bool"]);
}

#[test]
fn quantised_weights_run_at_reduced_precision_unless_told_otherwise() {
    let folder = TempDir::new().unwrap();
    let cpu = tensorhal::open("cpu").unwrap();
    let ids = cpu.tensor(&[1, 3], &[5i64, 6, 7]).unwrap();
    save_tensors(folder.path().join("in"), [("input_ids", &ids)]).unwrap();
    let logits = |flags: &str| {
        let out = folder.path().join("out");
        let folder = folder.path().display();
        let run =
            in_fixtures(&format!("forward chat --inputs {folder}/in --out {folder}/out {flags}"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        let logits = TensorFile::open(out).unwrap().load(&cpu, "logits").unwrap();
        (logits.to_vec::<f32>().unwrap(), run.stderr)
    };
    let (usual, warnings) = logits("--quantize q4_k");
    assert_eq!(warnings.matches("kept in q5_0").count(), 1, "{warnings}");
    assert_eq!(usual, logits("--quantize Q4_K_M --precision reduced").0);
    assert_ne!(usual, logits("--quantize q4_k --precision full").0);
    in_fixtures("generate chat --prompt Hello --quantize q3_k").assert_refused(&["q3_k", "q4_0"]);
}

#[test]
fn an_export_to_gguf_replies_as_the_model_does_when_it_is_quantised_while_loading() {
    let folder = TempDir::new().unwrap();
    let file = format!("{}/chat.gguf", folder.path().display());
    let export = |out: &str| in_fixtures(&format!("export chat --quantize q8_0 --out {out}"));
    assert_eq!(export(&file).status, 0);
    export(&file).assert_refused(&["exists already"]);
    export(&format!("{file}.folder")).assert_refused(&[".gguf"]);
    in_fixtures(&format!("export {file} --out {file} --overwrite")).assert_refused(&["an input"]);
    let reply =
        |model: &str| in_fixtures(&format!("generate {model} --chat --prompt Hello")).stdout;
    let from_file = reply(&file);
    assert!(from_file.len() > 1);
    assert_eq!(from_file, reply("chat --quantize q8_0"));
}

#[test]
fn generate_streams_the_text_that_its_json_reports() {
    let command = "generate chat --chat --prompt Hello --max-tokens 40";
    let line = in_fixtures(&format!("{command} --json")).lines().remove(0);
    assert_eq!(line["stop"], "end_token");
    assert!(
        line["tokens"].as_array().unwrap().len() > 1
            && line["decode_tokens_per_s"].as_f64().unwrap() > 0.0
            && line["prefill_tokens_per_s"].as_f64().unwrap() > 0.0
    );
    assert_eq!(in_fixtures(command).stdout, format!("{}\n", line["text"].as_str().unwrap()));

    in_fixtures("generate chat --prompt Hello --temperature -1")
        .assert_refused(&["temperature", "-1"]);
    in_fixtures("generate chat --prompt Hello --top-p 0.5").assert_refused(&["--temperature"]);
    in_fixtures("generate sentences --prompt Hello").assert_refused(&["encoder"]);
    in_fixtures("generate gpt2 --prompt Hello").assert_refused(&["gpt2", "tokenizer.json"]);
    in_fixtures("generate ./absent --prompt Hello").assert_refused(&["absent", "no such folder"]);
    in_fixtures("generate ./absent --prompt Hello --device tpu").assert_refused(&["tpu"]);
}

#[test]
fn embed_gives_a_line_for_each_text_and_reports_truncation() {
    let run = in_fixtures(&format!("embed sentences cat {} --json", "cat,".repeat(10)));
    assert_eq!(run.column("tokens_cut"), json!([0, 6]));
    assert!(
        run.stderr.contains("text 2")
            && run.lines()[0]["embedding"].as_array().unwrap().len() == 24
    );
}

#[test]
fn classify_gives_a_label_for_each_of_its_logits() {
    let expected = std::fs::read(fixtures().join("bert-reranker/expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    let text = |value: &Value| value.as_str().unwrap().replace(' ', "\t");
    let query = text(&expected["query"]);
    let case = &expected["cases"][0];
    let ranked = in_fixtures(&format!(
        "classify bert-reranker {} --pair {query} --json",
        text(&case["text"])
    ));
    assert_keys(&ranked.lines()[0], "logits labels label score tokens_cut");
    assert_eq!(ranked.column("labels"), json!([["LABEL_0"]]));
    let logit = |line: &Value| line["logits"][0].as_f64().unwrap();
    assert!((logit(&ranked.lines()[0]) - logit(case)).abs() < 1e-4);

    let tagged = &in_fixtures("classify distilbert-tokens Cats --json").lines()[0];
    assert_keys(tagged, "logits labels scores tokens spans tokens_cut");
    assert_eq!(tagged["tokens"], json!(["[CLS]", "cat", "##s", "[SEP]"]));
    assert_eq!(tagged["spans"], json!([null, [0, 3], [3, 4], null]));
    let [first, second] = [1, 2].map(|token| tagged["labels"][token].as_str().unwrap());
    let shown = in_fixtures("classify distilbert-tokens Cats").stdout;
    assert_eq!(shown, format!("cat/{first} ##s/{second}\n"));
    in_fixtures("classify sentences cat").assert_refused(&["no head to classify with"]);
}

#[test]
fn an_output_that_is_not_finite_is_named_and_not_written() {
    let folder = TempDir::new().unwrap();
    let cpu = tensorhal::open("cpu").unwrap();
    let file = TensorFile::open(fixtures().join("gpt2/model.safetensors")).unwrap();
    let tensors: Vec<_> = file.names().map(|name| (name, file.load(&cpu, name).unwrap())).collect();
    let (_, gamma) = tensors.iter().find(|(name, _)| name.ends_with("ln_f.weight")).unwrap();
    cpu.fill(gamma, 60_000.0).unwrap();
    let path = |name| folder.path().join(name);
    save_tensors(path("model.safetensors"), tensors.iter().map(|(name, tensor)| (*name, tensor)))
        .unwrap();
    std::fs::copy(fixtures().join("gpt2/config.json"), path("config.json")).unwrap();
    save_tensors(path("in"), [("input_ids", &cpu.tensor(&[1, 2], &[5i64, 6]).unwrap())]).unwrap();

    let forward = |dtype| {
        tensorhal(folder.path(), &format!("forward . --inputs in --out out --dtype {dtype}"))
    };
    forward("f16").assert_refused(&["logits is not finite in f16"]);
    assert!(!path("out").exists());
    assert_eq!(forward("f32").status, 0);
}
