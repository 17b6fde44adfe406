//! GGUF models in a repository that holds nothing else.

use std::fs;

use serde_json::json;

use super::OFFLINE;
use super::mock::*;
use crate::support::{fixtures, in_fixtures};

/// Each file's name in the repository, and among the fixtures.
const FILES: [(&str, &str); 4] = [
    ("tiny-Q5_1.gguf", "gguf-qwen2/tiny-Q5_1.gguf"),
    ("BF16/tiny-BF16-00001-of-00003.gguf", "gguf-split/tiny-BF16-00001-of-00003.gguf"),
    ("BF16/tiny-BF16-00002-of-00003.gguf", "gguf-split/tiny-BF16-00002-of-00003.gguf"),
    ("BF16/tiny-BF16-00003-of-00003.gguf", "gguf-split/tiny-BF16-00003-of-00003.gguf"),
];

fn hub_of(files: &'static [(&str, &str)]) -> Hub {
    Hub::with(move |request, _| {
        let reply = |status| Reply::status(status).with("x-repo-commit", COMMIT);
        if request.file == LISTING {
            let siblings = Vec::from_iter(files.iter().map(|(name, _)| json!({"rfilename": name})));
            let listing = json!({"sha": COMMIT, "siblings": siblings});
            return reply(200).with_body(listing.to_string().into_bytes());
        }
        match files.iter().position(|(name, _)| *name == request.file) {
            Some(index) => reply(200)
                .with("etag", format!("\"file{index}\""))
                .with_body(fs::read(fixtures().join(files[index].1)).unwrap()),
            None => reply(404).with("x-error-code", "EntryNotFound"),
        }
    })
}

#[track_caller]
fn assert_describes(hub: &Hub, variables: &str, name: &str, fixture: &str) {
    let run = hub.run(format!("{variables} describe {name} --json").trim());
    assert_eq!((run.status, &*run.stderr), (0, ""));
    assert_eq!(run.stdout, in_fixtures(&format!("describe {fixture} --json")).stdout);
}

fn downloads(hub: &Hub) -> Vec<String> {
    let requests = hub.requests().into_iter().filter(|request| request.method == "GET");
    requests.map(|request| request.file).filter(|file| file != LISTING).collect()
}

#[test]
fn a_file_or_a_tag_fetches_that_model_alone_and_then_serves_offline() {
    let hub = hub_of(&FILES);
    assert_describes(&hub, "", "owner/tiny/tiny-Q5_1.gguf@v2", "gguf-qwen2");
    assert!(hub.requests()[0].path.ends_with("/resolve/v2/tiny-Q5_1.gguf"));
    assert_eq!(downloads(&hub), [FILES[0].0]);
    assert_describes(&hub, "", "owner/tiny:bf16", "gguf-split");
    assert_eq!(downloads(&hub), FILES.map(|(name, _)| name));

    let requests = hub.requests().len();
    assert_describes(&hub, OFFLINE, "owner/tiny:Q5_1@v2", "gguf-qwen2");
    assert_describes(&hub, OFFLINE, &format!("owner/tiny/{}", FILES[2].0), "gguf-split");
    assert_eq!(hub.requests().len(), requests);
}

#[test]
fn a_repository_gives_its_one_model_or_else_the_choices() {
    assert_describes(&hub_of(&FILES[1..]), "", "owner/tiny", "gguf-split");
    let hub = hub_of(&FILES);
    let choices = "BF16/tiny-BF16-00001-of-00003.gguf, tiny-Q5_1.gguf";
    hub.run("generate owner/tiny --prompt cat").assert_refused(&["several GGUF models", choices]);
    hub.run("generate owner/tiny:Q8_0 --prompt cat")
        .assert_refused(&["no GGUF file for Q8_0", choices]);
    hub.run("generate owner/tiny/other.gguf --prompt cat")
        .assert_refused(&["no other.gguf on the Hub"]);
    assert!(downloads(&hub).is_empty());
    hub_of(&FILES[..3]).run("describe owner/tiny:BF16").assert_refused(&[FILES[3].0, "missing"]);
}
