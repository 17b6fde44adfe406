//! What users wrote against a release must work in every later one.
//!
//! Each folder holds sources as they were at that release, with its own copy of the header. They
//! are never edited: if one of them fails, the library has broken its promise.

#[path = "0.1/program.rs"]
mod program_of_0_1;
#[path = "0.2/program.rs"]
mod program_of_0_2;
mod revisions;

/// Builds the plugin of `release`, and loads it beside the built-in drivers.
#[cfg(feature = "plugins")]
fn drivers_with_plugin_of(release: &str) -> tensorhal::Drivers {
    let folder = tempfile::TempDir::new().unwrap();
    let library = folder.path().join("plugin.so");
    let source = format!("{}/tests/compatibility/{release}/plugin.c", env!("CARGO_MANIFEST_DIR"));
    let mut cc = std::process::Command::new("cc");
    cc.args(["-std=c11", "-shared", "-fPIC", &source, "-lm", "-o"]).arg(&library);
    assert!(cc.status().unwrap().success());
    let mut drivers = tensorhal::Drivers::new();
    // SAFETY: The plugin is this project's own.
    unsafe { drivers.load_plugin(&library) }.unwrap();
    drivers
}

#[test]
#[cfg(feature = "plugins")]
fn a_plugin_of_0_1_loads_describes_itself_and_conforms() {
    use tensorhal::Quantization::Q4_0;
    use tensorhal::{DType, ErrorKind, Fusion};

    let drivers = drivers_with_plugin_of("0.1");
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

    // What came later reaches it as primitives.
    let later = [
        "math",
        "convolution",
        "sort",
        "cumulative_sum",
        "scatter_add",
        "gather_elements",
        "attention",
        "rope_and_cache",
        "cross_entropy",
        "replay",
    ];
    let kit =
        tensorhal_conformance::Kit::default().with_checks(later).with_cases(2).without_clauses();
    let report = kit.check(&drivers, "relic").unwrap();
    assert!(report.conforms() && report.routes.decomposed > 0, "{report}");
    assert_eq!(relic.stream(), None);

    // Quantised weights reach it decoded, which is no fallback and no fault.
    let strict = relic.with_fallback(tensorhal::Fallback::Deny);
    let blocks = strict.quantize(&strict.tensor(&[1, 32], &[-8.0f32; 32]).unwrap(), Q4_0).unwrap();
    let weight = strict.pack(&blocks).unwrap();
    assert_eq!((weight.quantization(), weight.to_f32_vec().unwrap()), (None, vec![-8.0; 32]));
    let kit = kit.with_checks(["quantized"]).with_fallback(tensorhal::Fallback::Deny);
    let report = kit.check(&drivers, "relic").unwrap();
    assert!(report.conforms() && report.passed + report.unsupported == 0, "{report}");
    assert_eq!(report.checks[0].without_kernels.len(), tensorhal::Quantization::ALL.len());
}

#[test]
#[cfg(feature = "plugins")]
fn a_plugin_of_0_2_reads_host_copies_refuses_and_records() -> tensorhal::Result<()> {
    use tensorhal::{Order, Tensor};

    /// What the plugin's stream points to.
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Counts {
        host_copies: u64,
        refusals: u64,
        replays: u64,
        live_recordings: u64,
    }

    let sorter = drivers_with_plugin_of("0.2").open("sorter")?;
    let stream = sorter.stream().unwrap();
    // SAFETY: The counts live as long as the device, which only this thread uses.
    let counts = || unsafe { *(stream as *const Counts) };
    let integers = |tensor: &Tensor| tensor.to_vec::<i32>().unwrap();

    assert!(sorter.info().is_software);
    assert_eq!(sorter.info().max_block_bytes, Some(1_000_000));
    // This fits only if its size is not rounded up.
    sorter.tensor(&[250_000], &vec![0; 250_000])?;

    let x = sorter.tensor(&[3], &[5, 9, 7])?;
    assert_eq!(integers(&sorter.sort(&x, 0, Order::Ascending)?.0), [5, 7, 9]);
    let (values, indices) = sorter.top_k(&x, 0, 2)?;
    assert_eq!(integers(&values), [9, 7]);
    assert_eq!(indices.to_vec::<i64>()?, [1, 2]);
    assert_eq!(sorter.routes().to_string(), "2 native");
    assert_eq!(counts().host_copies, 2);

    let (mut graph, (largest, _)) = sorter.capture(|sorter| sorter.top_k(&x, 0, 2))?;
    assert!(graph.is_native());
    sorter.write(&x, &[3, 1, 2])?;
    graph.replay()?;
    assert_eq!(integers(&largest), [3, 2]);
    assert_eq!(counts().replays, 1);
    assert_eq!(counts().live_recordings, 1);
    drop(graph);
    assert_eq!(counts().live_recordings, 0);

    let long = sorter.tensor(&[5], &[4, 2, 5, 1, 3])?;
    for _ in 0..2 {
        assert_eq!(integers(&sorter.sort(&long, 0, Order::Ascending)?.0), [1, 2, 3, 4, 5]);
    }
    assert_eq!(counts().refusals, 1);
    Ok(())
}
