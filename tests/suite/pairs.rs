//! Features used two at a time, as the table in `docs/architecture.md` lists them. Each pair works,
//! or is refused with an error that names both.
//!
//! A pair that is missing here is tested with one of its features, in `graphs`, `gradients`,
//! `quantized` or `decoding`. The program in `tests/compatibility/0.2` uses them all at once.

use tensorhal::custom::CustomOp;
use tensorhal::group::Group;
use tensorhal::layers::decoding::{Decoder, DecoderShape, Request, Session, SessionOptions, Step};
use tensorhal::layers::{AdamW, AdamWSettings};
use tensorhal::{Context, DType, ErrorKind, Quantization, Result, Tensor};

use crate::support::{assert_close, assert_refused, cpu, cpus, floats, random_on};

const WIDTH: usize = 32;

fn square() -> CustomOp<1, 1> {
    CustomOp::new("square", |[x]| Ok([(DType::F32, x.shape().to_vec())])).with_host_closure(
        |[x], [y], _| {
            let x = x.values::<f32>()?;
            y.into_values::<f32>()?.iter_mut().zip(x).for_each(|(y, x)| *y = x * x);
            Ok(())
        },
    )
}

fn matrix(context: &Context, salt: u64) -> Tensor {
    random_on(context, DType::F32, &[WIDTH, WIDTH], salt)
}

fn quantized(context: &Context, salt: u64) -> Result<Tensor> {
    context.pack(&context.quantize(&matrix(context, salt), Quantization::Q8_0)?)
}

fn on_two_ranks<T: Send>(work: impl Fn(&Context, &Group) -> Result<T> + Sync) -> Result<Vec<T>> {
    Group::on_threads(&cpus(2), work)
}

/// One layer of attention between tied embeddings.
struct Model {
    embedding: Tensor,
    /// Keeps a reply from repeating one token.
    mixer: Tensor,
    /// If absent, built-in operations compute the same.
    square: Option<CustomOp<1, 1>>,
}

impl Decoder for Model {
    fn shape(&self) -> DecoderShape {
        DecoderShape::new(1, 1, WIDTH, DType::F32)
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        let x = context.gather(&self.embedding, 0, step.tokens())?.unsqueeze(1)?;
        let x = step.last_of_each(&step.attention(context, 0, [&x, &x, &x]).run()?)?;
        let [squares] = match &self.square {
            Some(square) => context.apply(square, [&x])?,
            None => [context.mul(&x, &x)?],
        };
        let x = context.linear(&context.mul(&x, &squares)?, &self.mixer).run()?;
        context.linear(&x, &self.embedding).run()
    }
}

fn session(context: &Context, embedding: &Tensor) -> Result<Session<Model>> {
    let model = Model { embedding: embedding.clone(), mixer: matrix(context, 9), square: None };
    Session::new(context, model, &SessionOptions::default())
}

fn finish(session: &mut Session<Model>) -> Result<Vec<u32>> {
    let mut updates = Vec::new();
    while !session.is_empty() {
        updates.extend(session.step()?);
    }
    updates.into_iter().map(|update| update.token).collect()
}

fn reply(session: &mut Session<Model>) -> Result<Vec<u32>> {
    session.add(Request::new([1, 2, 3], 5))?;
    finish(session)
}

#[test]
fn a_custom_closure_is_given_a_quantised_weight_as_floats_in_each_replay() -> Result<()> {
    let cpu = cpu();
    let weight = quantized(&cpu, 1)?;
    let decoded = cpu.contiguous(&weight)?;
    let (mut graph, [y]) = cpu.capture(|cpu| cpu.apply(&square(), [&weight]))?;
    cpu.fill(&y, 0.0)?;
    graph.replay()?;
    assert_close(&y, &cpu.mul(&decoded, &decoded)?);
    Ok(())
}

