//! Retries, redirects and the token.

use super::mock::*;
use super::{NO_RETRY, ONE_RETRY};

#[test]
fn a_transient_status_is_retried_wherever_it_comes() {
    let statuses = [408, 429, 500, 502, 503];
    let hub = Hub::with(move |request, usual| match statuses.get(request.number - 1) {
        Some(&status) if ["config.json", "modules.json", WEIGHTS].contains(&&*request.file) => {
            Reply::status(status)
        }
        _ => usual,
    });
    let words = ["config.json", "modules.json", WEIGHTS, "status 429", "trying again (5 of 5)"];
    assert_embedded(&hub.embed(&[]), &words);
}

#[test]
fn a_connection_that_closes_without_an_answer_is_retried() {
    let hub = Hub::with(|request, usual| {
        let fails = request.is("HEAD", "config.json") && request.number == 1;
        if fails { Reply::default() } else { usual }
    });
    assert_embedded(&hub.embed(&[]), &["connection to the Hub failed", "trying again"]);
}

#[test]
fn retries_end_at_their_limit() {
    for (variables, requests) in [(&[][..], 6), (&[ONE_RETRY], 2), (&[NO_RETRY], 1)] {
        let hub = Hub::with(|_, _| Reply::status(503));
        hub.embed(variables).assert_refused(&["owner/tiny is not a folder", "status 503"]);
        assert_eq!(hub.requests().len(), requests);
    }
}

#[test]
fn a_refusal_or_a_long_wait_is_reported_at_once() {
    let cases = [
        (401, "retry-after", "0", "HF_TOKEN"),
        (400, "retry-after", "0", "status 400"),
        (200, "etag", "page", "X-Repo-Commit"),
        (429, "retry-after", "3600", "wait of 3600 s"),
        (429, "retry-after", "Thu, 01 Jan 2099 00:00:00 GMT", "asks for a wait"),
        (429, "ratelimit", "\"resolvers\";r=0;t=250", "wait of 250 s"),
    ];
    for (status, header, value, words) in cases {
        let hub = Hub::with(move |_, _| Reply::status(status).with(header, value));
        hub.embed(&[]).assert_refused(&[words]);
        assert_eq!(hub.requests().len(), 1, "{words}");
    }
    Hub::new().run("embed owner/other cat").assert_refused(&["owner/other", "not found"]);
}

#[test]
fn a_redirect_to_any_form_of_url_is_followed_and_keeps_the_token() {
    let forms: [fn(&str, &str) -> String; 4] = [
        |origin, path| format!("{origin}{path}"),
        |origin, path| format!("{}{path}", origin.trim_start_matches("http:")),
        |_, path| path.to_owned(),
        |_, path| format!("{}{}", "../".repeat(path.matches('/').count() - 1), &path[1..]),
    ];
    for (status, form) in [308, 301, 307, 302].into_iter().zip(forms) {
        let hub = Hub::new();
        let origin = hub.address.clone();
        hub.set(move |request, usual| {
            let path = request.path.replace("/owner/old/", "/owner/tiny/");
            let redirect = Reply::status(status).with("location", form(&origin, &path));
            if path == request.path { usual } else { redirect }
        });
        assert_embedded(&hub.run("embed owner/old cat --json"), &[]);
        let mut tokens = hub.requests().into_iter().map(|request| request.authorization);
        assert!(tokens.all(|token| token.as_deref() == Some("Bearer secret")));
    }
}

#[test]
fn a_loop_of_redirects_is_an_error() {
    let hub = Hub::with(|request, _| Reply::status(307).with("location", &request.path));
    hub.embed(&[]).assert_refused(&["more than 10 redirects"]);
}

#[test]
fn a_store_on_another_port_gets_the_range_but_not_the_token() {
    let store =
        Hub::with(|request, usual| if request.number == 1 { usual.cut(100) } else { usual });
    let origin = store.address.clone();
    let hub = Hub::with(move |request, usual| {
        if request.file != WEIGHTS {
            return usual;
        }
        Reply::status(302)
            .with("location", format!("{origin}{}", request.path))
            .with("x-repo-commit", COMMIT)
            .with("x-linked-etag", etag(WEIGHTS))
            .with("x-linked-size", content(WEIGHTS).len())
    });
    assert_embedded(&hub.embed(&[]), &["trying again"]);
    assert_eq!(store.starts(), [None, Some(100)]);
    assert!(store.requests().iter().all(|request| request.authorization.is_none()));
    assert!(hub.requests().iter().all(|request| request.authorization.is_some()));
}

#[test]
fn a_mirror_may_pass_every_request_on_but_not_the_token() {
    let other = Hub::new();
    let origin = other.address.clone();
    let mirror = Hub::with(move |request, _| {
        Reply::status(308).with("location", format!("{origin}{}", request.path))
    });
    assert_embedded(&mirror.embed(&[]), &[]);
    assert!(other.requests().iter().all(|request| request.authorization.is_none()));
}
