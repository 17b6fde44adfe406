//! A session's cache: growing, full, and short of memory.

use std::sync::atomic::AtomicUsize;

use tensorhal::layers::decoding::{DecoderShape, Step};
use tensorhal::{Error, Tensor};

use super::*;

/// Of a token in the tiny model's cache, in `f32`.
const TOKEN_BYTES: usize = 2 * 2 * 8 * 4;

#[test]
fn a_full_cache_loses_nothing_and_does_not_thrash() {
    let cpu = cpu();
    let model = Tiny::new(&cpu, DType::F32);
    let requests = Vec::from_iter((0..12).map(|number| request(1 + number % 5, 28 - number)));
    let want = alone(&cpu, &model, &requests);
    let one_by_one = model.calls.swap(0, Relaxed);
    for limit in [32, 48, 96] {
        let options = small_pages(|options| {
            options.cache_tokens = Some(limit);
            options.replays = false;
        });
        assert_eq!(unwrap_tokens(together(&cpu, &model, &options, &requests)), want);
        let passes = model.calls.swap(0, Relaxed);
        assert!(passes <= one_by_one + 3 * requests.len(), "{passes} passes within {limit}");
    }
}

#[test]
fn a_request_that_can_never_fit_fails_alone() {
    let cpu = cpu();
    let options = small_pages(|it| it.cache_tokens = Some(16));
    let model = Tiny::new(&cpu, DType::F32);
    let requests = [request(3, 9), request(10, 50), request(16, 1)];
    let mut got = together(&cpu, &model, &options, &requests);
    let message = "the 17 tokens of the prompt and reply are beyond the cache's limit of 16";
    assert_refused(got[1].pop().unwrap(), ErrorKind::OutOfMemory, message);
    let mut want = alone(&cpu, &model, &requests);
    want[1].truncate(7);
    assert_eq!(unwrap_tokens(got), want);
    let too_long = Session::new(&cpu, &model, &options).unwrap().add(request(17, 1));
    assert_refused(too_long, ErrorKind::InvalidShape, "17 tokens are beyond the cache's limit");
}

#[test]
fn a_device_that_runs_out_of_memory_makes_prompts_wait() {
    let requests = Vec::from_iter((0..16).map(|number| request(4 + number % 7, 40)));
    let (roomy, _) = Spy::accepting(|_| true).open();
    let want = alone(&roomy, &Tiny::new(&roomy, DType::F32), &requests);
    let least = roomy.memory().peak_bytes;
    // None has room for all the prompts' tokens.
    for (spare_tokens, is_known) in [(64, false), (128, false), (400, false), (128, true)] {
        let mut spy = Spy::accepting(|_| true);
        spy.capacity = least + spare_tokens * TOKEN_BYTES;
        spy.info.memory_bytes = is_known.then_some(spy.capacity as u64);
        let (context, _) = spy.open();
        let model = Tiny::new(&context, DType::F32);
        let got = together(&context, &model, &small_pages(|_| {}), &requests);
        assert_eq!(unwrap_tokens(got), want, "with room for {spare_tokens} more");

        let got = together(
            &context,
            &model,
            &small_pages(|_| {}),
            &[request(least / TOKEN_BYTES + spare_tokens, 1), request(4, 1)],
        );
        assert_eq!(got[0][0].as_ref().unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(*got[1][0].as_ref().unwrap(), want[0][0]);
    }
}

#[test]
fn memory_follows_the_tokens_that_exist() {
    let cpu = cpu();
    let model = Tiny::new(&cpu, DType::F32);
    let weights = cpu.memory().used_bytes;
    let mut options = SessionOptions::default();
    options.replays = false;
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    assert_eq!(cpu.memory().used_bytes, weights);
    // Beside the cache are the rotary table, and a step's inputs.
    let mut check = |length: usize| {
        let id = session.add(request(length, usize::MAX)).unwrap();
        (0..3).for_each(|_| _ = session.step().unwrap());
        let used = cpu.memory().used_bytes - weights;
        session.cancel(id);
        assert!((length * TOKEN_BYTES..(2 * length + 256) * TOKEN_BYTES).contains(&used), "{used}");
        used
    };
    check(1);
    check(500);
    let used = check(4200);
    assert!(cpu.memory().used_bytes - weights < used - 4200 * TOKEN_BYTES);
    assert_eq!(cpu.memory().idle_bytes, 0);
}

#[test]
fn a_conversation_keeps_its_pages_until_others_need_them() {
    const WITH_REUSE: bool = true;
    const WITHOUT_REUSE: bool = false;
    let cpu = cpu();
    let options = small_pages(|it| it.cache_tokens = Some(24));
    let model = Tiny::new(&cpu, DType::F32);
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    let mut cached_of = |prompt: &[u32], reuses_cache| {
        let mut request = Request::new(prompt, 1);
        request.reuses_cache = reuses_cache;
        session.add(request.clone()).unwrap();
        let update = session.step().unwrap().remove(0);
        assert_eq!(alone(&cpu, &model, &[request]), [[update.token.unwrap()]]);
        update.cached_tokens
    };
    let long = request(24, 1).prompt;
    assert_eq!(cached_of(&long[..6], WITH_REUSE), 0);
    assert_eq!(cached_of(&long[..8], WITHOUT_REUSE), 0);
    assert_eq!(cached_of(&long[..15], WITH_REUSE), 6);
    assert_eq!(cached_of(&[&long[..9], &[0, 0]].concat(), WITH_REUSE), 9);
    assert_eq!(cached_of(&long, WITHOUT_REUSE), 0);
    assert_eq!(cached_of(&long[..15], WITH_REUSE), 0);
}

#[test]
fn a_large_cache_is_returned_when_the_last_request_is_cancelled_while_it_waits() {
    let cpu = cpu();
    let options = small_pages(|it| it.batch = 1);
    let model = Tiny::new(&cpu, DType::F32);
    let mut session = Session::new(&cpu, &model, &options).unwrap();
    let [_, waiting] = [200, 1].map(|length| session.add(request(length, 1)).unwrap());
    assert!(session.step().unwrap()[0].is_last);
    let used = cpu.memory().used_bytes;
    assert!(session.cancel(waiting));
    assert!(cpu.memory().used_bytes + 200 * TOKEN_BYTES <= used);
}

/// A model whose second pass finds no memory.
struct OutOfMemoryOnce(Tiny, AtomicUsize);

impl Decoder for OutOfMemoryOnce {
    fn shape(&self) -> DecoderShape {
        self.0.shape()
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        match self.1.fetch_add(1, Relaxed) {
            1 => Err(Error::new(ErrorKind::OutOfMemory, "another program has it")),
            _ => self.0.logits(context, step),
        }
    }
}

#[test]
fn a_conversation_that_is_computed_again_counts_nothing_as_cached() {
    let cpu = cpu();
    let model = OutOfMemoryOnce(Tiny::new(&cpu, DType::F32), AtomicUsize::new(0));
    let mut session = Session::new(&cpu, &model, &small_pages(|_| {})).unwrap();
    let cached = [6, 9, 12].map(|length| {
        let mut request = Request::new(&request(12, 1).prompt[..length], 1);
        request.reuses_cache = true;
        session.add(request.clone()).unwrap();
        let update = (0..2).find_map(|_| session.step().unwrap().pop()).unwrap();
        assert_eq!(alone(&cpu, &model.0, &[request]), [[update.token.unwrap()]]);
        update.cached_tokens
    });
    assert_eq!(cached, [0, 0, 9]);
}
