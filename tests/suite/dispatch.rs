//! The four routes, on devices that lack things.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::hal::{Op, OpDesc};
use tensorhal::{
    Activation, Context, DType, ErrorKind, Fallback, Format, Fusion, Fusions, Precision, Route,
    Tensor,
};
use tensorhal_conformance::{AttentionSettings, AttentionTest};

use crate::support::spy::Spy;
use crate::support::*;

fn is_primitive(desc: &OpDesc) -> bool {
    desc.op().signature().is_primitive
}

/// Only a copy takes strides or NZ, and it cannot cast at the same time.
fn is_plain(desc: &OpDesc) -> bool {
    let plain = desc
        .operands()
        .all(|operand| operand.is_contiguous() || operand.format() == Format::Packed);
    plain
        || (*desc.op() == Op::Copy
            && desc.operands().all(|operand| operand.dtype() == desc.outputs()[0].dtype()))
}

fn packs_only(desc: &OpDesc) -> bool {
    *desc.op() == Op::Copy && desc.operands().any(|operand| operand.format() == Format::Packed)
}

#[test]
fn the_attention_test_passes_whatever_a_device_lacks() {
    let mut settings = AttentionSettings::default();
    settings.embed_dim = 64;
    settings.heads = 2;
    settings.batch = 2;
    settings.query_length = 5;
    settings.key_length = 19;
    let test = AttentionTest::new(settings).unwrap();
    for format in [Format::Nd, Format::Nz] {
        let routes = |accepts| {
            let outcome = test.run(&Spy::accepting(accepts).open().0, format, 0).unwrap();
            assert!(outcome.passed(), "{outcome:?}");
            [outcome.routes.converted, outcome.routes.decomposed, outcome.routes.host]
                .map(|count| count > 0)
        };
        assert_eq!(routes(|_| true), [false, false, false]);
        assert_eq!(routes(is_plain), [true, false, false]);
        assert_eq!(routes(is_primitive), [false, true, false]);
        assert_eq!(routes(|desc| is_primitive(desc) && is_plain(desc)), [true, true, false]);
        assert_eq!(routes(packs_only), [false, true, true]);
    }
}

type Forward = fn(&Context, &Tensor) -> tensorhal::Result<Tensor>;

/// The fusions of a backward pass, each with a call whose gradient it gives.
const GRADIENTS: [(Fusion, Forward); 3] = [
    (Fusion::ActivationGradient, |on, x| on.activation(x, Activation::Gelu)),
    (Fusion::NormGradient, |on, x| on.rms_norm(x, &on.ones(&[4], DType::F32)?, 1e-5).run()),
    (Fusion::AttentionGradient, |on, x| on.attention(x, x, x).run()),
];

#[test]
fn each_fusion_of_a_gradient_switches_its_own_operation() {
    let cpu = cpu();
    let [x, dy] = [1, 2].map(|salt| random_on(&cpu, DType::F32, &[1, 1, 4, 4], salt));
    for (fusion, forward) in GRADIENTS {
        let [(fused, on), (unfused, off)] =
            [Fusions::all(), Fusions::all().without(fusion)].map(|fusions| {
                let (taped, tape) = cpu.with_fusions(fusions).with_tape();
                tape.watch(&x).unwrap();
                let gradients = tape.backward_from(&[(&forward(&taped, &x).unwrap(), &dy)]);
                (gradients.unwrap().of(&x).unwrap(), taped.routes())
            });
        assert_eq!((on.decomposed, off.decomposed), (0, 1), "{fusion}");
        assert_close(&unfused, &fused);
    }
}

