//! A program of release 0.2. It names every item that the release added to the root of the crate
//! and to its modules, because those are re-exports, which cargo-semver-checks does not follow.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tensorhal::calls::{
    ConvolutionCall, LinearCrossEntropyCall, PagedAttentionCall, RopeAndCacheCall,
};
use tensorhal::custom::{CustomOp, HostInput, HostOutput, KernelRequest, Threads};
use tensorhal::foreign::{Access, Dlpack};
use tensorhal::group::{Group, Local, Transport};
use tensorhal::hal::{
    Collective, Collectives, Communicator, Interop, LaunchStep, MathOp, Offer, Op, Platform,
    Recording, Rendezvous, Revision, Sweep, TensorDesc, slots,
};
use tensorhal::layers::decoding::{
    Decoder, DecoderShape, Logits, Request, RequestId, Rotary, Rules, Sampling, Session,
    SessionOptions, Step, StepAttentionCall, Update,
};
use tensorhal::layers::{AdamW, AdamWSettings, Linear};
use tensorhal::observe::{Event, Finish, FiniteGuard, Observer, Profile};
use tensorhal::{
    Context, CpuDriver, DType, Drivers, ErrorKind, Format, Fusion, Fusions, Generator, Gradients,
    Graph, Order, Padding, Quantization, Result, Route, Tape, Tensor,
};

/// The size of the vocabulary, and of a quantised block.
const WIDTH: usize = 32;
/// `q8_0` holds this exactly.
const GAIN: f32 = 127.0 / 128.0;

fn cpu() -> Result<Context> {
    Drivers::new().with_cpu(CpuDriver::new().with_threads(1)).open("cpu")
}

#[track_caller]
fn assert_near(got: &Tensor, want: &[f32]) {
    let got = got.to_f32_vec().unwrap();
    let is_near = |(got, want): (&f32, &f32)| (got - want).abs() < 1e-3;
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_near), "{got:?}");
}

fn is_shareable<T: Send + Sync>(_: &T) {}

fn square_on_host(x: HostInput<'_>, y: HostOutput<'_>, threads: &Threads<'_>) -> Result<()> {
    assert_eq!(x.shape(), y.shape());
    assert_eq!(x.dtype(), y.dtype());
    let x = x.values::<f32>()?;
    threads.for_each_chunk(y.into_values()?, 1, |place, y| y[0] = x[place] * x[place])
}

fn square() -> CustomOp<1, 1> {
    CustomOp::new("square", |[x]| Ok([(DType::F32, x.shape().to_vec())]))
        .with_host_closure(|[x], [y], threads| square_on_host(x, y, threads))
        .with_decomposition(|context, [x]| Ok([context.mul(x, x)?]))
        .with_gradient(|context, [x], _, [dy]| Ok([Some(context.mul(dy, &context.add(x, x)?)?)]))
}

/// The matrix that moves each feature `places` later.
fn shift(context: &Context, places: usize, gain: f32) -> Result<Tensor> {
    let mut values = [0.0; WIDTH * WIDTH];
    for column in 0..WIDTH {
        values[(column + places) % WIDTH * WIDTH + column] = gain;
    }
    context.tensor(&[WIDTH, WIDTH], &values)
}

/// Until `hidden` is trained, it follows each token with the next number.
struct Counter {
    embedding: Tensor,
    hidden: Tensor,
    square: CustomOp<1, 1>,
    head: Linear,
    group: Option<Group>,
}

impl Counter {
    fn new(context: &Context, group: Option<&Group>) -> Result<Self> {
        let head = context.quantize(&shift(context, 1, GAIN)?, Quantization::Q8_0)?;
        let floor = context.tensor(&[], &[0.5f32])?;
        Ok(Self {
            embedding: shift(context, 0, 1.0)?,
            hidden: context.add(&shift(context, 0, 0.25)?, &floor)?,
            square: square(),
            head: Linear::from_tensors(context, &head, None)?,
            group: group.cloned(),
        })
    }

    fn predict(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        let [x] = context.apply(&self.square, [&context.linear(x, &self.hidden).run()?])?;
        self.head.forward(context, &x)
    }
}

