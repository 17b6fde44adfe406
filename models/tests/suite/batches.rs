//! Many prompts in one session, with their logits compared bit for bit.

use std::sync::{Arc, Mutex};

use tensorhal::layers::decoding::{Logits, Request, Rules, Session, SessionOptions};
use tensorhal::{Context, DType, Precision, Quantization};
use tensorhal_models::{
    Adapter, Batch, Checkpoint, Error, GenerationOptions, Reply, Stop, TextGenerator, TextSession,
    Transformer,
};

use crate::support::*;

/// Keeps the logits of each step. The fixtures' vocabularies are so small that it sees whole rows.
#[derive(Debug, Default)]
struct Recorder(Mutex<Vec<Vec<f32>>>);

impl Rules for Recorder {
    fn apply(&self, _: &[u32], _: usize, logits: &mut Logits) {
        let mut row = Vec::new();
        for token in 0..512 {
            logits.change(token, |logit| {
                row.push(logit);
                logit
            });
        }
        self.0.lock().unwrap().push(row);
    }
}

fn prompt(length: usize) -> Vec<u32> {
    (0..length).map(|at| (3 + (11 * at + length) % 40) as u32).collect()
}

/// The tokens and the logits of replies of `count` tokens. A prompt joins at every other step.
fn run(
    context: &Context,
    model: &Transformer,
    options: &SessionOptions,
    lengths: &[usize],
    count: usize,
) -> Vec<(Vec<u32>, Vec<Vec<f32>>)> {
    let mut session = Session::new(context, model, options).unwrap();
    let mut lengths = lengths.iter();
    let mut replies = Vec::new();
    while lengths.len() > 0 || !session.is_empty() {
        if let Some(&length) = lengths.next() {
            let mut request = Request::new(prompt(length), count);
            let recorder = Arc::new(Recorder::default());
            request.rules = Some(recorder.clone());
            replies.push((session.add(request).unwrap(), Vec::new(), recorder));
        }
        for update in (0..2).flat_map(|_| session.step().unwrap()) {
            let (_, tokens, _) = replies.iter_mut().find(|(id, ..)| *id == update.request).unwrap();
            tokens.push(update.token.unwrap());
        }
    }
    let logits = |recorder: Arc<Recorder>| recorder.0.lock().unwrap().clone();
    replies.into_iter().map(|(_, tokens, recorder)| (tokens, logits(recorder))).collect()
}

fn with_pages_of(page_size: usize) -> SessionOptions {
    let mut options = SessionOptions::default();
    options.page_size = page_size;
    options
}

#[test]
fn every_causal_architecture_decodes_to_the_logits_of_a_whole_pass_on_every_device() {
    let names = ["gpt2-scaled", "gemma3", "qwen2", "qwen3", "megatron-gpt", "megatron-llama"];
    let adapted = ["gpt2+lora", "llama3+lora", "llama-linear+head", "mistral+embedding"];
    for (name, device) in
        names.iter().chain(&adapted).flat_map(|it| DEVICES.iter().map(move |device| (it, device)))
    {
        let mut model = load_as(name.split('+').next().unwrap(), device, DType::F32);
        if name.contains('+') {
            model.set_adapter(&Adapter::open(fixture(name)).unwrap()).unwrap();
        }
        let (tokens, logits) = run(device, &model, &with_pages_of(4), &[7], 4).remove(0);
        let whole = model.forward(device, &Batch::new(&[[&prompt(7), &tokens[..3]].concat()]));
        let want = whole.unwrap().logits.unwrap().slice(1, 6..).unwrap();
        let error = difference(&CPU.tensor(want.shape(), &logits.concat()).unwrap(), &want);
        assert!(error < TOLERANCE, "{name} on {}: {error}", device.device());
    }
}

