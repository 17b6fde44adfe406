//! Resuming, verifying and locking.

use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use super::mock::*;
use super::{NO_RETRY, OFFLINE, ONE_RETRY};
use crate::support::in_fixtures;

fn blob() -> String {
    format!("blobs/{}", etag(WEIGHTS))
}

fn partial() -> String {
    format!("{}.incomplete", blob())
}

/// A Hub with a fault in the downloads of the weights alone.
fn downloading(fault: impl Fn(&Request, Reply) -> Reply + Send + 'static) -> Hub {
    Hub::with(
        move |request, usual| {
            if request.is("GET", WEIGHTS) { fault(request, usual) } else { usual }
        },
    )
}

fn flipped(mut reply: Reply) -> Reply {
    *reply.body.last_mut().unwrap() ^= 1;
    reply
}

#[test]
fn a_model_is_downloaded_once_into_the_standard_cache() {
    let hub = Hub::new();
    hub.embed(&[OFFLINE]).assert_refused(&["not in the cache", "HF_HUB_OFFLINE"]);
    assert_embedded(&hub.embed(&[]), &[]);
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
    for file in [WEIGHTS, "1_Pooling/config.json"] {
        let [link, blob] = [format!("snapshots/{COMMIT}/{file}"), format!("blobs/{}", etag(file))]
            .map(|path| hub.cached(&path).canonicalize().unwrap());
        assert_eq!(link, blob);
    }
    for (variables, requests) in [(&[][..], 1), (&[OFFLINE], 0)] {
        hub.recover();
        assert_embedded(&hub.embed(variables), &[]);
        assert_eq!(hub.requests().len(), requests);
    }
}

#[test]
fn describe_takes_a_name_whether_or_not_absences_name_their_commit() {
    let expected = in_fixtures("describe sentences").stdout;
    let mirror = Hub::with(|_, usual| if usual.status == 404 { Reply::status(404) } else { usual });
    for hub in [Hub::new(), mirror] {
        let run = hub.run("describe owner/tiny");
        assert_eq!((run.status, &*run.stderr, &run.stdout), (0, "", &expected));
    }
}

#[test]
fn a_download_is_resumed_for_as_long_as_it_makes_progress() {
    let part = content(WEIGHTS).len() / 3 + 1;
    let hub = downloading(move |_, usual| usual.cut(part));
    assert_embedded(&hub.embed(&[ONE_RETRY]), &[WEIGHTS, "trying again"]);
    assert_eq!(hub.starts(), [None, Some(part), Some(2 * part)]);
    assert!(!hub.cached(&partial()).exists());
}

#[test]
fn a_later_run_resumes_what_an_earlier_one_left() {
    let hub = downloading(|_, usual| usual.cut(1000));
    hub.embed(&[NO_RETRY]).assert_refused(&["downloading model.safetensors"]);
    assert_eq!(fs::read(hub.cached(&partial())).unwrap(), content(WEIGHTS)[..1000]);
    hub.recover();
    assert_embedded(&hub.embed(&[]), &[]);
    assert_eq!(hub.starts(), [Some(1000)]);
}

#[test]
fn a_server_that_ignores_the_range_starts_the_file_again() {
    let whole = || Reply::status(200).with_body(content(WEIGHTS));
    let hub = downloading(move |_, _| whole());
    hub.put_in_cache(&partial(), &content(WEIGHTS)[..1000]);
    assert_embedded(&hub.embed(&[]), &[]);

    let hub = downloading(move |_, _| whole().cut(1000));
    hub.embed(&[ONE_RETRY]).assert_refused(&["downloading model.safetensors"]);
    assert_eq!(hub.starts(), [None, Some(1000)]);
}

#[test]
fn wrong_bytes_in_the_cache_are_replaced() {
    let too_long = vec![0; content(WEIGHTS).len() + 1];
    let cases = [
        (partial(), vec![0; 1000], &["hash"][..]),
        (partial(), too_long.clone(), &["damaged"]),
        (blob(), too_long, &[]),
    ];
    for (path, bytes, words) in cases {
        let hub = Hub::new();
        hub.put_in_cache(&path, bytes);
        assert_embedded(&hub.embed(&[]), words);
        assert_eq!(fs::read(hub.cached(&blob())).unwrap(), content(WEIGHTS));
    }
}

