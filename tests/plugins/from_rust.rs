//! The CPU device exported by `export_driver!` and loaded back, and panics on the way.

use std::process::Command;

use exported_cpu::{PAGED_STREAM, library_path};
use tensorhal::custom::CustomOp;
use tensorhal::hal::Offer;
use tensorhal::{DType, ErrorKind, Format};
use tensorhal_conformance::Kit;

use crate::{assert_says, load};

#[test]
fn the_exported_cpu_passes_the_kit_with_identical_bits_and_routes() {
    let drivers = load(&library_path()).unwrap();
    // Only the table is new here: tests/equivalence.rs gives the same kernels every case.
    let kit = Kit::from_env().unwrap().with_cases(8).without_clauses().identical_to_cpu();
    let check = |device| kit.check(&drivers, device).unwrap();
    let (exported, built_in) = std::thread::scope(|scope| {
        let built_in = scope.spawn(|| check("cpu"));
        (check("exported:0"), built_in.join().unwrap())
    });
    assert!(exported.conforms() && exported.passed > 500, "{exported}");
    assert_eq!((exported.passed, exported.routes), (built_in.passed, built_in.routes));
    let quantized = exported.checks.iter().find(|check| check.name == "quantized").unwrap();
    assert!(quantized.passed > 0 && quantized.without_kernels.is_empty(), "{exported}");
}

#[test]
fn the_description_and_the_packing_cross_the_table() {
    let drivers = load(&library_path()).unwrap();
    let [exported, cpu] = ["exported", "cpu"].map(|device| drivers.open(device).unwrap());
    assert_eq!(format!("{:?}", exported.info()), format!("{:?}", cpu.info()));
    assert_eq!(
        exported.pack(&exported.ones(&[64, 2], DType::F16).unwrap()).unwrap().format(),
        Format::Packed
    );
    assert_eq!(exported.zeros(&[1 << 50], DType::F32).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn a_panic_in_any_method_stops_at_the_boundary() {
    let drivers = load(&library_path()).unwrap();
    assert_says(drivers.open("exported:1"), &["exported:1: the plugin panicked: in open"]);

    let context = drivers.open("exported:2").unwrap();
    let x = context.tensor(&[64, 1], &[1.0f32; 64]).unwrap();
    assert_says(context.add(&x, &x), &["add on exported:2: the plugin panicked: in prepare"]);
    assert_says(context.neg(&x), &["neg on exported:2: the plugin panicked: in launch"]);
    assert_says(x.to_vec::<f32>(), &["the plugin panicked: in download"]);
    assert_eq!(context.pack(&x).unwrap().format(), Format::Nd);
    // Freeing its memory and its kernel panics too.
    drop((x, context));
    assert_eq!(
        drivers.open("exported:0").unwrap().ones(&[], DType::I32).unwrap().to_vec::<i32>().unwrap(),
        [1]
    );
}

#[test]
fn an_exported_kernel_is_given_host_copies() {
    let context = load(&library_path()).unwrap().open("exported:2").unwrap();
    let integers = context.tensor(&[2], &[7, 8]).unwrap();
    assert_says(context.duplicate(&integers.slice(0, 1..).unwrap()), &["copy Some([8, 0, 0, 0])"]);
    assert_says(context.duplicate(&context.tensor(&[1], &[1.0f32]).unwrap()), &["copy None"]);
}

#[test]
fn loading_a_plugin_twice_is_a_clash_of_names() {
    let mut drivers = load(&library_path()).unwrap();
    // SAFETY: The plugin is this project's own.
    assert_says(
        unsafe { drivers.load_plugin(library_path()) },
        &["exported_cpu", "no other driver has", "\"exported\""],
    );
}

#[test]
fn a_host_s_records_may_be_shorter_or_longer_than_ours() {
    let folder = tempfile::TempDir::new().unwrap();
    let host = folder.path().join("host");
    for growth in ["-DGROWTH=-1", "-DGROWTH=24"] {
        let mut cc = Command::new("cc");
        cc.args(["-std=c11", "-Ihal/include", growth, "tests/plugins/other_host.c", "-ldl", "-o"]);
        assert!(cc.arg(&host).current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
        let ran = Command::new(&host).arg(library_path()).output().unwrap();
        assert!(ran.status.success(), "{growth}: {}", String::from_utf8_lossy(&ran.stderr));
    }
}

#[test]
fn a_device_that_rounds_blocks_up_is_given_back_the_rounded_sizes() {
    let context = load(&library_path()).unwrap().open("exported:3").unwrap();
    let x = context.tensor(&[2], &[1.0f32, 2.0]).unwrap();
    assert_eq!(x.to_vec::<f32>().unwrap(), [1.0, 2.0]);
    drop(x);
    context.release_memory().unwrap();
    context.synchronize().unwrap();
}

#[test]
fn a_plugin_s_stream_reaches_a_custom_kernel() {
    let context = load(&library_path()).unwrap().open("exported:3").unwrap();
    let op = CustomOp::new("mine", |[]| Ok([(DType::F32, vec![1])]));
    // SAFETY: It offers no kernel.
    let op = unsafe {
        op.with_kernels(|it| {
            Ok(Offer::Declined(format!("{} {:?} {}", it.device, it.platform, it.stream)))
        })
    };
    assert_says(context.apply(&op, []), &[&format!("exported:3 Other {PAGED_STREAM}")]);
}
