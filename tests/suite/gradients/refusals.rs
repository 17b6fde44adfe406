//! A gradient is never silently dropped or corrupted.

use tensorhal::custom::CustomOp;
use tensorhal::{Context, DType, ErrorKind, Quantization, Result, Tensor};

use super::{gradient_by, vector};
use crate::support::{assert_refused, counting, cpu, devices};

#[track_caller]
fn assert_no_gradient(
    work: impl FnOnce(&Context, &Context, &Tensor) -> Result<Tensor>,
    words: &str,
) {
    let cpu = cpu();
    let x = counting(&cpu, &[1, 32]);
    let gradient = gradient_by(&cpu, &x, |taped| work(taped, &cpu, &x));
    assert_refused(gradient, ErrorKind::Unsupported, words);
}

fn doubling() -> CustomOp<1, 1> {
    CustomOp::new("doubling", |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
        .with_decomposition(|context, [x]| Ok([context.add(x, x)?]))
}

#[test]
fn an_operation_without_a_rule_is_an_error() {
    assert_no_gradient(|taped, _, x| taped.apply(&doubling(), [x]).map(|[y]| y), "no rule");
    assert_no_gradient(|taped, _, x| taped.quantize(x, Quantization::Q8_0), "no rule");
    assert_no_gradient(|taped, _, x| taped.exp(&taped.nz_storage(x)?), "raw storage");
}

#[test]
fn a_custom_rule_is_used_and_checked() {
    let cpu = cpu();
    let x = vector(&cpu, &[1.0, 2.0]);
    let by =
        |op: CustomOp<1, 1>| gradient_by(&cpu, &x, |taped| taped.apply(&op, [&x]).map(|[y]| y));
    let own = doubling().with_gradient(|context, _, [y], [dy]| Ok([Some(context.mul(y, dy)?)]));
    assert_eq!(by(own).unwrap(), [2.0, 4.0]);
    let silent = doubling().with_gradient(|_, _, _, _| Ok([None]));
    assert_refused(by(silent), ErrorKind::Unsupported, "gives none for input 0");
    let short = doubling().with_gradient(|_, _, _, [dy]| Ok([Some(dy.slice(0, ..1)?)]));
    assert_refused(by(short), ErrorKind::InvalidShape, "gradient of doubling");
}

#[test]
fn a_watched_tensor_cannot_be_overwritten() {
    assert_no_gradient(|taped, _, x| taped.fill(x, 0.0).map(|()| x.clone()), "overwrite a watched");
    assert_no_gradient(|taped, _, x| taped.write(x, &[0f32; 32]).map(|()| x.clone()), "overwrite");
    assert_no_gradient(|taped, _, x| taped.residual_add(x, x).run_in_place(), "overwrite");
}

#[test]
fn a_write_to_what_a_rule_reads_is_found_whoever_made_it() {
    for by_tape in [true, false] {
        let overwrite = |taped: &Context, plain: &Context, x: &Tensor| {
            let factor = plain.ones(&[32], DType::F32)?;
            let y = taped.mul(x, &factor)?;
            if by_tape { taped } else { plain }.write(&factor.slice(0, ..1)?, &[2f32])?;
            Ok(y)
        };
        assert_no_gradient(overwrite, "f32 [32] that has since been written");
    }
}

#[test]
fn a_write_that_the_tape_did_not_see_is_found_at_the_next_use() {
    let overwrite = |taped: &Context, plain: &Context, x: &Tensor| {
        let y = taped.neg(x)?;
        plain.fill(&y, 0.0)?;
        taped.neg(&y)
    };
    assert_no_gradient(overwrite, "not by the tape's context");
}

#[test]
fn a_replay_counts_as_a_write() {
    for context in devices() {
        let x = vector(context, &[1.0]);
        let (mut graph, factor) = context.capture(|context| context.exp(&x)).unwrap();
        let gradient = gradient_by(context, &x, |taped| {
            let y = taped.mul(&x, &factor)?;
            graph.replay().map(|()| y)
        });
        assert_refused(gradient, ErrorKind::Unsupported, "since been written");
    }
}

#[test]
fn a_loss_from_another_context_has_no_gradient() {
    assert_no_gradient(|_, plain, x| plain.exp(x), "did not compute it from a watched tensor");
}

#[test]
fn only_a_watched_tensor_that_reached_the_loss_has_a_gradient() {
    let cpu = cpu();
    let [used, unused, unwatched] = [(); 3].map(|()| vector(&cpu, &[1.0]));
    let (taped, tape) = cpu.with_tape();
    tape.watch(&used).and(tape.watch(&unused)).unwrap();
    let loss = taped.mul(&used, &unwatched).unwrap();
    assert_refused(tape.watch(&loss), ErrorKind::Unsupported, "only inputs");
    let gradients = tape.backward(&loss).unwrap();
    assert_eq!(
        [&used, &unused, &unwatched, &loss].map(|it| gradients.has(it)),
        [true, false, false, false]
    );
    assert_refused(gradients.of(&unused), ErrorKind::Unsupported, "did not compute the loss");
    assert_refused(gradients.of(&unwatched), ErrorKind::Unsupported, "not watched");
}

#[test]
fn what_cannot_have_a_gradient_cannot_be_watched() {
    let cpu = cpu();
    let (_, tape) = cpu.with_tape();
    assert_refused(tape.watch(&cpu.arange(0..2).unwrap()), ErrorKind::InvalidDType, "i64");
    let blocks = cpu.quantize(&counting(&cpu, &[1, 32]), Quantization::Q4_0).unwrap();
    assert_refused(tape.watch(&blocks), ErrorKind::InvalidLayout, "q4_0");
    let of_another_device = vector(&crate::support::cpu(), &[1.0]);
    assert_refused(tape.watch(&of_another_device), ErrorKind::WrongDevice, "watch");
    assert_refused(
        tape.backward(&vector(&cpu, &[1.0, 2.0])),
        ErrorKind::InvalidShape,
        "one element",
    );
}
