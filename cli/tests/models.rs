//! The commands that run a model, and fetching one from a Hub that the test serves itself.

mod generating;
mod support;
mod texts;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorhal_conformance::{Array, relative_error};
use tensorhal_models::{TensorFile, save_tensors};

use support::{Finished, assert_keys, fixtures, in_fixtures, tensorhal};

#[test]
fn forward_writes_each_output_of_an_exported_model() {
    let (folder, cpu) = (TempDir::new().unwrap(), tensorhal::open("cpu").unwrap());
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
}

#[test]
fn generate_streams_the_text_that_its_json_reports() {
    let command = "generate chat --chat --prompt Hello --max-tokens 40";
    let line = in_fixtures(&format!("{command} --json")).lines().remove(0);
    assert_eq!(line["stop"], "end_token");
    assert!(
        line["tokens"].as_array().unwrap().len() > 1
            && line["decode_tokens_per_s"].as_f64().unwrap() > 0.0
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
fn embed_gives_a_line_for_each_text_and_reports_a_cut() {
    let run = in_fixtures(&format!("embed sentences cat {} --json", "cat,".repeat(10)));
    assert_eq!(run.column("tokens_cut"), json!([0, 6]));
    assert!(
        run.stderr.contains("text 2")
            && run.lines()[0]["embedding"].as_array().unwrap().len() == 24
    );
}

/// Serves the `chat` fixture as `owner/chat`, and with its weights cut short as `owner/cut`, which
/// then hangs up, and as `owner/cut-silent`, which does not.
struct Hub {
    address: SocketAddr,
    requests: Receiver<String>,
    /// Where commands run, with the cache in its `home`.
    folder: TempDir,
}

impl Hub {
    fn serve() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (log, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut kept_open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.send(request.join("\n")).unwrap();
                _ = stream.write_all(&Self::response(&request[0]));
                if request[0].contains("/cut-silent/") {
                    kept_open.push(stream);
                }
            }
        });
        Self { address, requests, folder: TempDir::new().unwrap() }
    }

    fn response(request: &str) -> Vec<u8> {
        let path = request.split(' ').nth(1).unwrap();
        let file = path.rsplit('/').next().unwrap();
        let (status, mut body) = match fs::read(fixtures().join("chat").join(file)) {
            Ok(body) if path.starts_with("/owner/c") => (200, body),
            _ => (404, Vec::new()),
        };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status} -\r\netag: \"{file}\"\r\nx-repo-commit: abc123\r\n\
             content-length: {length}\r\nconnection: close\r\n\r\n"
        );
        if request.starts_with("HEAD") {
            body.clear();
        } else if path.starts_with("/owner/cut") && file == "model.safetensors" {
            body.truncate(length / 2);
        }
        [head.into_bytes(), body].concat()
    }

    /// What became of a command, and the requests that it made.
    fn run(&self, command: &str) -> (Finished, Vec<String>) {
        let cache = "HF_HOME=home HF_HUB_CACHE= HUGGINGFACE_HUB_CACHE=";
        let server =
            format!("HF_TOKEN=secret HF_ENDPOINT=http://{} NO_PROXY=127.0.0.1", self.address);
        let run = tensorhal(self.folder.path(), &format!("{cache} {server} {command}"));
        (run, self.requests.try_iter().collect())
    }
}

#[test]
fn describe_takes_a_hub_name_that_is_not_yet_in_the_cache() {
    let (hub, expected) = (Hub::serve(), in_fixtures("describe chat").stdout);
    for _ in 0..2 {
        let (run, _) = hub.run("HF_HUB_OFFLINE=0 describe owner/chat");
        assert_eq!((run.status, &*run.stderr, &run.stdout), (0, "", &expected));
    }
}

#[test]
fn a_hub_name_is_downloaded_once_into_the_standard_cache() {
    let hub = Hub::serve();
    let generate = |variables: &str, name: &str| {
        hub.run(&format!("{variables} generate {name} --chat --prompt Hello --json"))
    };
    let tokens = |run: Finished| -> Value { run.lines()[0]["tokens"].clone() };
    let expected = tokens(in_fixtures("generate chat --chat --prompt Hello --json"));
    generate("HF_HUB_OFFLINE=1", "owner/chat")
        .0
        .assert_refused(&["not in the cache", "HF_HUB_OFFLINE"]);

    let (first, asked) = generate("HF_HUB_OFFLINE=0", "owner/chat");
    assert!(
        tokens(first) == expected && asked.iter().all(|request| request.contains("Bearer secret"))
    );
    let cache = hub.folder.path().join("home/hub/models--owner--chat");
    assert_eq!(fs::read_to_string(cache.join("refs/main")).unwrap(), "abc123");
    assert!(cache.join("snapshots/abc123/model.safetensors").exists());
    for (offline, count) in [("HF_HUB_OFFLINE=0", 1), ("HF_HUB_OFFLINE=1", 0)] {
        let (again, asked) = generate(offline, "owner/chat");
        assert_eq!((tokens(again), asked.len()), (expected.clone(), count));
    }

    generate("HF_HUB_OFFLINE=0", "owner/other").0.assert_refused(&[
        "owner/other",
        "not a folder",
        "not found",
    ]);
    generate("HF_HUB_OFFLINE=0", "owner/cut").0.assert_refused(&["downloading model.safetensors"]);
    let blobs = hub.folder.path().join("home/hub/models--owner--cut/blobs");
    assert_eq!(fs::read_dir(blobs).unwrap().count(), 1);
}

#[test]
fn a_download_that_falls_silent_is_given_up() {
    let variables = "HF_HUB_OFFLINE=0 HF_HUB_ETAG_TIMEOUT=3 HF_HUB_DOWNLOAD_TIMEOUT=3";
    let (run, _) = Hub::serve().run(&format!("{variables} describe owner/cut-silent"));
    run.assert_refused(&["downloading model.safetensors", "timeout"]);
}

#[test]
fn classify_gives_a_label_for_each_of_its_logits() {
    let expected = std::fs::read(fixtures().join("bert-reranker/expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    let text = |value: &Value| value.as_str().unwrap().replace(' ', "\t");
    let (query, case) = (text(&expected["query"]), &expected["cases"][0]);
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
