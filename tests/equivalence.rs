//! Every device that is present against the reference and the CPU, fused against unfused and ND
//! against NZ, on cases that proptest draws and shrinks. `gradients` does so for backward passes.
//!
//! `TENSORHAL_CASES` makes the run longer and `TENSORHAL_SEED` makes it different. A shrunk failure
//! is saved under `target/tmp/failures`, for `tensorhal run`. A device that `TENSORHAL_REQUIRE` names
//! fails each check in which it leaves everything to the host, and any device fails if it leaves the
//! host more than is pinned here.

use std::path::Path;
use std::sync::LazyLock;

use tensorhal::{Context, CpuDriver, Drivers, InstructionSet};
use tensorhal_conformance::{Kit, present_devices};

static DEVICES: LazyLock<Vec<Context>> =
    LazyLock::new(|| present_devices(&Drivers::new()).unwrap());

/// The primitives that a device may leave to the host in a check. A kernel that began to decline
/// would otherwise go unnoticed, since the host's answers are right.
fn allowed_on_host(device: &str, check: &str) -> &'static [&'static str] {
    match (device.starts_with("npu"), check) {
        // CANN reads blocks only once they are packed, and the kit also tries them as they are.
        (true, "quantized") => &["copy"],
        // CANN cannot reproduce our Philox stream.
        (
            true,
            "uniform" | "dropout" | "attention" | "multi_head_attention" | "hard_cases" | "replay",
        ) => &["random"],
        (true, "gradients") => &["copy", "random"],
        _ => &[],
    }
}

/// Runs one check of the kit on each device, and on the CPU with each instruction set.
fn check_everywhere(name: &str) {
    let mut kit = Kit::from_env().unwrap().with_checks([name]);
    if std::env::var_os("TENSORHAL_CASES").is_none() {
        // A quarter of the kit's own number keeps a first run short. CI asks for all of them.
        kit = kit.with_cases(8);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("failures");
    let with_set =
        |set| (Drivers::new().with_cpu(CpuDriver::new().with_instruction_set(set)), "cpu");
    let others = DEVICES.iter().map(Context::device).filter(|&device| device != "cpu");
    let cpus = InstructionSet::available().into_iter().map(with_set);
    for (drivers, device) in cpus.chain(others.map(|device| (Drivers::new(), device))) {
        let report = kit.check(&drivers, device).unwrap();
        let save = |failure| report.save_failure(failure, &folder).unwrap();
        let saved: Vec<_> = report.failures().filter_map(save).collect();
        assert!(report.conforms(), "{report}\nsaved as {saved:?}");
        assert!(device != "cpu" || report.passed > 0, "{report}");
        if !device.starts_with("npu") {
            assert!(report.checks[0].without_kernels.is_empty(), "{report}");
        }
        let allowed = allowed_on_host(device, name);
        let mut on_host = report.checks.iter().flat_map(|check| &check.on_host);
        assert!(on_host.all(|primitive| allowed.contains(&primitive.as_str())), "{report}");
    }
}

macro_rules! checks {
    ($($name:ident)+) => {
        $(#[test]
        fn $name() {
            check_everywhere(stringify!($name));
        })+

        #[test]
        fn no_check_of_the_kit_is_left_out() {
            assert_eq!(Kit::check_names().collect::<Vec<_>>(), [$(stringify!($name)),+]);
        }
    };
}

checks! {
    copy to_nz fill arange unary binary select reduce matmul gather scatter uniform
    activation gated_activation linear softmax layer_norm rms_norm residual_add rope dropout
    attention multi_head_attention math convolution sort cumulative_sum scatter_add
    gather_elements paged_attention rope_and_cache cross_entropy linear_cross_entropy quantized
    gradients hard_cases claimed_fusions sequences replay
}
