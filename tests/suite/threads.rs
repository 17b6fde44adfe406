//! Sharing contexts, tensors and layers between threads.

use std::thread;

use tensorhal::layers::MultiheadAttention;
use tensorhal::{Activation, Causal, CpuDriver, DType, Fusions, Generator, Seed};

use crate::support::*;

#[test]
fn tensors_and_layers_are_made_used_and_dropped_on_different_threads() {
    for context in devices() {
        let make = || {
            let layer =
                MultiheadAttention::builder(16, 2).build(context, &mut Generator::new(1)).unwrap();
            (layer, random_on(context, DType::F32, &[2, 5, 16], 1))
        };
        let (layer, x) = thread::scope(|scope| scope.spawn(make).join().unwrap());
        let want = floats(&layer.forward(context, &x, &x, &x).unwrap());
        let context = context.clone();
        let y = thread::spawn(move || layer.forward(&context, &x, &x, &x).unwrap()).join().unwrap();
        assert_eq!(thread::spawn(move || floats(&y)).join().unwrap(), want);
    }
}

#[test]
fn threads_with_different_fusions_do_not_disturb_each_other() {
    let cpu = cpu();
    let layer = MultiheadAttention::builder(64, 4).build(&cpu, &mut Generator::new(1)).unwrap();
    let x = random_on(&cpu, DType::F32, &[2, 40, 64], 1);
    let run = |fusions| {
        let context = cpu.with_fusions(fusions);
        (floats(&layer.forward(&context, &x, &x, &x).unwrap()), context.routes())
    };
    let alone = [Fusions::all(), Fusions::none()].map(|fusions| (fusions, run(fusions)));
    assert_ne!(alone[0].1.1, alone[1].1.1);
    thread::scope(|scope| {
        for (fusions, want) in alone.iter().cycle().take(4) {
            scope.spawn(|| (0..50).for_each(|_| assert!(run(*fusions) == *want)));
        }
    });
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let results = |threads, fusions| {
        let cpu = cpu_with(CpuDriver::new().with_threads(threads)).with_fusions(fusions);
        let x = random_on(&cpu, DType::F32, &[301, 700], 1);
        let heads = random_on(&cpu, DType::F32, &[1, 3, 400, 24], 2);
        let row = x.slice(0, ..1).unwrap().squeeze(0).unwrap();
        [
            cpu.linear(&x, &cpu.pack(&x).unwrap()).activation(Activation::Gelu).run(),
            cpu.linear(&x, &x.slice(0, ..9).unwrap()).run(),
            cpu.linear(&row, &x).run(),
            cpu.attention(&heads, &heads, &heads)
                .causal(Causal::TopLeft)
                .dropout(0.1, Seed::new(3))
                .run(),
            cpu.layer_norm(&x, &row, 1e-5).run(),
            cpu.softmax(&x, 0),
            cpu.sum(&x.reshape(&[301 * 700]).unwrap(), 0),
        ]
        .map(|y| y.unwrap().to_bytes().unwrap())
    };
    for fusions in [Fusions::all(), Fusions::none()] {
        let want = results(1, fusions);
        for threads in [2, 3, 16] {
            assert!(results(threads, fusions) == want, "{threads} threads, fusion {fusions}");
        }
    }
}
