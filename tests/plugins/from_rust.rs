//! The CPU device exported by `export_driver!` and loaded back, and panics on the way.

use exported_cpu::library_path;
use tensorhal::{DType, ErrorKind, Format};
use tensorhal_conformance::Kit;

use crate::{assert_says, load};

#[test]
fn the_exported_cpu_passes_the_kit_with_identical_bits_and_routes() {
    let drivers = load(&library_path()).unwrap();
    let kit = Kit::from_env().unwrap().identical_to_cpu();
    let check = |device| kit.check(&drivers, device).unwrap();
    let (exported, built_in) = std::thread::scope(|scope| {
        let built_in = scope.spawn(|| check("cpu"));
        (check("exported:0"), built_in.join().unwrap())
    });
    assert!(exported.conforms() && exported.passed > 2000, "{exported}");
    assert_eq!((exported.passed, exported.routes), (built_in.passed, built_in.routes));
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
fn loading_a_plugin_twice_is_a_clash_of_names() {
    let mut drivers = load(&library_path()).unwrap();
    // SAFETY: The plugin is this project's own.
    assert_says(
        unsafe { drivers.load_plugin(library_path()) },
        &["exported_cpu", "no other driver has", "\"exported\""],
    );
}
