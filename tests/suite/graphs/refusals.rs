//! What cannot be captured is an error that names it, and leaves the thread ready for more.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tensorhal::custom::CustomOp;
use tensorhal::foreign::Dlpack;
use tensorhal::layers::KvCache;
use tensorhal::{Context, DType, ErrorKind, Generator, Quantization, Result};

use crate::support::*;

#[track_caller]
fn assert_uncapturable<T>(on: &Context, name: &str, work: impl FnOnce(&Context) -> Result<T>) {
    let error = on.capture(|on| work(on).map(drop)).unwrap_err();
    let is_told = error.to_string().contains("cannot be captured");
    assert!(is_told && error.kind() == ErrorKind::Unsupported, "{error}");
    assert_eq!(error.operation(), Some(name), "{error}");
}

#[test]
fn values_cannot_come_from_the_host_or_go_to_it() {
    let on = cpu();
    let other = cpu();
    let x = counting(&on, &[1, 32]);
    let i = on.tensor(&[1], &[1]).unwrap();
    let blocks = on.quantize(&x, Quantization::Q8_0).unwrap();
    let elsewhere = counting(&other, &[1]);
    assert_uncapturable(&on, "tensor", |on| on.tensor(&[1], &[1.0f32]));
    assert_uncapturable(&on, "tensor_from_bytes", |on| {
        on.tensor_from_bytes(&[], DType::I32, &[0; 4])
    });
    assert_uncapturable(&on, "write", |on| on.write(&i, &[2]));
    assert_uncapturable(&on, "transfer", |on| on.transfer(&elsewhere));
    assert_uncapturable(&on, "transfer", |_| other.transfer(&x));
    assert_uncapturable(&on, "quantize", |on| on.quantize(&x, Quantization::Q4_0));
    assert_uncapturable(&on, "quantized_from_bytes", |on| {
        on.quantized_from_bytes(&[1, 32], DType::F32, Quantization::Q4_0, &[0; 18])
    });
    assert_uncapturable(&on, "to_vec", |_| i.to_vec::<i32>());
    assert_uncapturable(&on, "to_f32_vec", |_| x.to_f32_vec());
    assert_uncapturable(&on, "to_bytes", |_| x.to_bytes());
    assert_uncapturable(&on, "to_quantized_bytes", |_| blocks.to_quantized_bytes());
    // SAFETY: There is no stream, and no record comes of it.
    assert_uncapturable(&on, "export_dlpack", |on| unsafe {
        on.export_dlpack(&x, Dlpack::Versioned, None)
    });
    assert_eq!(floats(&i), [1.0]);

    let mut cache = KvCache::new(&on, [1, 1, 2, 32], DType::F32).unwrap();
    let key = x.reshape(&[1, 1, 1, 32]).unwrap();
    assert_uncapturable(&on, "KvCache::append", |on| cache.append(on, &key, &key));
    assert!(cache.is_empty());
}

#[test]
fn work_that_a_replay_would_miss_is_refused() {
    let on = cpu();
    let other = cpu();
    let x = counting(&on, &[2]);
    let elsewhere = counting(&other, &[2]);
    assert_uncapturable(&on, "neg", |_| other.neg(&elsewhere));
    assert_uncapturable(&on, "exp", |on| {
        thread::scope(|it| it.spawn(|| on.exp(&x)).join().unwrap())
    });
    assert_uncapturable(&on, "write", |on| {
        thread::scope(|it| it.spawn(|| on.write(&x, &[0.0f32; 2])).join().unwrap())
    });
    for device in [&on, &other] {
        let (mut graph, _) = device
            .capture(|on| on.uniform(&[1], DType::F32, 0.0..1.0, tensorhal::Seed::new(0)))
            .unwrap();
        assert_uncapturable(&on, "replay", |_| graph.replay());
        assert_uncapturable(&on, "reseed", |_| graph.reseed(&mut Generator::new(1)));
        let nested = on.capture(|_| device.capture(|_| Ok(())));
        assert_refused(nested, ErrorKind::Unsupported, "in a capture already");
    }
}

#[test]
fn an_error_or_a_panic_ends_the_capture_and_keeps_nothing() {
    let on = cpu();
    let x = counting(&on, &[2]);
    let at_rest = on.memory().used_bytes;
    let failed = on.capture(|on| on.softmax(&on.neg(&x)?, 3));
    assert_eq!(failed.unwrap_err().operation(), Some("softmax"));
    let panicking = || on.capture(|on| on.neg(&x).map(|_| panic!("on purpose")));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!((on.memory().used_bytes, floats(&x)), (at_rest, vec![0.0, 1.0]));
    on.capture(|on| on.neg(&x)).unwrap().0.replay().unwrap();
}

#[test]
fn a_capture_within_a_custom_closure_is_an_error_like_any_other_call() {
    let on = cpu();
    let inner = on.clone();
    let op = CustomOp::new("reenter", |[]| Ok([(DType::F32, vec![1])])).with_host_closure(
        move |[], [_], _| inner.capture(|on| on.ones(&[1], DType::F32)).map(drop),
    );
    assert_refused(on.apply(&op, []), ErrorKind::DeviceFault, "only the decomposition");
}
