//! Sessions of a model of one's own. Those of real architectures are tested with the models.

mod choosing;
mod memory;
mod ranks;
mod tiny;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tensorhal::layers::decoding::{Decoder, Request, RequestId, Session, SessionOptions};
use tensorhal::observe::Profile;
use tensorhal::{Context, DType, ErrorKind, Result};

use crate::support::spy::Spy;
use crate::support::*;
use tiny::{Tiny, VOCABULARY};

type Replies = BTreeMap<RequestId, Vec<Result<u32>>>;

fn small_pages(change: impl FnOnce(&mut SessionOptions)) -> SessionOptions {
    let mut options = SessionOptions::default();
    options.page_size = 4;
    change(&mut options);
    options
}

/// Sampled, so that its tokens vary, and depend on both the logits and the generator's state.
fn request(length: usize, max_tokens: usize) -> Request {
    let prompt = (0..length).map(|at| (1 + (7 * at + length) % (VOCABULARY - 1)) as u32);
    let mut request = Request::new(Vec::from_iter(prompt), max_tokens);
    request.sampling.temperature = 0.5;
    request.sampling.seed = length as u64;
    request
}

fn step(session: &mut Session<impl Decoder>, replies: &mut Replies) {
    for update in session.step().unwrap() {
        replies.entry(update.request).or_default().push(update.token);
    }
}

fn finish(session: &mut Session<impl Decoder>, mut replies: Replies) -> Vec<Vec<Result<u32>>> {
    while !session.is_empty() {
        step(session, &mut replies);
    }
    replies.into_values().collect()
}

fn unwrap_tokens(replies: Vec<Vec<Result<u32>>>) -> Vec<Vec<u32>> {
    replies.into_iter().map(|reply| reply.into_iter().map(Result::unwrap).collect()).collect()
}

fn together(
    context: &Context,
    model: &impl Decoder,
    options: &SessionOptions,
    requests: &[Request],
) -> Vec<Vec<Result<u32>>> {
    let mut session = Session::new(context, model, options).unwrap();
    requests.iter().for_each(|request| _ = session.add(request.clone()).unwrap());
    finish(&mut session, Replies::new())
}

fn alone(context: &Context, model: &impl Decoder, requests: &[Request]) -> Vec<Vec<u32>> {
    let options = small_pages(|options| {
        options.batch = 1;
        options.replays = false;
    });
    unwrap_tokens(together(context, model, &options, requests))
}

#[test]
fn a_step_is_captured_once_for_each_shape_and_downloads_once() {
    let (context, record) = Spy::accepting(|_| true).open();
    let model = Tiny::new(&context, DType::F32);
    let [replaying, eager] = [true, false].map(|replays| {
        let mut options = SessionOptions::default();
        options.replays = replays;
        options
    });
    let calls_with = |context: &Context, options: &SessionOptions| {
        record.downloads.store(0, Relaxed);
        let replies =
            unwrap_tokens(together(context, &model, options, &[request(3, 9), request(4, 5)]));
        // Two prefills, four passes of both, and four of one.
        assert_eq!(record.downloads.load(Relaxed), 10);
        (model.calls.swap(0, Relaxed), replies)
    };
    let (calls, replayed) = calls_with(&context, &replaying);
    assert_eq!(calls, 4);
    assert_eq!(calls_with(&context, &eager), (10, replayed.clone()));
    let observed = context.with_observer(Arc::new(Profile::default()));
    assert_eq!(calls_with(&observed, &replaying), (10, replayed));
}

#[test]
fn more_than_64_requests_take_turns() {
    let cpu = cpu();
    let options = small_pages(|options| options.batch = 100);
    let model = Tiny::new(&cpu, DType::F32);
    let requests = Vec::from_iter((0..70).map(|number| request(1 + number % 9, 3 + number % 2)));
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    let mut replies = Replies::new();
    requests.iter().for_each(|request| _ = session.add(request.clone()).unwrap());
    (0..72).for_each(|_| step(&mut session, &mut replies));
    assert!(replies.values().all(|reply| reply.len() == 2));
    assert_eq!(unwrap_tokens(finish(&mut session, replies)), alone(&cpu, &model, &requests));
}