#[test]
fn a_damaged_download_never_enters_the_cache() {
    type Damage = fn(Reply) -> Reply;
    let cases: [(&str, Damage, &str); 5] = [
        (WEIGHTS, flipped, "its hash is not"),
        ("config.json", flipped, "its hash is not"),
        (WEIGHTS, |usual| usual.with_body(b"<html>".to_vec()), "bytes, got 6"),
        (
            WEIGHTS,
            |usual| usual.with_body(vec![0; 1 << 20]).without("content-length"),
            "bytes, got",
        ),
        (WEIGHTS, |_| Reply::status(206).with("content-range", "bytes 5-6/*"), "got byte 5"),
    ];
    for (file, damage, words) in cases {
        let hub = Hub::with(
            move |request, usual| {
                if request.is("GET", file) { damage(usual) } else { usual }
            },
        );
        hub.embed(&[NO_RETRY]).assert_refused(&[file, "damaged", words]);
        let blobs = fs::read_dir(hub.cached("blobs")).unwrap();
        let mut names = blobs.map(|blob| blob.unwrap().file_name().into_string().unwrap());
        assert!(names.all(|name| !name.starts_with(&etag(file))), "{words}");
        assert!(hub.cached(&format!("snapshots/{COMMIT}/{file}")).symlink_metadata().is_err());
    }
}

#[test]
fn a_damaged_download_is_retried_only_twice() {
    let hub =
        downloading(|request, usual| if request.number == 1 { flipped(usual) } else { usual });
    assert_embedded(&hub.embed(&[]), &["damaged", "trying again"]);

    let hub = downloading(|_, usual| flipped(usual));
    hub.embed(&[]).assert_refused(&["damaged"]);
    assert_eq!(hub.starts(), [None; 3]);
}

#[test]
fn a_mirror_may_have_etags_of_its_own() {
    let etags: [fn(&str) -> String; 2] = [plain_sha1, |file| file.replace('/', "-")];
    for etag in etags {
        let hub = Hub::with(move |request, usual| {
            let is_file = usual.status == 200 && request.file != LISTING;
            if is_file {
                usual.with("etag", format!("W/\"{}\"", etag(&request.file)))
            } else {
                usual
            }
        });
        // With no hash to verify these bytes, the download must not resume from them.
        hub.put_in_cache(&format!("blobs/{WEIGHTS}.incomplete"), [0; 1000]);
        assert_embedded(&hub.embed(&[]), &[]);
    }
}

#[test]
fn a_stalled_download_times_out() {
    let hub = downloading(|_, usual| Reply { stalls: true, ..usual.cut(1000) });
    let run = hub.embed(&[NO_RETRY, "HF_HUB_ETAG_TIMEOUT=3", "HF_HUB_DOWNLOAD_TIMEOUT=3"]);
    run.assert_refused(&["downloading model.safetensors", "timeout"]);
}

#[test]
fn a_download_waits_for_whoever_holds_pythons_lock() {
    let hub = Hub::new();
    let path = format!("../.locks/models--owner--tiny/{}.lock", etag(WEIGHTS));
    fs::create_dir_all(hub.cached("")).unwrap();
    hub.put_in_cache(&path, "");
    let lock = File::open(hub.cached(&path)).unwrap();
    lock.lock().unwrap();
    thread::scope(|scope| {
        let run = scope.spawn(|| hub.embed(&[]));
        let has_asked = || hub.requests().iter().any(|request| request.is("HEAD", WEIGHTS));
        while !has_asked() && !run.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        // Time for a client that ignored the lock to start its own download.
        thread::sleep(Duration::from_millis(200));
        hub.put_in_cache(&blob(), content(WEIGHTS));
        lock.unlock().unwrap();
        assert_eq!(run.join().unwrap().status, 0);
    });
    assert_eq!(hub.starts(), []);
}

#[test]
fn runs_that_start_together_download_the_weights_once() {
    let hub = Hub::new();
    let runs = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| hub.embed(&[]))).map(|run| run.join().unwrap())
    });
    assert!(runs.iter().all(|run| run.status == 0 && run.stdout == runs[0].stdout));
    assert_eq!(hub.starts(), [None]);
}
