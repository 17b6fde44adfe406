//! Sections that run again in the backward pass.

use std::cell::{Cell, RefCell};

use tensorhal::layers::MultiheadAttention;
use tensorhal::{DType, ErrorKind, Generator, Seed};

use super::vector;
use crate::support::{assert_refused, cpu, floats, random_on};

#[test]
fn recomputed_layers_give_the_same_bits_with_their_own_dropout_masks() {
    let cpu = cpu();
    let x = random_on(&cpu, DType::F32, &[2, 5, 8], 1);
    let gradients = [false, true].map(|recomputes| {
        let layer = MultiheadAttention::builder(8, 2).dropout(0.5);
        let mut layer = layer.build(&cpu, &mut Generator::new(2)).unwrap();
        layer.set_training(true);
        layer.set_dropout_seed(Seed::new(3));
        let weight = layer.q_proj().weight();
        let layer = &layer;
        let (taped, mut tape) = cpu.with_tape();
        tape.watch(&x).and(tape.watch(weight)).unwrap();
        let mut hidden = x.clone();
        for _ in 0..3 {
            let taped = &taped;
            let x = hidden;
            // The second result is only a tensor from outside.
            let work = move || Ok(vec![layer.forward(taped, &x, &x, &x)?, x.clone()]);
            let results = if recomputes { tape.recomputed(work) } else { work() }.unwrap();
            hidden = taped.add(&results[0], &results[1]).unwrap();
        }
        let gradients = tape.backward_from(&[(&hidden, &x)]).unwrap();
        [&x, weight].map(|leaf| floats(&gradients.of(leaf).unwrap()))
    });
    assert_eq!(gradients[0], gradients[1]);
}

#[test]
fn work_that_cannot_be_repeated_is_an_error() {
    let cpu = cpu();
    let x = vector(&cpu, &[1.0, 2.0]);
    let constant = vector(&cpu, &[1.0, 1.0]);
    let runs = Cell::new(0);
    let leaked = RefCell::new(None);
    let failure = |case: &str| {
        let (taped, mut tape) = cpu.with_tape();
        tape.watch(&x)?;
        runs.set(0);
        let results = tape.recomputed(|| {
            let sum = taped.add(&x, &constant)?;
            runs.set(runs.get() + 1);
            match case {
                "writes" => taped.fill(&constant, 1.0)?,
                "differs" => return Ok(vec![sum.slice(0, ..runs.get())?]),
                _ => *leaked.borrow_mut() = Some(sum.clone()),
            }
            Ok(vec![taped.sum(&sum, 0)?])
        })?;
        match case {
            "leaks" => drop(taped.exp(leaked.borrow().as_ref().unwrap())?),
            "is overwritten" => cpu.fill(&constant, 1.0)?,
            _ => {}
        }
        tape.backward(&results[0])
    };
    assert!(failure("is valid").is_ok());
    assert_refused(failure("writes"), ErrorKind::Unsupported, "done twice");
    assert_refused(failure("differs"), ErrorKind::Unsupported, "the same again");
    assert_refused(failure("leaks"), ErrorKind::Unsupported, "other than as one of its results");
    assert_refused(failure("is overwritten"), ErrorKind::Unsupported, "since been written");
}

#[test]
fn results_may_be_indices_or_parts_of_one_tensor() {
    let cpu = cpu();
    let x = vector(&cpu, &[1.0, 3.0, 2.0]);
    let (taped, mut tape) = cpu.with_tape();
    tape.watch(&x).unwrap();
    let results = tape.recomputed(|| {
        let (values, indices) = taped.top_k(&x, 0, 2)?;
        Ok(vec![values.slice(0, ..1)?, values.slice(0, 1..)?, indices])
    });
    let results = results.unwrap();
    let loss = taped.sub(&results[0], &results[1]).unwrap();
    assert_eq!(floats(&tape.backward(&loss).unwrap().of(&x).unwrap()), [0.0, 1.0, -1.0]);
}

#[test]
fn a_reseeded_graph_gives_both_runs_one_mask() {
    let cpu = cpu();
    let x = vector(&cpu, &[1.0; 64]);
    let captured = cpu.capture(|cpu| {
        let (taped, mut tape) = cpu.with_tape();
        tape.watch(&x)?;
        let y = tape.recomputed(|| Ok(vec![taped.dropout(&x, 0.5, Seed::new(1))?]))?.remove(0);
        let dx = tape.backward_from(&[(&y, &x)])?.of(&x)?;
        Ok((y, dx))
    });
    let (mut graph, (y, dx)) = captured.unwrap();
    let before = floats(&y);
    graph.reseed(&mut Generator::new(2)).and(graph.replay()).unwrap();
    assert!(floats(&y) != before && floats(&y) == floats(&dx));
}