#[test]
fn each_fusion_switches_its_own_operation() {
    let cpu = cpu();
    let x = random_on(&cpu, DType::F32, &[1, 1, 4, 4], 1);
    let vector = cpu.ones(&[4], DType::F32).unwrap();
    let table = x.reshape(&[8, 2]).unwrap();
    let positions = cpu.tensor(&[1, 4], &[0, 1, 2, 3]).unwrap();
    let custom = crate::custom::with_closure(crate::custom::decomposed_double());
    for &fusion in Fusion::ALL.iter().filter(|it| GRADIENTS.iter().all(|(known, _)| known != *it)) {
        let run = |fusions| {
            let context = cpu.with_fusions(fusions);
            let y = match fusion {
                Fusion::Attention => context.attention(&x, &x, &x).run(),
                Fusion::LinearEpilogue => {
                    context.linear(&x, &x.reshape(&[4, 4]).unwrap()).bias(&vector).run()
                }
                Fusion::Norm => context.rms_norm(&x, &vector, 1e-5).run(),
                Fusion::ResidualNorm => context.layer_norm(&x, &vector, 1e-5).residual(&x).run(),
                Fusion::ResidualAdd => context.residual_add(&x, &x).run(),
                Fusion::Activation => context.activation(&x, Activation::Gelu),
                Fusion::GatedActivation => context.gated_activation(&x, &x, Activation::Silu),
                Fusion::Softmax => context.softmax(&x, -1),
                Fusion::Rope => context.rope(&x, &table, &table, &positions).run(),
                Fusion::Dropout => context.dropout(&x, 0.5, tensorhal::Seed::new(1)),
                Fusion::Math => context.sigmoid(&x),
                Fusion::Convolution => context.conv2d(&x, &x).run(),
                Fusion::Sort => context.top_k(&x, -1, 2).map(|(values, _)| values),
                Fusion::CumulativeSum => context.cumulative_sum(&x, -1),
                Fusion::ScatterAdd => {
                    let sums = cpu.duplicate(&x).unwrap();
                    let rows = cpu.arange(0..4).unwrap();
                    context.scatter_add(&sums, 2, &rows, &x).map(|()| sums)
                }
                Fusion::GatherElements => {
                    context.gather_elements(&table, 0, &positions.slice(1, 2..).unwrap())
                }
                Fusion::Custom => context.apply(&custom, [&x]).map(|[y]| y),
                Fusion::PagedAttention => {
                    let page = positions.slice(1, ..1).unwrap();
                    let length = cpu.arange(4..5).unwrap();
                    context.paged_attention([&x; 3], &page, &length).run()
                }
                Fusion::RopeAndCache => {
                    let heads = x.reshape(&[4, 1, 4]).unwrap();
                    let angles = table.slice(0, ..4).unwrap();
                    let cache = cpu.zeros(&[2, 4, 1, 4], DType::F32).unwrap();
                    let slots = positions.squeeze(0).unwrap();
                    context.rope_and_cache([&heads; 3], &angles, &angles, &cache, &slots).run()
                }
                Fusion::CrossEntropy => context
                    .cross_entropy(&x.reshape(&[4, 4]).unwrap(), &positions.squeeze(0).unwrap()),
                other => panic!("{other} has no test"),
            };
            (y.unwrap(), context.routes())
        };
        let (fused, on) = run(Fusions::none().with(fusion));
        let (unfused, off) = run(Fusions::all().without(fusion));
        assert_eq!((on.to_string().as_str(), off.decomposed), ("1 native", 1), "{fusion}");
        assert_close(&unfused, &fused);
    }
}

#[test]
fn converting_an_activation_leaves_the_weight_packed() {
    let (spy, record) = Spy::accepting(is_plain).open();
    let weight = spy.pack(&counting(&spy, &[64, 8])).unwrap();
    let x = spy.to_format(&counting(&spy, &[3, 8]), Format::Nz).unwrap();
    spy.linear(&x, &weight).run().unwrap();
    let launched = record.launched.lock().unwrap();
    let formats: Vec<_> =
        launched.last().unwrap().operands().map(|operand| operand.format()).collect();
    assert_eq!(formats, [Format::Nd, Format::Packed, Format::Nd]);
    let decline = &spy.declines()[0];
    assert_eq!(
        (decline.operation, &*decline.reason, decline.route),
        ("linear", "the spy declines it", Route::Converted)
    );
}

