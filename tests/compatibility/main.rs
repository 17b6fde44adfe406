//! What users wrote against a release must work in every later one.
//!
//! Each folder holds sources as they were at that release, with its own copy of the header. They
//! are never edited: if one of them fails, the library has broken its promise.

#[path = "0.1/program.rs"]
mod program_of_0_1;

#[test]
#[cfg(feature = "plugins")]
fn a_plugin_of_0_1_loads_describes_itself_and_conforms() {
    use tensorhal::{DType, Drivers, ErrorKind, Fusion};

    let folder = tempfile::TempDir::new().unwrap();
    let library = folder.path().join("relic.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility/0.1/plugin.c");
    let mut cc = std::process::Command::new("cc");
    cc.args(["-std=c11", "-shared", "-fPIC", source, "-lm", "-o"]).arg(&library);
    assert!(cc.status().unwrap().success());
    let mut drivers = Drivers::new();
    // SAFETY: The plugin is this project's own.
    unsafe { drivers.load_plugin(&library) }.unwrap();

    let relic = drivers.open("relic").unwrap();
    let info = relic.info();
    assert_eq!((&*info.name, info.memory_bytes), ("a device of release 0.1", Some(1 << 30)));
    assert_eq!(info.dtypes, [DType::F32]);
    assert_eq!(info.fusions.iter().collect::<Vec<_>>(), [Fusion::Norm, Fusion::ResidualNorm]);

    let x = relic.tensor(&[2], &[1.0f32, -1.0]).unwrap();
    let (y, sum) = relic.rms_norm(&x, &x, 12.0).residual(&x).run_with_sum().unwrap();
    assert_eq!([y, sum].map(|tensor| tensor.to_f32_vec().unwrap()), [[0.5, 0.5], [2.0, -2.0]]);
    assert_eq!(relic.routes().to_string(), "1 native");

    let fault = drivers.open("relic:1").unwrap_err();
    assert_eq!(fault.kind(), ErrorKind::DeviceFault);
    assert_eq!((fault.vendor_code(), fault.vendor_message()), (Some(-7), Some("too hot")));

    let kit = tensorhal_conformance::Kit::from_env().unwrap();
    let report = kit.with_checks(["rms_norm", "claimed_fusions"]).check(&drivers, "relic").unwrap();
    assert!(report.conforms() && report.passed > 0, "{report}");
}