#[test]
fn a_prompt_has_the_logits_that_it_has_alone_whenever_it_joins_on_every_device() {
    let quantized = Some(Quantization::Q4_0);
    for (name, dtype, scheme, page_size) in [
        ("gemma3", DType::F32, None, 4),
        ("gpt2+lora", DType::BF16, None, 4),
        ("mistral+embedding", DType::F32, None, 4),
        ("chat", DType::F16, None, 128),
        ("chat", DType::F32, quantized, 4),
    ] {
        for device in DEVICES.iter() {
            let precision = if scheme.is_some() { Precision::Reduced } else { Precision::Full };
            let context = device.with_precision(precision);
            let checkpoint = Checkpoint::open(fixture(name.split('+').next().unwrap())).unwrap();
            let adapter = name.contains('+').then(|| Adapter::open(fixture(name)).unwrap());
            let loader = checkpoint.loader(&context).dtype(dtype).quantize(scheme);
            let model = loader.adapter(adapter.as_ref()).run().unwrap();
            // A stand-in is slow.
            let lengths: &[_] = match device.device() {
                "cpu" => &[3, 9, 1, 17, 6, 2, 12, 4, 5, 8],
                _ => &[3, 6, 1],
            };
            let count = lengths.len() + 2;
            let run = |options: &_| run(&context, &model, options, lengths, count);
            let mut options = with_pages_of(page_size);
            let place = format!("{name} in {dtype}, {scheme:?}, on {}", device.device());
            let together = run(&options);
            // The longest only just fits, so others are preempted and recomputed.
            options.cache_tokens = Some(lengths.iter().max().unwrap() + count + page_size);
            assert!(run(&options) == together, "{place}, in a full cache");
            options.batch = 1;
            options.replays = false;
            assert!(run(&options) == together, "{place}");
        }
    }
}

#[test]
fn each_text_of_a_session_is_what_a_generator_gives() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let tokenizer = checkpoint.tokenizer().unwrap();
    let with = |text, change: fn(&mut GenerationOptions)| {
        let mut options = checkpoint.generation_options().unwrap();
        change(&mut options);
        (tokenizer.encode(text).unwrap(), options)
    };
    let cases = [
        with("The cat", |_| {}),
        with("Count:", |it| it.stop_strings.push("three".into())),
        with("Count:", |it| {
            it.temperature = 2.0;
            it.repetition_penalty = 1.5;
            it.max_tokens = 9;
        }),
        with("The", |it| it.max_tokens = 0),
        with("The", |it| it.end_tokens.clear()),
    ];
    let mut session = TextSession::new(&CPU, &model, &tokenizer, &Default::default()).unwrap();
    let ids = cases.each_ref().map(|(prompt, it)| session.continue_text(prompt, it).unwrap());
    assert_refused(session.reply(&[9999], &cases[0].1), &["9999", "outside the vocabulary"]);
    let mut updates = Vec::new();
    while !session.is_empty() {
        updates.extend(session.step().unwrap());
    }
    use Stop::*;
    let stops = [EndToken, StopString, MaxTokens, MaxTokens, ContextFull];
    for ((id, (prompt, options)), stop) in ids.into_iter().zip(&cases).zip(stops) {
        let mut generator = TextGenerator::new(&CPU, &model, &tokenizer);
        let want = generator.continue_text(prompt, options, |_| Ok::<_, Error>(())).unwrap();
        let mut own = Vec::from_iter(updates.extract_if(.., |update| update.request == id));
        assert_eq!(String::from_iter(own.iter().map(|update| &*update.piece)), want.text);
        let got = own.pop().unwrap().end.unwrap().unwrap();
        assert_eq!((got.text, got.tokens, got.stop), (want.text, want.tokens, stop));
    }
}

#[test]
fn a_reply_is_send_and_sync_and_its_borrow_ends_at_its_last_use() {
    fn is_shareable(_: &(impl Send + Sync)) {}
    let mut model = load(fixture("gpt2"), &CPU);
    let mut reply: Reply<'_> = model.generate(&CPU, &[9999], &Default::default()).unwrap();
    is_shareable(&reply);
    assert_refused(reply.next().unwrap(), &["9999", "outside the vocabulary"]);
    assert!(reply.next().is_none());
    // This compiles only if `reply` no longer borrows the model.
    model.remove_adapter();
}

#[test]
fn a_reply_that_outgrows_the_cache_fails_for_lack_of_memory() {
    let model = load(fixture("gpt2"), &CPU);
    let mut options = GenerationOptions::default();
    options.session = with_pages_of(4);
    options.session.cache_tokens = Some(4);
    let error = model.generate(&CPU, &prompt(3), &options).unwrap().last().unwrap().unwrap_err();
    let kind = error.operation_error().map(tensorhal::Error::kind);
    assert_eq!(kind, Some(tensorhal::ErrorKind::OutOfMemory), "{error}");
    let error = model.generate(&CPU, &prompt(5), &options).unwrap_err();
    assert_eq!(error.kind(), tensorhal_models::ErrorKind::Input, "{error}");
}
