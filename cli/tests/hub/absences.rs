//! Which files are taken to be absent, and when the cache serves in place of the Hub.

use std::fs;

use serde_json::json;

use super::mock::*;
use super::{NO_RETRY, OFFLINE};

/// It is optional, and the embedding changes without it.
const MODULES: &str = "modules.json";
/// It is looked for, and the fixture has none.
const ABSENT: &str = "adapter_config.json";

fn absence(file: &str) -> String {
    format!(".no_exist/{COMMIT}/{file}")
}

/// Fills the cache as Python does, with no listing and no absences.
fn fill_cache(hub: &Hub, commit: &str) {
    for file in file_names() {
        hub.put_in_cache(&format!("snapshots/{commit}/{file}"), content(&file));
    }
    hub.put_in_cache("refs/main", commit);
}

#[test]
fn an_absence_is_recorded_only_with_the_hubs_code_and_commit() {
    for (dropped, is_recorded) in [("", true), ("x-error-code", false), ("x-repo-commit", false)] {
        let hub = Hub::with(
            move |request, usual| {
                if request.file == ABSENT { usual.without(dropped) } else { usual }
            },
        );
        assert_eq!(hub.run("describe owner/tiny").status, 0);
        assert_eq!(hub.cached(&absence(ABSENT)).exists(), is_recorded, "{dropped}");
    }
}

#[test]
fn a_transient_404_changes_nothing() {
    for (listing, words) in [(200, &["status 404", "trying again"][..]), (404, &[])] {
        let hub = Hub::with(move |request, usual| match (&*request.file, request.number) {
            (MODULES, 1) if request.method == "HEAD" => Reply::status(404),
            (LISTING, _) => Reply { status: listing, ..usual },
            _ => usual,
        });
        assert_embedded(&hub.embed(&[]), words);
        assert!(!hub.cached(&absence(MODULES)).exists());
    }
}

#[test]
fn a_file_that_cannot_be_fetched_is_never_silently_skipped() {
    let cases = [
        (200, 404, 2, "modules.json: the Hub answered with status 404"),
        (200, 503, 2, "modules.json: the Hub answered with status 503"),
        (404, 503, 2, "modules.json: the Hub answered with status 503"),
        (404, 404, 0, "modules.json, and any other file that gets a 404"),
    ];
    for (listing, status, exit_status, words) in cases {
        let hub = Hub::with(move |request, usual| match &*request.file {
            MODULES => Reply::status(status),
            LISTING => Reply { status: listing, ..usual },
            _ => usual,
        });
        let run = hub.embed(&[NO_RETRY]);
        assert!(run.status == exit_status && run.stderr.contains(words), "{}", run.stderr);
        hub.recover();
        assert_embedded(&hub.embed(&[]), &[]);
    }
}

#[test]
fn a_false_record_of_absence_is_removed() {
    let hub = Hub::new();
    hub.put_in_cache(&absence(MODULES), "");
    assert_embedded(&hub.embed(&[]), &[]);
    assert!(!hub.cached(&absence(MODULES)).exists());
}

#[test]
fn a_404_for_a_file_overrides_the_listing() {
    let hub = Hub::with(|request, usual| {
        let listing = json!({"sha": COMMIT, "siblings": [{"rfilename": ABSENT}]}).to_string();
        if request.file == LISTING { usual.with_body(listing.into_bytes()) } else { usual }
    });
    for command in ["describe owner/tiny", "HF_HUB_OFFLINE=1 describe owner/tiny"] {
        let run = hub.run(command);
        assert_eq!((run.status, &*run.stderr), (0, ""));
    }
}

#[test]
fn a_cached_model_serves_wherever_the_hub_stops_answering() {
    for answers in 0..3 {
        let hub = Hub::new();
        fill_cache(&hub, COMMIT);
        let asked = std::cell::Cell::new(0);
        hub.set(move |_, usual| {
            let is_down = asked.replace(asked.get() + 1) >= answers;
            if is_down { Reply::status(429).with("retry-after", 30) } else { usual }
        });
        assert_embedded(&hub.embed(&[]), &["status 429", "the copy in the cache is used"]);
        // One failure is enough, apart from that of the listing.
        assert!(hub.requests().len() <= answers + 2, "{:?}", hub.requests());
    }
}

#[test]
fn with_no_network_the_cache_serves_without_a_retry() {
    let hub = Hub::new();
    assert_embedded(&hub.embed(&[]), &[]);
    // Nothing can listen on port 0.
    let nowhere = "HF_ENDPOINT=http://127.0.0.1:0";
    let cached = hub.embed(&[nowhere]);
    assert_embedded(&cached, &["could not be reached", "the copy in the cache is used"]);
    let uncached = hub.embed(&[nowhere, "HF_HOME=empty"]);
    uncached.assert_refused(&["not a folder", "could not be reached"]);
    assert_eq!([cached, uncached].map(|run| run.stderr.lines().count()), [1, 1]);
}

#[test]
fn a_cache_with_no_record_of_absences_serves_offline_with_one_warning() {
    let hub = Hub::new();
    fill_cache(&hub, COMMIT);
    let run = hub.embed(&[OFFLINE]);
    assert_embedded(&run, &["not in the cache, is taken to be absent"]);
    assert_eq!((run.stderr.lines().count(), hub.requests().len()), (1, 0));
}

#[test]
fn a_listed_file_that_is_not_cached_is_reported_offline() {
    let hub = Hub::new();
    assert_embedded(&hub.embed(&[]), &[]);
    fs::remove_file(hub.cached(&format!("snapshots/{COMMIT}/tokenizer_config.json"))).unwrap();
    hub.embed(&[OFFLINE]).assert_refused(&["has a tokenizer_config.json that is not in the cache"]);
    let export = hub.run(&format!("{OFFLINE} export owner/tiny --out copy"));
    assert!(export.status == 0 && export.stderr.contains("left out"), "{}", export.stderr);
    hub.set(|_, _| Reply::status(503));
    hub.embed(&[NO_RETRY])
        .assert_refused(&["tokenizer_config.json: the Hub answered with status 503"]);
}

#[test]
fn an_update_that_fails_leaves_the_former_commit_for_use_offline() {
    let hub = Hub::with(
        |request, usual| {
            if request.file == WEIGHTS { Reply::status(503) } else { usual }
        },
    );
    fill_cache(&hub, "former");
    hub.embed(&[]).assert_refused(&[WEIGHTS, "status 503"]);
    assert_embedded(&hub.embed(&[OFFLINE]), &["absent"]);
    hub.recover();
    assert_embedded(&hub.embed(&[]), &[]);
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
}