#[test]
fn a_partial_write_keeps_the_rest_on_the_converted_and_host_routes() {
    for accepts in [is_plain, packs_only] {
        let (spy, _) = Spy::accepting(accepts).open();
        let x = counting(&spy, &[3, 4]);
        let corner = x.slice(1, 1..3).unwrap();
        let indices = spy.tensor(&[1], &[2]).unwrap();
        spy.scatter(&corner, 0, &indices, &spy.zeros(&[1, 2], DType::F32).unwrap()).unwrap();
        spy.fill(&x.slice(1, ..1).unwrap(), -1.0).unwrap();
        assert_eq!(floats(&x), [-1.0, 1.0, 2.0, 3.0, -1.0, 5.0, 6.0, 7.0, -1.0, 0.0, 0.0, 11.0]);
    }
}

#[test]
fn the_host_route_is_counted_and_can_be_denied() {
    let (spy, _) = Spy::accepting(packs_only).open();
    let x = counting(&spy, &[2]);
    let error = spy.with_fallback(Fallback::Deny).neg(&x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error
            .to_string()
            .starts_with("neg on spy:0: the device declined unary (the spy declines it)"),
        "{error}"
    );
    assert_eq!(floats(&spy.neg(&spy.neg(&x).unwrap()).unwrap()), [0.0, 1.0]);
    assert_eq!((spy.routes().to_string().as_str(), spy.declines()[0].count), ("2 host", 2));
}

#[test]
fn a_failed_launch_never_falls_back() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = counting(&spy, &[2]);
    record.fail_launches.store(true, Relaxed);
    let error = spy.softmax(&x, 0).unwrap_err();
    assert_eq!(
        (error.operation(), error.device(), error.vendor_code()),
        (Some("softmax"), Some("spy:0"), Some(507_015))
    );
    assert_eq!(spy.routes().to_string(), "none");
    record.fail_launches.store(false, Relaxed);
    assert_eq!(floats(&spy.add(&x, &x).unwrap()), [0.0, 2.0]);
}

#[test]
fn a_device_is_offered_nothing_newer_than_its_revision() {
    let mut old = Spy::accepting(|_| true);
    // No constant is older than the first revision, but a cleared C record is.
    old.info = tensorhal::hal::abi::ThDeviceInfo::cleared().to_info("old".to_owned());
    old.info.fusions = Fusions::all();
    let (spy, record) = old.open();
    assert_eq!(spy.info().fusions, Fusions::none());
    assert_eq!(spy.pack(&spy.ones(&[64, 2], DType::F32).unwrap()).unwrap().format(), Format::Nd);
    assert_eq!(floats(&spy.softmax(&spy.ones(&[2], DType::F32).unwrap(), 0).unwrap()), [0.5, 0.5]);
    assert_eq!(record.prepared.load(Relaxed), 0);
}

#[test]
fn reduced_precision_reaches_the_device_only_on_request() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = counting(&spy, &[2, 2]);
    for context in [spy.clone(), spy.with_precision(Precision::Reduced)] {
        context.matmul(&x, &x).unwrap();
    }
    let precisions: Vec<_> =
        record.launched.lock().unwrap().iter().map(OpDesc::precision).collect();
    assert_eq!(precisions, [Precision::Full, Precision::Reduced]);
}

#[test]
fn the_kernel_cache_is_bounded_and_keeps_what_is_in_use() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = counting(&spy, &[10_000]);
    for length in 1..10_000 {
        spy.neg(&x.slice(0, ..length).unwrap()).unwrap();
        spy.abs(&x).unwrap();
    }
    assert_eq!(
        record.prepared.load(Relaxed),
        10_000,
        "the kernel in constant use is prepared once"
    );
    assert!(record.live_kernels.load(Relaxed) < 5000);
}

#[test]
fn no_kernel_is_dropped_until_a_wait_has_succeeded() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = counting(&spy, &[5000]);
    let negate = |length: usize| spy.neg(&x.slice(0, ..length).unwrap());
    // One generation of kernels becomes the older, and a second fills up.
    (1..3000).for_each(|length| _ = negate(length).unwrap());
    record.fail_waits.store(true, Relaxed);
    assert!((3000..5000).any(|length| negate(length).is_err()));
    assert!(negate(5).is_err());
    drop((x, spy));
    assert_eq!(record.live_kernels.load(Relaxed), record.prepared.load(Relaxed));
}