impl Decoder for Counter {
    fn shape(&self) -> DecoderShape {
        let mut rotary = Rotary::new([1.0]);
        rotary.amplitude = 1.0;
        rotary.is_interleaved = true;
        let mut shape = DecoderShape::new(1, 1, WIDTH, DType::F32);
        shape.context_length = 64;
        shape.rotaries.push(rotary);
        shape.group = self.group.clone();
        shape
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        assert_eq!(step.positions().shape(), step.tokens().shape());
        let x = context.gather(&self.embedding, 0, step.tokens())?.unsqueeze(1)?;
        // At this scale, a token attends only to itself.
        let call: StepAttentionCall = step.attention(context, 0, [&x, &x, &x]);
        let x = call.rotary(0).scale(30.0).window(8).soft_cap(None).run()?;
        let logits = self.predict(context, &step.last_of_each(&x)?)?;
        match &self.group {
            Some(group) => context.all_reduce(group, &logits),
            None => Ok(logits),
        }
    }
}

fn reply(session: &mut Session<&Counter>, request: Request) -> Result<Vec<u32>> {
    let id: RequestId = session.add(request)?;
    let mut tokens = Vec::new();
    while !session.is_empty() {
        for Update { request, token, is_last, cached_tokens, .. } in session.step()? {
            assert_eq!(request, id);
            assert_eq!(is_last, session.is_empty());
            assert_eq!(cached_tokens, 0);
            tokens.push(token?);
        }
    }
    Ok(tokens)
}

#[test]
fn it_calls_the_new_operations() -> Result<()> {
    let cpu = cpu()?;
    let x = cpu.tensor(&[3], &[2.0f32, -1.5, 1.0])?;
    let twos = cpu.tensor(&[3], &[2.0f32; 3])?;
    let indices = cpu.tensor(&[3], &[2, 0, 2])?;
    assert_near(&cpu.floor(&x)?, &[2.0, -2.0, 1.0]);
    assert_near(&cpu.sigmoid(&x)?, &[0.8808, 0.1824, 0.7311]);
    assert_near(&cpu.pow(&x, &twos)?, &[4.0, 2.25, 1.0]);
    assert_near(&cpu.pow_scalar(&x, 2.0)?, &[4.0, 2.25, 1.0]);
    assert_near(&cpu.remainder(&x, &twos)?, &[0.0, 0.5, 1.0]);
    assert_near(&cpu.cumulative_sum(&x, 0)?, &[2.0, 0.5, 1.5]);
    assert_near(&cpu.gather_elements(&x, 0, &indices)?, &[1.0, 2.0, 1.0]);
    assert_near(&cpu.sort(&x, 0, Order::Ascending)?.0, &[-1.5, 1.0, 2.0]);
    assert_near(&cpu.sort(&x, 0, Order::Descending)?.0, &[2.0, 1.0, -1.5]);
    assert_eq!(cpu.top_k(&x, 0, 2)?.1.to_vec::<i64>()?, [0, 2]);
    assert_eq!(cpu.bottom_k(&x, 0, 1)?.1.to_vec::<i64>()?, [1]);
    assert_eq!(cpu.floor_div(&indices, &cpu.tensor(&[], &[-3])?)?.to_vec::<i32>()?, [-1, 0, -1]);
    assert_near(&cpu.pad(&x, &[[1, 0]], Padding::Constant(7.0))?, &[7.0, 2.0, -1.5, 1.0]);
    assert_near(&cpu.pad(&x, &[[1, 0]], Padding::Reflect)?, &[-1.5, 2.0, -1.5, 1.0]);
    assert_near(&cpu.pad(&x, &[[0, 1]], Padding::Replicate)?, &[2.0, -1.5, 1.0, 1.0]);
    assert_near(&cpu.stack(&[&x, &twos], 1)?, &[2.0, 2.0, -1.5, 2.0, 1.0, 2.0]);
    assert_near(&x.split(0, &[1, 2])?[1], &[-1.5, 1.0]);

    let at_least = cpu.greater_equal(&x, &twos)?;
    let differs = cpu.not_equal(&x, &twos)?;
    for (got, want) in [
        (cpu.greater(&twos, &x)?, [false, true, true]),
        (cpu.logical_not(&differs)?, [true, false, false]),
        (cpu.logical_and(&at_least, &differs)?, [false; 3]),
        (cpu.logical_or(&at_least, &differs)?, [true; 3]),
        (cpu.logical_xor(&differs, &differs)?, [false; 3]),
    ] {
        assert_eq!(got.to_vec::<bool>()?, want);
    }

    cpu.scatter_add(&twos, 0, &indices, &x)?;
    assert_near(&twos, &[0.5, 2.0, 5.0]);

    let line = x.reshape(&[1, 1, 3])?;
    let taps = cpu.ones(&[1, 1, 2], DType::F32)?;
    let bias = cpu.ones(&[1], DType::F32)?;
    let call: ConvolutionCall<1> = cpu.conv1d(&line, &taps).bias(&bias).groups(1);
    assert_near(&call.stride([2]).padding([1]).dilation([1]).run()?, &[3.0, 0.5]);
    let image = line.unsqueeze(0)?;
    assert_near(&cpu.conv2d(&image, &image).run()?, &[7.25]);

    let label = cpu.tensor(&[1], &[0])?;
    let logits = x.reshape(&[1, 3])?;
    let one = bias.reshape(&[1, 1])?;
    let column = x.reshape(&[3, 1])?;
    let zeros = cpu.zeros(&[3, 1], DType::F32)?;
    assert_near(&cpu.cross_entropy(&logits, &label)?, &[0.3351]);
    let call: LinearCrossEntropyCall = cpu.linear_cross_entropy(&one, &zeros, &label);
    assert_near(&call.bias(&x).soft_cap(None).run()?, &[0.3351]);
    assert_near(&call.low_rank_update(&one, &column).run()?, &[0.3351]);
    Ok(())
}