#[test]
fn a_custom_operation_without_a_gradient_rule_is_refused_on_a_tape() -> Result<()> {
    let cpu = cpu();
    let x = matrix(&cpu, 1);
    let (taped, tape) = cpu.with_tape();
    tape.watch(&x)?;
    let words = "square on cpu: there is no gradient";
    assert_refused(taped.apply(&square(), [&x]), ErrorKind::Unsupported, words);
    Ok(())
}

#[test]
fn a_session_replays_a_custom_operation() -> Result<()> {
    let cpu = cpu();
    let embedding = matrix(&cpu, 1);
    let want = reply(&mut session(&cpu, &embedding)?)?;
    let model = Model { embedding, mixer: matrix(&cpu, 9), square: Some(square()) };
    assert_eq!(reply(&mut Session::new(&cpu, model, &SessionOptions::default())?)?, want);
    Ok(())
}

#[test]
fn a_custom_operation_may_be_decomposed_into_a_collective() -> Result<()> {
    let sums = on_two_ranks(|cpu, group| {
        let x = cpu.tensor(&[1], &[group.rank() as f32 + 2.0])?;
        let group = group.clone();
        let total = CustomOp::new("total", |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
            .with_decomposition(move |cpu, [x]| Ok([cpu.all_reduce(&group, x)?]))
            .with_gradient(|_, _, _, [dy]| Ok([Some(dy.clone())]));
        let (taped, tape) = cpu.with_tape();
        tape.watch(&x)?;
        let [y] = taped.apply(&total, [&taped.mul(&x, &x)?])?;
        Ok([floats(&y)[0], floats(&tape.backward(&y)?.of(&x)?)[0]])
    })?;
    assert_eq!(sums, [[13.0, 4.0], [13.0, 6.0]]);
    Ok(())
}

#[test]
fn quantising_cannot_be_captured() {
    let cpu = cpu();
    let weight = matrix(&cpu, 1);
    let captured = cpu.capture(|cpu| cpu.quantize(&weight, Quantization::Q8_0));
    assert_refused(captured, ErrorKind::Unsupported, "quantize on cpu: it cannot be captured");
}

#[test]
fn a_quantised_weight_passes_a_gradient_on_but_cannot_be_trained() -> Result<()> {
    let cpu = cpu();
    let x = matrix(&cpu, 1);
    let weight = quantized(&cpu, 2)?;
    let (taped, tape) = cpu.with_tape();
    tape.watch(&x)?;
    assert_refused(tape.watch(&weight), ErrorKind::InvalidLayout, "a q8_0 weight has no gradient");
    for words in ["AdamW on cpu", "a q8_0 weight"] {
        assert_refused(AdamW::new(&cpu, &[&weight]), ErrorKind::InvalidLayout, words);
    }
    let words = "quantize on cpu: there is no gradient";
    assert_refused(taped.quantize(&x, Quantization::Q8_0), ErrorKind::Unsupported, words);

    let y = taped.linear(&x, &weight).run()?;
    let want = cpu.matmul(&x, &cpu.contiguous(&weight)?)?;
    assert_close(&tape.backward_from(&[(&y, &x)])?.of(&x)?, &want);
    Ok(())
}

#[test]
fn a_session_gives_a_quantised_model_the_tokens_of_its_decoded_weights() -> Result<()> {
    let cpu = cpu();
    let weight = quantized(&cpu, 1)?;
    let want = reply(&mut session(&cpu, &cpu.contiguous(&weight)?)?)?;
    assert_eq!(reply(&mut session(&cpu, &weight)?)?, want);
    Ok(())
}

#[test]
fn a_collective_takes_a_quantised_weight_as_floats() -> Result<()> {
    on_two_ranks(|cpu, group| {
        let weights = [quantized(cpu, 1)?, quantized(cpu, 2)?];
        let received = cpu.broadcast(group, &weights[group.rank()], 1)?;
        assert_eq!(received.quantization(), None);
        assert_eq!(floats(&received), floats(&weights[1]));
        Ok(())
    })
    .map(drop)
}

#[test]
fn an_optimiser_s_step_cannot_be_captured_and_is_not_taken() -> Result<()> {
    let cpu = cpu();
    let weight = matrix(&cpu, 1);
    let gradients = [matrix(&cpu, 2)];
    let mut optimizer = AdamW::new(&cpu, &[&weight])?;
    let captured = cpu.capture(|cpu| optimizer.step(cpu, &gradients, &AdamWSettings::new(0.1)));
    assert_refused(captured, ErrorKind::Unsupported, "AdamW::step on cpu: it cannot be captured");
    assert_eq!(optimizer.steps(), 0);
    assert_eq!(floats(&weight), floats(&matrix(&cpu, 1)));
    Ok(())
}

#[test]
fn a_session_s_step_cannot_be_captured_and_loses_no_request() -> Result<()> {
    let cpu = cpu();
    let mut session = session(&cpu, &matrix(&cpu, 1))?;
    let want = reply(&mut session)?;
    session.add(Request::new([1, 2, 3], 5))?;
    let words = "Session::step on cpu: it cannot be captured";
    assert_refused(cpu.capture(|_| session.step()), ErrorKind::Unsupported, words);
    assert_eq!(finish(&mut session)?, want);
    Ok(())
}

#[test]
fn a_session_stays_off_the_tape_of_its_context() -> Result<()> {
    let cpu = cpu();
    let weight = matrix(&cpu, 1);
    let want = reply(&mut session(&cpu, &weight)?)?;
    let (taped, tape) = cpu.with_tape();
    tape.watch(&weight)?;
    let mut session = session(&taped, &weight)?;
    for _ in 0..2 {
        assert_eq!(reply(&mut session)?, want);
    }
    let gradients = tape.backward_from(&[(&taped.neg(&weight)?, &weight)])?;
    assert_close(&gradients.of(&weight)?, &cpu.neg(&weight)?);
    Ok(())
}

#[test]
fn a_session_sees_weights_that_were_trained_between_its_requests() -> Result<()> {
    let cpu = cpu();
    let weight = matrix(&cpu, 1);
    let mut earlier = session(&cpu, &weight)?;
    let before = reply(&mut earlier)?;
    AdamW::new(&cpu, &[&weight])?.step(&cpu, &[matrix(&cpu, 2)], &AdamWSettings::new(1.0))?;
    let after = reply(&mut earlier)?;
    assert_ne!(after, before);
    assert_eq!(after, reply(&mut session(&cpu, &weight)?)?);
    Ok(())
}

#[test]
fn ranks_may_sum_their_gradients_but_a_collective_has_none() {
    let refused = on_two_ranks(|cpu, group| {
        let x = cpu.tensor(&[1], &[group.rank() as f32 + 2.0])?;
        let (taped, tape) = cpu.with_tape();
        tape.watch(&x)?;
        let gradient = tape.backward(&taped.mul(&x, &x)?)?.of(&x)?;
        assert_eq!(floats(&cpu.all_reduce(group, &gradient)?), [10.0]);

        let (taped, tape) = cpu.with_tape();
        tape.watch(&x)?;
        taped.all_reduce(group, &x)
    });
    assert_refused(refused, ErrorKind::Unsupported, "all_reduce on cpu: there is no gradient");
}

#[test]
fn one_rank_may_replay_a_collective_that_another_calls() -> Result<()> {
    let sums = on_two_ranks(|cpu, group| {
        let x = cpu.zeros(&[1], DType::F32)?;
        let (mut graph, y) = cpu.capture(|cpu| cpu.all_reduce(group, &x))?;
        cpu.write(&x, &[group.rank() as f32 + 2.0])?;
        match group.rank() {
            0 => graph.replay().map(|()| floats(&y)),
            _ => cpu.all_reduce(group, &x).map(|y| floats(&y)),
        }
    })?;
    assert_eq!(sums, [[5.0]; 2]);
    Ok(())
}
