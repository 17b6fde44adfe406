//! AdamW, against its formula in `f64`.

use tensorhal::layers::{AdamW, AdamWSettings};
use tensorhal::{DType, ErrorKind};

use super::vector;
use crate::support::{assert_refused, cpu, devices, floats, noise, random_on};

#[test]
fn steps_follow_pytorch_s_formula_with_decay_and_clipping() {
    for context in devices() {
        let matrix = context.pack(&random_on(context, DType::F32, &[2, 3], 1)).unwrap();
        let bias = vector(context, &[0.5]);
        let values = || [floats(&matrix), floats(&bias)].concat();
        let mut exact: Vec<_> = values().into_iter().map(|it| [f64::from(it), 0.0, 0.0]).collect();
        let mut optimizer = AdamW::new(context, &[&matrix, &bias]).unwrap();
        for step in 1..=4 {
            let gradient: Vec<_> =
                noise(step).take(7).map(|it| (it * step as f64) as f32).collect();
            let parts =
                [context.tensor(&[2, 3], &gradient[..6]).unwrap(), vector(context, &gradient[6..])];
            let rate = 0.1 / step as f64;
            let settings = AdamWSettings::new(rate).weight_decay(0.3).clip(2.0);
            let norm = gradient.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt();
            assert!((optimizer.step(context, &parts, &settings).unwrap() - norm).abs() < 1e-5);

            for ([value, first, second], &gradient) in exact.iter_mut().zip(&gradient) {
                let gradient = f64::from(gradient) * (2.0 / (norm + 1e-6)).min(1.0);
                *first = 0.9 * *first + 0.1 * gradient;
                *second = 0.999 * *second + 0.001 * gradient * gradient;
                let root = (*second / (1.0 - 0.999f64.powi(step as i32))).sqrt() + 1e-8;
                *value -= rate * (0.3 * *value + *first / (1.0 - 0.9f64.powi(step as i32)) / root);
            }
        }
        for (got, [want, ..]) in values().into_iter().zip(exact) {
            assert!((f64::from(got) - want).abs() < 1e-6, "{got} for {want}");
        }
    }
}

#[test]
fn a_step_that_is_refused_changes_nothing() {
    let cpu = cpu();
    let w = vector(&cpu, &[1.0]);
    assert_refused(AdamW::new(&cpu, &[&w, &w]), ErrorKind::InvalidOption, "parameter 1");
    let mut optimizer = AdamW::new(&cpu, &[&w]).unwrap();
    let mut step = |gradient: &[f32], rate| {
        optimizer.step(&cpu, &[vector(&cpu, gradient)], &AdamWSettings::new(rate))
    };
    assert_refused(step(&[f32::NAN], 0.1), ErrorKind::NotFinite, "finite");
    assert_refused(step(&[1.0], -0.1), ErrorKind::InvalidOption, "learning_rate");
    assert_refused(step(&[1.0, 1.0], 0.1), ErrorKind::InvalidShape, "gradient 0");
    assert_eq!(
        (floats(&w), floats(optimizer.moments()), optimizer.steps()),
        (vec![1.0], vec![0.0; 2], 0)
    );
}

#[test]
fn parameters_may_interleave_in_one_storage_but_not_overlap() -> tensorhal::Result<()> {
    let cpu = cpu();
    let matrix = random_on(&cpu, DType::F32, &[4, 6], 1);
    let left = matrix.slice(1, ..2)?;
    let right = matrix.slice(1, 2..)?.transpose(0, 1)?;
    AdamW::new(&cpu, &[&left, &right])?;
    AdamW::new(&cpu, &[&matrix.slice(0, ..1)?, &matrix.slice(0, 1..)?])?;

    for other in [matrix.slice(0, 3..)?, matrix.slice(1, 1..2)?, matrix.clone()] {
        let refused = AdamW::new(&cpu, &[&left, &other]);
        assert_refused(refused, ErrorKind::InvalidOption, "overlaps parameter 0");
    }
    Ok(())
}

#[test]
fn the_count_of_steps_stops_at_its_limit() -> tensorhal::Result<()> {
    let cpu = cpu();
    let w = vector(&cpu, &[1.0]);
    let mut optimizer = AdamW::new(&cpu, &[&w])?;
    optimizer.resume(&cpu, &cpu.zeros(&[2, 1], DType::F32)?, u64::MAX)?;
    optimizer.step(&cpu, &[vector(&cpu, &[1.0])], &AdamWSettings::new(0.1))?;
    assert_eq!(optimizer.steps(), u64::MAX);
    assert!((floats(&w)[0] - (1.0 - 0.1 * 0.1 / 0.001f32.sqrt())).abs() < 1e-5);
    Ok(())
}
