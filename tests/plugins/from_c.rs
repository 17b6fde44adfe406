//! The C example, as it is and with flaws.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tensorhal::hal::{Offer, Op, OpDesc, TensorDesc};
use tensorhal::{
    Context, DType, Drivers, ErrorKind, Fallback, Format, Fusions, Precision, Quantization, Result,
};
use tensorhal_conformance::{AttentionSettings, AttentionTest, Kit};

use crate::{assert_says, load};

/// Builds a library with the command in the manual.
fn build(folder: &TempDir, arguments: &[&str]) -> PathBuf {
    let library = folder.path().join("plugin.so");
    let mut command = Command::new("cc");
    command
        .args(["-std=c11", "-Wall", "-Werror", "-shared", "-fPIC", "-Ihal/include"])
        .args(arguments);
    let built = command
        .args(["-lm", "-o"])
        .arg(&library)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    library
}

const EXAMPLE: [&str; 2] = ["examples/c-plugin/device.c", "examples/c-plugin/kernels.c"];

/// Loads the example after `flaw`, some C statements, has changed its `table`.
fn load_flawed(flaw: &str) -> Result<Drivers> {
    let folder = TempDir::new().unwrap();
    let flaw = format!("-DFLAW={flaw}");
    load(&build(&folder, &[&flaw, "-Iexamples/c-plugin", "tests/plugins/flawed.c", EXAMPLE[1]]))
}

fn open_flawed(flaw: &str) -> Result<Context> {
    load_flawed(flaw)?.open("toy")
}