#[test]
fn a_cancelled_request_ends_whether_it_runs_or_waits() {
    let cpu = cpu();
    let options = small_pages(|options| options.batch = 2);
    let model = Tiny::new(&cpu, DType::F32);
    let requests = [5, 6, 7, 8].map(|length| request(length, 6));
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    let mut replies = Replies::new();
    let ids = requests.clone().map(|request| session.add(request).unwrap());
    (0..3).for_each(|_| step(&mut session, &mut replies));
    assert!(session.cancel(ids[0]) && session.cancel(ids[2]) && !session.cancel(ids[0]));
    let want = alone(&cpu, &model, &requests);
    assert_eq!(unwrap_tokens(finish(&mut session, replies)), [&want[0][..2], &want[1], &want[3]]);
}

#[test]
fn replies_that_end_at_once_do_not_hold_up_a_long_one() {
    let cpu = cpu();
    let options = small_pages(|options| options.batch = 2);
    let model = Tiny::new(&cpu, DType::F32);
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    let mut replies = Replies::new();
    let long = session.add(request(2, 4)).unwrap();
    for _ in 0..9 {
        session.add(request(1, 1)).unwrap();
        step(&mut session, &mut replies);
    }
    assert_eq!(replies[&long].len(), 4);
}

#[test]
fn a_failure_ends_only_its_own_request_on_every_device() {
    for context in devices() {
        let model = Tiny::new(context, DType::F32);
        let mut requests = [3, 9, 2, 6, 1].map(|length| request(length, 4));
        // Token 0 is kept for the prompt that is to fail.
        requests.iter_mut().for_each(|request| request.end_tokens.push(0));
        let want = alone(context, &model, &requests);
        context.fill(&model.embedding.slice(0, ..1).unwrap(), f64::NAN).unwrap();
        requests[1].prompt[1] = 0;
        requests[2].prompt[0] = 99;
        let got = together(context, &model, &small_pages(|options| options.batch = 2), &requests);
        assert_refused(got[1][0].clone(), ErrorKind::NotFinite, "the logits are not finite");
        assert_refused(got[2][0].clone(), ErrorKind::InvalidIndex, "got 99");
        // The later ones have pages that still hold NaN.
        for other in [0, 3, 4] {
            assert_eq!(unwrap_tokens(vec![got[other].clone()])[0], want[other]);
        }
    }
}

#[test]
fn a_failed_pass_leaves_its_requests_as_they_were() {
    let (context, record) = Spy::accepting(|_| true).open();
    let model = Tiny::new(&context, DType::F32);
    let requests = [request(3, 7), request(4, 7)];
    let mut session = Session::new(&context, &model, &small_pages(|_| {})).unwrap();
    let mut replies = Replies::new();
    requests.iter().for_each(|request| _ = session.add(request.clone()).unwrap());
    (0..2).for_each(|_| step(&mut session, &mut replies));
    for _ in 0..4 {
        record.fail_launches.store(true, Relaxed);
        assert_refused(session.step(), ErrorKind::DeviceFault, "the launch failed");
        record.fail_launches.store(false, Relaxed);
        step(&mut session, &mut replies);
    }
    assert_eq!(unwrap_tokens(finish(&mut session, replies)), alone(&context, &model, &requests));
}

#[test]
fn invalid_settings_are_refused() {
    let cpu = cpu();
    let kind = ErrorKind::InvalidOption;
    let model = Tiny::new(&cpu, DType::F32);
    let open = |options| Session::new(&cpu, &model, &options);
    assert_refused(open(small_pages(|it| it.batch = 0)).map(drop), kind, "batch");
    assert_refused(open(small_pages(|it| it.page_size = 0)).map(drop), kind, "page_size");
    let no_cache = small_pages(|it| it.cache_tokens = Some(0));
    assert_refused(open(no_cache).map(drop), kind, "cache_tokens");
    let mut session = open(small_pages(|_| {})).unwrap();
    assert_refused(session.add(request(1, 0)), kind, "max_tokens");
    assert_refused(session.add(request(0, 1)), ErrorKind::InvalidShape, "no tokens");
    let mut negative = request(1, 1);
    negative.sampling.temperature = -1.0;
    assert_refused(session.add(negative), kind, "temperature");
    assert!(session.step().unwrap().is_empty());
}
