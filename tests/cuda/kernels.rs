//! No kernel ships that has not been run and checked.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tensorhal::{Causal, Context, DType, Drivers, Seed};
use tensorhal_conformance::Kit;

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::{gpu, on_stand_ins};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Collects `module.kernel` from the runtime's trace of launches.
struct Launched(Mutex<BTreeSet<String>>);

impl log::Log for Launched {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        if let Some((_, name)) = message.split_once(" launches cuda.") {
            let (_, steps) = name.trim_end_matches(')').split_once('(').unwrap();
            self.0.lock().unwrap().extend(steps.split('+').map(str::to_owned));
        }
    }

    fn flush(&self) {}
}

fn shipped() -> BTreeSet<String> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/devices/cuda/ptx"));
    let mut kernels = BTreeSet::new();
    for path in files.unwrap().map(|file| file.unwrap().path()) {
        let (module, text) =
            (path.file_stem().unwrap().display(), std::fs::read_to_string(&path).unwrap());
        let names = text
            .lines()
            .filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('('));
        kernels.extend(names.map(|name| format!("{module}.{name}")));
    }
    kernels
}

/// A long sequence, masks with dropout, and decoding steps whose keys are split.
fn check_attention(gpu: &Context, dtype: DType, size: usize) {
    let inputs = |on: &Context, queries, keys| {
        let both = random(on, dtype, &[1, 2, keys, size]);
        [
            random(on, dtype, &[1, 2, queries, size]),
            both.slice(1, ..1).unwrap(),
            both.slice(1, 1..).unwrap(),
        ]
    };
    assert_agrees_with_the_cpu(gpu, |on| {
        let [q, k, v] = inputs(on, 200, 230);
        on.attention(&q, &k, &v).causal(Causal::BottomRight).run_merging_heads()
    });
    for (queries, keys) in [(40, 70), (2, 800)] {
        assert_agrees_with_the_cpu(gpu, |on| {
            let [q, k, v] = inputs(on, queries, keys);
            let mask = on.add_scalar(&random(on, DType::F32, &[queries, keys]), 60_000.0)?;
            on.attention(&q, &k, &v).mask(&mask).dropout(0.2, Seed::new(3)).run()
        });
    }
    for length in [0, 3, 700] {
        assert_agrees_with_the_cpu(gpu, |on| {
            let ([q, k, v], lengths) = (inputs(on, 1, 800), on.tensor(&[1], &[length])?);
            on.attention(&q, &k, &v).key_lengths(&lengths).run()
        });
    }
}

#[test]
fn every_kernel_that_ships_is_run_and_checked() {
    static LAUNCHED: Launched = Launched(Mutex::new(BTreeSet::new()));
    on_stand_ins(&[], |_| {
        log::set_logger(&LAUNCHED).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        let gpu = gpu();
        for dtype in FLOATS {
            [56, 128, 200].into_iter().for_each(|size| check_attention(&gpu, dtype, size));
            for width in [64, 9000] {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    let (x, gamma) = (random(on, dtype, &[2, width]), random(on, dtype, &[width]));
                    on.layer_norm(&x, &gamma, 1e-5).residual(&x).run()
                });
            }
            // No one stride leads from each of these matrices to the next.
            assert_agrees_with_the_cpu(&gpu, |on| {
                on.matmul(&random(on, dtype, &[2, 1, 3, 5]), &random(on, dtype, &[1, 3, 5, 4]))
            });
        }
        assert_eq!(gpu.routes().decomposed, 0);

        let others =
            Kit::check_names().filter(|name| !name.contains("attention") && *name != "hard_cases");
        let report = Kit::default()
            .with_seed(8)
            .with_cases(4)
            .with_checks(others)
            .check(&Drivers::new(), "cuda")
            .unwrap();
        assert!(report.conforms(), "{report}");

        let (shipped, launched) = (shipped(), LAUNCHED.0.lock().unwrap());
        assert!(shipped.len() > 30);
        assert_eq!(shipped.difference(&launched).collect::<Vec<_>>(), [""; 0]);
    });
}