#[test]
fn it_attends_over_a_cache_of_its_own() -> Result<()> {
    let cpu = cpu()?;
    let x = cpu.tensor(&[1, 1, 2], &[3.0f32, 4.0])?;
    let cos = cpu.tensor(&[1, 1], &[0.0f32])?;
    let sin = cpu.tensor(&[1, 1], &[1.0f32])?;
    let cache = cpu.zeros(&[2, 2, 1, 2], DType::F32)?;
    let one = cpu.tensor(&[1], &[1])?;
    let call: RopeAndCacheCall = cpu.rope_and_cache([&x, &x, &x], &cos, &sin, &cache, &one);
    let q = call.interleaved(false).run()?.unsqueeze(0)?;
    assert_near(&q, &[-4.0, 3.0]);

    let halves = cache.split(0, &[1, 1])?;
    let k = halves[0].reshape(&[2, 1, 1, 2])?;
    let v = halves[1].reshape(&[2, 1, 1, 2])?;
    let pages = one.unsqueeze(0)?;
    let call: PagedAttentionCall = cpu.paged_attention([&q, &k, &v], &pages, &one);
    assert_near(&call.scale(1.0).window(4).soft_cap(50.0).run()?, &[3.0, 4.0]);
    assert_near(&cpu.attention(&q, &q, &q).window(4).soft_cap(50.0).run()?, &[-4.0, 3.0]);
    assert_near(&Rotary::new([1.0]).table(&cpu, 0..1)?, &[1.0, 0.0]);
    Ok(())
}

#[test]
fn it_adds_an_operation() -> Result<()> {
    fn decline(request: &KernelRequest<'_>) -> Result<Offer> {
        let KernelRequest { device, info, platform, stream, desc, .. } = request;
        assert_eq!(*platform, Platform::Host);
        Ok(Offer::Declined(format!("no {:?} on {device}, {}, {stream}", desc.op(), info.name)))
    }

    let cpu = cpu()?;
    // SAFETY: It offers no kernel.
    let square = unsafe { square().with_kernels(decline) };
    assert_eq!(square.name(), "square");
    let x = cpu.tensor(&[2], &[3.0f32, -2.0])?;
    for fusions in [Fusions::all(), Fusions::all().without(Fusion::Custom)] {
        assert_near(&cpu.with_fusions(fusions).apply(&square, [&x])?[0], &[9.0, 4.0]);
    }

    let pick = CustomOp::new("pick", |[x, indices]| Ok([(x.dtype(), indices.shape().to_vec())]))
        .with_indices::<1, 0>(0)
        .with_decomposition(|context, [x, indices]| Ok([context.gather(x, 0, indices)?]));
    assert_near(&cpu.apply(&pick, [&x, &cpu.tensor(&[1], &[1])?])?[0], &[-2.0]);
    let error = cpu.apply(&pick, [&x, &cpu.tensor(&[1], &[2])?]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidIndex);
    is_shareable(&square);
    Ok(())
}

