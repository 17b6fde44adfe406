//! Views, formats and writes in place, whose gradients come from following storage.

use tensorhal::layers::Linear;
use tensorhal::{Activation, Context, DType, Format};

use super::{gradient_by, vector};
use crate::support::{counting, cpu, devices, floats, integers};

#[test]
fn overlapping_views_add_up_and_the_rest_is_zero() {
    let cpu = cpu();
    let x = counting(&cpu, &[2, 3]);
    let gradient = gradient_by(&cpu, &x, |taped| {
        let y = taped.mul_scalar(&x, 2.0)?;
        let row = y.slice(0, ..1)?.step_by(1, 2)?;
        let column = y.transpose(0, 1)?.slice(0, ..1)?;
        taped.add(&row.broadcast_to(&[5, 2])?, &column)
    });
    assert_eq!(gradient.unwrap(), [20.0, 0.0, 10.0, 10.0, 0.0, 0.0]);
}

#[test]
fn a_watched_view_has_its_own_part_of_the_gradient() {
    let cpu = cpu();
    let whole = counting(&cpu, &[2, 3]);
    let x = whole.transpose(0, 1).unwrap().slice(0, 1..).unwrap();
    let gradient = gradient_by(&cpu, &x, |taped| taped.mul(&whole, &whole));
    assert_eq!(gradient.unwrap(), [2.0, 8.0, 4.0, 10.0]);
}

#[test]
fn what_is_overwritten_loses_its_gradient_only_from_then_on() {
    let cpu = cpu();
    let x = vector(&cpu, &[1.0, 2.0, 3.0]);
    let gradient = gradient_by(&cpu, &x, |taped| {
        let y = taped.mul_scalar(&x, 10.0)?;
        let before = taped.duplicate(&y)?;
        taped.fill(&y.slice(0, ..1)?, 0.0)?;
        taped.write(&y.slice(0, 1..2)?, &[7.0f32])?;
        taped.assign(&y.slice(0, ..1)?, &x.slice(0, 2..)?)?;
        taped.add(&y, &before)
    });
    assert_eq!(gradient.unwrap(), [10.0, 10.0, 21.0]);
}

#[test]
fn of_slices_that_share_an_index_the_one_that_won_has_the_gradient() {
    for context in devices() {
        let x = vector(context, &[1.0, 2.0, 3.0]);
        let y = context.zeros(&[2], DType::F32).unwrap();
        let gradient = gradient_by(context, &x, |taped| {
            taped.scatter(&y, 0, &integers(context, [1, 1, 1]), &x).map(|()| y.clone())
        });
        let won = [1.0, 2.0, 3.0].map(|value| f32::from(value == floats(&y)[1]));
        assert!(gradient.unwrap() == won && won.contains(&1.0));
    }
}

#[test]
fn a_packed_or_nz_weight_can_be_watched() {
    for context in devices() {
        let nz = context.to_format(&counting(context, &[3, 2]), Format::Nz).unwrap();
        let layer = Linear::from_tensors(context, &nz, None).unwrap();
        let x = counting(context, &[2, 2]);
        for weight in [&nz, layer.weight()] {
            let gradient = gradient_by(context, weight, |taped| taped.linear(&x, weight).run());
            assert_eq!(gradient.unwrap(), [2.0, 4.0].repeat(3));
        }
    }
}

#[test]
fn a_gradient_far_below_f16_s_range_passes_through_an_f16_weight() {
    for context in devices() {
        let weight = context.full(&[32, 2], DType::F16, 0.5).unwrap();
        let x = context.ones(&[1, 2], DType::F16).unwrap();
        for dy in [2f32.powi(-60), 2f32.powi(60), 0.0] {
            let (taped, tape) = context.with_tape();
            tape.watch(&x).unwrap();
            let y = taped.linear(&x, &weight).run().unwrap();
            let seed = context.full(&[1, 32], DType::F32, dy.into()).unwrap();
            let gradients = tape.backward_from(&[(&y, &seed)]).unwrap();
            assert_eq!(floats(&gradients.of(&x).unwrap()), [16.0 * dy; 2]);
        }
    }
}

#[test]
fn paged_attention_of_no_queries_in_a_window_of_one_is_empty_on_a_tape() -> tensorhal::Result<()> {
    let cpu = cpu();
    let q = cpu.zeros(&[1, 1, 0, 4], DType::F32)?;
    let pages = cpu.zeros(&[2, 1, 2, 4], DType::F32)?;
    let table = cpu.tensor(&[1, 2], &[0, 1])?;
    let length = cpu.tensor(&[1], &[3])?;
    let (taped, tape) = cpu.with_tape();
    tape.watch(&q)?;
    let y = taped.paged_attention([&q, &pages, &pages], &table, &length).window(1).run()?;
    assert_eq!(y.shape(), [1, 1, 0, 4]);
    Ok(())
}

#[test]
fn empty_tensors_have_gradients_too() {
    let cpu = cpu();
    let weight = counting(&cpu, &[3, 2]);
    let x = counting(&cpu, &[0, 2]);
    for activation in [Activation::None, Activation::Gelu] {
        let product = |taped: &Context| taped.linear(&x, &weight).activation(activation).run();
        assert_eq!(gradient_by(&cpu, &weight, product).unwrap(), [0.0; 6]);
        assert_eq!(gradient_by(&cpu, &x, product).unwrap(), [0.0; 0]);
    }
}

#[test]
fn an_infinite_gradient_stops_at_an_inactive_relu() {
    let cpu = cpu();
    let x = vector(&cpu, &[-1.0, 4.0]);
    let root = |taped: &Context| taped.sqrt(&taped.activation(&x, Activation::Relu)?);
    assert_eq!(gradient_by(&cpu, &x, root).unwrap(), [0.0, 0.25]);
}

#[test]
fn threads_may_share_a_taped_context() {
    let cpu = cpu();
    let x = vector(&cpu, &[3.0]);
    let gradient = gradient_by(&cpu, &x, |taped| {
        let square = || taped.mul(&x, &x).unwrap();
        let parts = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(square)).map(|thread| thread.join().unwrap())
        });
        taped.concatenate(&parts.each_ref(), 0)
    });
    assert_eq!(gradient.unwrap(), [24.0]);
}

#[test]
fn a_backward_pass_can_be_captured_with_its_forward_pass() {
    for context in devices() {
        let x = vector(context, &[1.0, 2.0]);
        let captured = context.capture(|context| {
            let (taped, tape) = context.with_tape();
            tape.watch(&x)?;
            tape.backward(&taped.sum(&taped.mul(&x, &x)?, 0)?)?.of(&x)
        });
        let (mut graph, gradient) = captured.unwrap();
        context.write(&x, &[5.0f32, -3.0]).unwrap();
        graph.replay().unwrap();
        assert_eq!(floats(&gradient), [10.0, -6.0]);
    }
}