#[test]
fn the_example_passes_the_kit_and_the_attention_test_and_shows_its_routes() {
    let drivers = load(&build(&TempDir::new().unwrap(), &EXAMPLE)).unwrap();
    // A device of one type gets as many cases again in it, and the host is slow to run them.
    let report =
        Kit::from_env().unwrap().with_cases(4).without_clauses().check(&drivers, "toy").unwrap();
    assert!(report.conforms(), "{report}");
    let counts = |name| {
        report
            .checks
            .iter()
            .find(|check| check.name == name)
            .map(|check| (check.passed > 0, check.unsupported > 0))
    };
    assert_eq!(
        [counts("binary"), counts("gather")],
        [Some((true, true)), Some((false, true))],
        "{report}"
    );

    let mut settings = AttentionSettings::default();
    settings.embed_dim = 64;
    settings.heads = 4;
    settings.batch = 2;
    let outcome = AttentionTest::new(settings)
        .unwrap()
        .run(&drivers.open("toy:0").unwrap(), Format::Nz, 0)
        .unwrap();
    let routes = outcome.routes;
    assert!(
        outcome.passed() && routes.native > 0 && routes.decomposed > 0 && routes.host > 0,
        "{outcome:?}"
    );
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn the_example_passes_the_clauses_too() {
    let drivers = load(&build(&TempDir::new().unwrap(), &EXAMPLE)).unwrap();
    let report = Kit::default().with_cases(1).check(&drivers, "toy").unwrap();
    assert!(report.conforms(), "{report}");
}

#[test]
fn the_example_is_never_shown_a_quantised_weight() {
    let toy = open_flawed("table->prepare = rejecting_quantized_prepare").unwrap();
    let x = toy.tensor(&[1, 32], &[-8.0f32; 32]).unwrap();
    let blocks = toy.quantize(&x, Quantization::Q4_0).unwrap();
    let strict = toy.with_fallback(Fallback::Deny);
    let packed = strict.pack(&blocks).unwrap();
    assert_eq!(strict.add(&x, &packed).unwrap().to_f32_vec().unwrap(), [-16.0; 32]);
    for weight in [&packed, &blocks] {
        assert_eq!(toy.linear(&x, weight).run().unwrap().to_f32_vec().unwrap(), [2048.0]);
    }
}

#[test]
fn a_file_that_is_no_plugin_is_named_with_the_cause() {
    let folder = TempDir::new().unwrap();
    assert_says(load(Path::new("absent.so")), &["plugin absent.so", "No such file"]);
    assert_says(load(folder.path()), &["not a file"]);
    assert_says(
        load(&build(&folder, &EXAMPLE[1..])),
        &["plugin.so", "does not export `tensorhal_plugin`"],
    );

    let other = TempDir::new().unwrap();
    assert_says(load(&build(&other, &EXAMPLE[..1])), &["cannot be loaded", "toy_"]);

    let whole = fs::read(build(&other, &EXAMPLE)).unwrap();
    let damaged = [
        (&whole[..0], "cut short"),
        (&whole[..40], "cut short"),
        (&whole[..5000], "cut short"),
        (&[b'#'; 100], "cannot be loaded"),
    ];
    for (number, (bytes, cause)) in damaged.into_iter().enumerate() {
        let path = folder.path().join(format!("damaged{number}.so"));
        fs::write(&path, bytes).unwrap();
        assert_says(load(&path), &["damaged", cause]);
    }
}

#[test]
fn a_table_that_cannot_be_used_is_refused_on_loading() {
    assert_says(
        load_flawed("table->abi_version = 2"),
        &["incompatible ABI: expected version 1, got 2"],
    );
    assert_says(
        load_flawed("table->size = offsetof(ThPlugin, launch)"),
        &["incompatible ABI", "bytes"],
    );
    assert_says(load_flawed("table->download = NULL"), &["lacks the required slot `download`"]);
    assert_says(load_flawed("table->name = NULL"), &["lacks the required slot `name`"]);
    assert_says(
        load_flawed("table->name = \"cpu\""),
        &["plugin.so", "no other driver has", "\"cpu\""],
    );
    assert_says(
        load_flawed("toy_refuse(error, 0, \"no driver\"); table = NULL"),
        &["failed to start: no driver"],
    );
}

#[test]
fn a_failing_call_is_an_error_with_whatever_the_plugin_said() {
    let context = open_flawed("table->launch = failing_launch").unwrap();
    let error = context.ones(&[1], DType::F32).unwrap_err();
    assert_eq!(
        error.to_string(),
        "ones on toy:0: the core stopped (vendor code 507015: core exception)"
    );
    assert_eq!((error.kind(), context.routes().host), (ErrorKind::DeviceFault, 0));

    let synchronize = |flaw| open_flawed(flaw).unwrap().synchronize();
    assert_says(
        synchronize("table->synchronize = silent_synchronize"),
        &["`synchronize` failed with status 77"],
    );
    assert_says(synchronize("table->synchronize = endless_message"), &["synchronize on toy:0"]);
    assert_says(open_flawed("table->info = empty_info"), &["revision", "TH_REVISION_FIRST"]);
    let misaligned = open_flawed("table->alloc = odd_alloc; table->free = ignoring_free").unwrap();
    assert_says(misaligned.ones(&[1], DType::F32), &["a multiple of 64", "0x1010"]);
}

#[test]
fn a_plugin_without_its_hardware_is_absent_with_its_reason() {
    let drivers = load_flawed("table->count = no_card").unwrap();
    let (name, opened) = drivers.open_all().pop().unwrap();
    assert_eq!(
        (name.as_str(), opened.as_ref().unwrap_err().kind()),
        ("toy", ErrorKind::DeviceAbsent)
    );
    assert_says(opened, &["no card is plugged in"]);
}

#[test]
fn an_older_plugin_loads_and_is_offered_nothing_newer_than_its_revision() {
    // Whatever lies beyond the table's stated size would end the process if it were called.
    let shorter = "table->size = offsetof(ThPlugin, kernel_name); \
        table->kernel_name = fatal_name; table->packing = fatal_packing";
    let context = open_flawed(&format!("{shorter}; table->prepare = rejecting_reduced_prepare"))
        .unwrap()
        .with_precision(Precision::Reduced);
    let x = context.ones(&[64, 2], DType::F32).unwrap();
    assert_eq!(
        context.add(&x, &context.pack(&x).unwrap()).unwrap().to_vec::<f32>().unwrap(),
        [2.0; 128]
    );
    assert_eq!(context.routes().to_string(), "2 native");
}

#[test]
fn a_newer_plugin_loads_and_is_offered_what_it_knows() {
    let context = open_flawed(
        "table->size = sizeof longer; table->info = newer_info; \
        table->prepare = rejecting_reduced_prepare",
    )
    .unwrap();
    assert_eq!((context.info().fusions, &context.info().dtypes[..]), (Fusions::all(), DType::ALL));
    assert_says(
        context.with_precision(Precision::Reduced).ones(&[1], DType::F32),
        &["saw reduced precision"],
    );
}

fn fill_of_two() -> OpDesc {
    OpDesc::new(Op::fill(0.0), vec![], vec![TensorDesc::contiguous(DType::F32, &[2]).unwrap()])
}

#[test]
fn a_direct_call_reaches_the_plugin_only_if_it_is_valid_and_old_enough() {
    let drivers = load_flawed("table->prepare = rejecting_reduced_prepare").unwrap();
    let opened = drivers.open_wrapped("toy", |device| {
        let no_output = OpDesc::new(Op::fill(0.0), vec![], vec![]);
        assert_says(device.prepare(&no_output), &["fill: y: expected a tensor"]);
        let too_new = device.prepare(&fill_of_two().with_precision(Precision::Reduced));
        assert!(matches!(too_new, Ok(Offer::Declined(why)) if why.contains("revision 1")));
        device
    });
    opened.unwrap();
}

#[test]
fn scratch_fills_a_region_only_as_far_as_its_size() {
    let context = open_flawed("table->launch = resizing_launch").unwrap();
    assert_eq!(context.ones(&[2], DType::F32).unwrap().to_vec::<f32>().unwrap(), [1.0; 2]);
}

#[test]
fn host_copies_cross_the_table() {
    let flaws = "table->prepare = accepting_prepare; table->launch = host_copy_launch";
    let context = open_flawed(flaws).unwrap();
    let inputs = [context.tensor(&[1], &[42]), context.tensor(&[1], &[42.0f32])];
    let reported = inputs.map(|x| context.duplicate(&x.unwrap()).unwrap_err().vendor_code());
    assert_eq!(reported, [Some(42), Some(-1)]);
}

#[test]
fn only_a_launch_that_is_marked_as_a_refusal_falls_back() {
    let refusing = open_flawed("table->launch = refusing_launch").unwrap();
    assert_eq!(refusing.ones(&[2], DType::F32).unwrap().to_vec::<f32>().unwrap(), [1.0; 2]);
    assert_eq!(refusing.declines()[0].reason, "not these shapes");

    let declining = open_flawed("table->launch = declining_launch").unwrap();
    assert_eq!(declining.ones(&[2], DType::F32).unwrap_err().kind(), ErrorKind::DeviceFault);
}

#[test]
fn dropping_a_kernel_on_another_thread_never_overlaps_another_call() {
    let flaws = "table->upload = lingering_upload; table->launch = lingering_launch; \
        table->release_kernel = lingering_release; table->synchronize = reporting_synchronize";
    let mut kernels = Vec::new();
    let context = load_flawed(flaws).unwrap().open_wrapped("toy", |device| {
        kernels.extend((0..500).map(|_| device.prepare(&fill_of_two()).unwrap()));
        device
    });
    let context = context.unwrap();
    let dropping = std::thread::spawn(move || drop(kernels));
    while !dropping.is_finished() {
        let x = context.tensor(&[1], &[1.0f32]).unwrap();
        context.add(&x, &x).unwrap();
    }
    context.synchronize().unwrap();
}