#[test]
fn it_quantises_a_layer() -> Result<()> {
    use Quantization::{Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};

    let cpu = cpu()?;
    let x = cpu.ones(&[1, 256], DType::F32)?;
    for scheme in [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K] {
        assert!(Quantization::ALL.contains(&scheme));
        assert_eq!(scheme.name().parse::<Quantization>()?, scheme);
        let bytes = cpu.quantize(&x, scheme)?.to_quantized_bytes()?;
        assert_eq!(bytes.len(), 256 / scheme.block_elements() * scheme.block_bytes());
        let weight = cpu.quantized_from_bytes(&[1, 256], DType::F32, scheme, &bytes)?;
        assert_eq!(weight.format(), Format::Quantized);
        let layer = Linear::from_tensors(&cpu, &weight, None)?;
        assert_eq!(layer.weight().quantization(), Some(scheme));
        assert!((layer.forward(&cpu, &x)?.to_f32_vec()?[0] - 256.0).abs() < 4.0);
    }
    Ok(())
}

#[test]
fn it_replays_a_step() -> Result<()> {
    let cpu = cpu()?;
    let x = cpu.zeros(&[2], DType::F32)?;
    let (mut graph, y): (Graph, _) = cpu.capture(|cpu| cpu.add(&x, &x))?;
    cpu.write(&x, &[1.0f32, 2.0])?;
    graph.reseed(&mut Generator::new(1))?;
    graph.replay()?;
    assert_near(&y, &[2.0, 4.0]);
    let _: bool = graph.is_native();
    assert_eq!(cpu.capture(|_| x.to_f32_vec()).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn it_trains() -> Result<()> {
    let cpu = cpu()?;
    let square = square();
    let weight = cpu.tensor(&[2], &[3.0f32, -4.0])?;
    let (taped, mut tape): (_, Tape) = cpu.with_tape();
    tape.watch(&weight)?;
    let squares = tape.recomputed(|| Ok(taped.apply(&square, [&weight])?.into()))?;
    let gradients: Gradients = tape.backward(&taped.sum(&squares[0], 0)?)?;
    assert!(gradients.has(&weight));
    assert_near(&gradients.of(&weight)?, &[6.0, -8.0]);

    let settings = AdamWSettings::new(0.5).weight_decay(0.1).betas([0.9, 0.99]).eps(1e-8).clip(1.0);
    let mut optimizer = AdamW::new(&cpu, &[&weight])?;
    let norm = optimizer.step(&cpu, &[gradients.of(&weight)?], &settings)?;
    assert!((norm - 10.0).abs() < 1e-3);
    assert_near(&weight, &[2.35, -3.3]);
    let mut resumed = AdamW::new(&cpu, &[&weight])?;
    resumed.resume(&cpu, optimizer.moments(), optimizer.steps())?;
    assert_eq!(resumed.steps(), 1);
    assert_near(resumed.moments(), &[0.06, -0.08, 0.0036, 0.0064]);

    let (taped, tape) = cpu.with_tape();
    tape.watch(&weight)?;
    let gradients = tape.backward_from(&[(&taped.neg(&weight)?, &weight)])?;
    assert_near(&gradients.of(&weight)?, &[-2.35, 3.3]);
    Ok(())
}

#[test]
fn it_decodes() -> Result<()> {
    /// Allows only the prompt's first token.
    #[derive(Debug)]
    struct Echo;

    impl Rules for Echo {
        fn apply(&self, tokens: &[u32], prompt_length: usize, logits: &mut Logits) {
            logits.forbid_all();
            logits.change(tokens[0], |_| 1.0);
            logits.change(tokens[prompt_length - 1], |_| 2.0);
            logits.lower(tokens[prompt_length - 1], |_| f32::NEG_INFINITY);
        }
    }

    let cpu = cpu()?;
    let model = Counter::new(&cpu, None)?;
    let mut options = SessionOptions::default();
    options.batch = 2;
    options.cache_tokens = Some(64);
    options.page_size = 4;
    options.replays = true;
    let mut session = Session::new(&cpu, &model, &options)?;
    let cancelled = session.add(Request::new([9], 1))?;
    assert_eq!(session.len(), 1);
    assert!(session.cancel(cancelled));
    assert_eq!(reply(&mut session, Request::new([9, 3], 4))?, [4, 5, 6, 7]);

    let mut sampling = Sampling::default();
    sampling.temperature = 1.0;
    sampling.top_k = 1;
    sampling.top_p = 0.9;
    sampling.min_p = 0.1;
    sampling.seed = 7;
    sampling.validate()?;
    let mut request = Request::new([9, 3], 4);
    request.sampling = sampling;
    request.end_tokens.push(5);
    request.reuses_cache = false;
    assert_eq!(reply(&mut session, request.clone())?, [4, 5]);
    request.rules = Some(Arc::new(Echo));
    request.max_tokens = request.prompt.len();
    assert_eq!(reply(&mut session, request)?, [9, 9]);
    Ok(())
}

#[test]
fn it_joins_two_ranks() -> Result<()> {
    struct Wrapped(Local);

    impl Transport for Wrapped {
        fn rank(&self) -> usize {
            self.0.rank()
        }

        fn size(&self) -> usize {
            self.0.size()
        }

        fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
            self.0.send(to, message)
        }

        fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>> {
            self.0.receive()
        }
    }

    fn run(transport: Local) -> Result<()> {
        assert!(!transport.is_sending());
        let cpu = cpu()?;
        let group = Group::join(&cpu, Wrapped(transport), Group::DEFAULT_TIMEOUT)?;
        assert_eq!(group.size(), 2);
        assert_eq!(group.engine(), "host");
        let x = cpu.tensor(&[1], &[group.rank() as f32 + 1.0])?;
        assert_near(&cpu.all_reduce(&group, &x)?, &[3.0]);
        assert_near(&cpu.all_gather(&group, &x, 0)?, &[1.0, 2.0]);
        assert_near(&cpu.broadcast(&group, &x, 1)?, &[2.0]);
        assert_eq!(group.share(1, &[group.rank() as u8])?, [1]);
        group.agree("to stop")
    }

    let ranks = Local::ranks(2).into_iter().map(|transport| thread::spawn(|| run(transport)));
    Vec::from_iter(ranks).into_iter().try_for_each(|rank| rank.join().unwrap())?;

    let aborted = Group::on_threads(&[cpu()?], |_, group| {
        group.abort("it gives up");
        group.agree("to go on")
    });
    assert_eq!(aborted.unwrap_err().kind(), ErrorKind::GroupEnded);

    let mut transports = Local::ranks(2);
    Group::decline(transports.remove(1), "it has no device");
    let declined = Group::join(&cpu()?, transports.remove(0), Group::DEFAULT_TIMEOUT);
    assert_eq!(declined.unwrap_err().kind(), ErrorKind::GroupEnded);
    Ok(())
}

/// Each rank teaches the model half of the even numbers, with a replayed backward pass through a
/// custom operation and a quantised layer. The ranks then decode together.
#[test]
fn it_does_all_of_that_at_once() -> Result<()> {
    let replies = Group::on_threads(&[cpu()?, cpu()?], |cpu, group| {
        let model = Counter::new(cpu, Some(group))?;
        let first = 4 + 4 * group.rank() as i32;
        let x = cpu.gather(&model.embedding, 0, &cpu.tensor(&[2], &[first, first + 2])?)?;
        let labels = cpu.tensor(&[2], &[first + 2, first + 4])?;
        let (mut graph, gradient) = cpu.capture(|cpu| {
            let (taped, tape) = cpu.with_tape();
            tape.watch(&model.hidden)?;
            let losses = taped.cross_entropy(&model.predict(&taped, &x)?, &labels)?;
            let gradients = tape.backward(&taped.mean(&losses, 0)?)?;
            cpu.all_reduce(group, &gradients.of(&model.hidden)?)
        })?;
        let mut optimizer = AdamW::new(cpu, &[&model.hidden])?;
        for _ in 0..3 {
            graph.replay()?;
            optimizer.step(cpu, std::slice::from_ref(&gradient), &AdamWSettings::new(0.1))?;
        }
        let mut session = Session::new(cpu, &model, &SessionOptions::default())?;
        reply(&mut session, Request::new([4], 6))
    })?;
    assert_eq!(replies, [[6, 8, 10, 12, 13, 14]; 2]);
    Ok(())
}

#[test]
fn it_observes() -> Result<()> {
    #[derive(Default)]
    struct Names(Mutex<Vec<String>>);

    impl Observer for Names {
        fn before(&self, event: &Event<'_>) -> Result<()> {
            let Event { inputs, outputs, context, .. } = event;
            assert!(!inputs.is_empty() && !outputs.is_empty() && !context.is_observed());
            Ok(())
        }

        fn after(&self, event: &Event<'_>, finish: &Finish) -> Result<()> {
            let Finish { route, kernel, start, time, .. } = finish.clone();
            let _: (Op, Route, Option<String>, Instant, Duration) =
                (event.op, route, kernel, start, time);
            if event.parents.is_empty() {
                self.0.lock().unwrap().push(format!("{}/{}", event.scope, event.name()));
            }
            Ok(())
        }
    }

    let names = Arc::new(Names::default());
    let profile = Arc::new(Profile::default());
    let cpu = cpu()?.with_observer(names.clone()).with_observer(profile.clone());
    let x = cpu.tensor(&[1], &[1000.0f32])?;
    cpu.scope("head").exp(&x)?;
    assert_eq!(*names.0.lock().unwrap(), ["head/exp"]);
    assert!(!profile.is_empty() && !profile.to_string().is_empty());

    let error = cpu.with_observer(Arc::new(FiniteGuard::default())).exp(&x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFinite);
    Ok(())
}

#[test]
fn it_shares_memory() -> Result<()> {
    let cpu = cpu()?;
    let _: Option<u64> = cpu.stream();
    let desc = TensorDesc::contiguous(DType::F32, &[2])?;
    for (access, kind) in
        [(Access::ReadOnly, Dlpack::Versioned), (Access::ReadWrite, Dlpack::Legacy)]
    {
        let mut values = vec![1.0f32, 2.0];
        let address = values.as_mut_ptr().cast();
        // SAFETY: The tensor keeps the vector, and nothing else uses it.
        let x = unsafe { cpu.import_memory(address, &desc, access, values) }?;
        // SAFETY: The CPU has no stream, and nothing writes to the tensor.
        let record = unsafe { cpu.export_dlpack(&x, kind, None) }?;
        // SAFETY: The record is of that kind, and has no other owner.
        assert_near(&unsafe { cpu.import_dlpack(record, kind) }?, &[1.0, 2.0]);
    }
    Ok(())
}

#[test]
fn it_names_what_a_device_may_add() {
    fn exists<T: ?Sized>() {}

    exists::<dyn Collectives>();
    exists::<dyn Communicator>();
    exists::<dyn Interop>();
    exists::<dyn Recording>();
    exists::<LaunchStep<'_>>();
    exists::<Collective>();
    #[cfg(feature = "mpi")]
    exists::<tensorhal::group::Mpi>();
    #[cfg(feature = "trace")]
    exists::<tensorhal::observe::Trace>();

    assert_eq!(Rendezvous::new(&[], 1, 2, Duration::ZERO).size, 2);
    assert_eq!(Sweep::new(2, 1, 1).positions(3, 2), Some(2));
    assert_eq!(slots::attention::MASK, 3);
    assert!(MathOp::Pow.is_binary());
    assert!(Revision::GRADIENTS > Revision::FIRST);
}
