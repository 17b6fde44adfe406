//! Operations that a program defines: their routes, their checks, and the kit's check of them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tensorhal::custom::CustomOp;
use tensorhal::hal::{Kernel, Launch, Offer, Platform};
use tensorhal::{CpuDriver, DType, Error, ErrorKind, Fallback, Format, Fusions, Result, Tensor};
use tensorhal_conformance::{check_custom, check_custom_gradients};

use crate::support::spy::Spy;
use crate::support::*;

fn like_its_input(name: &'static str) -> CustomOp<1, 1> {
    CustomOp::new(name, |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
}

pub(crate) fn decomposed_double() -> CustomOp<1, 1> {
    like_its_input("double").with_decomposition(|context, [x]| Ok([context.add(x, x)?]))
}

pub(crate) fn with_closure(op: CustomOp<1, 1>) -> CustomOp<1, 1> {
    op.with_host_closure(|[x], [y], threads| {
        let x = x.values::<f32>()?;
        threads.for_each_chunk(y.into_values()?, 7, |number, y| {
            y.iter_mut().zip(&x[number * 7..]).for_each(|(y, x)| *y = 2.0 * x);
        })
    })
}

/// What a kernel does with its input, its output and their length.
type Body = unsafe fn(*mut f32, *mut f32, usize);

struct HostKernel(Body);

// SAFETY: The tests' faulty bodies run only between the kit's guards.
unsafe impl Kernel for HostKernel {
    fn name(&self) -> &str {
        "test.double"
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let x = call.inputs()[0].unwrap();
        let y = call.outputs()[0];
        // SAFETY: Both are contiguous `f32`s on the host.
        unsafe { self.0(x.address() as *mut f32, y.address() as *mut f32, y.bytes() / 4) };
        Ok(())
    }
}

/// # Safety
///
/// Both have `count` elements.
unsafe fn double(x: *mut f32, y: *mut f32, count: usize) {
    // SAFETY: The caller vouches for both.
    (0..count).for_each(|at| unsafe { *y.add(at) = 2.0 * *x.add(at) });
}

fn with_kernel(op: CustomOp<1, 1>, body: Body, prepared: Arc<AtomicUsize>) -> CustomOp<1, 1> {
    // SAFETY: The kernel is offered only for what it can take.
    unsafe {
        op.with_kernels(move |request| {
            prepared.fetch_add(1, Relaxed);
            let x = request.desc.input(0).unwrap();
            if request.platform == Platform::Host && x.dtype() == DType::F32 && x.is_contiguous() {
                Ok(Offer::Kernel(Box::new(HostKernel(body))))
            } else {
                Ok(Offer::Declined("it takes contiguous f32 on the host".to_owned()))
            }
        })
    }
}

#[test]
fn each_way_of_running_gives_the_same_on_every_device_and_in_every_layout() {
    let ways = [
        decomposed_double(),
        with_closure(like_its_input("double")),
        with_kernel(with_closure(decomposed_double()), double, Arc::default()),
    ];
    for context in contexts() {
        let x = counting(&context, &[20, 3]);
        let layouts = [
            x.transpose(0, 1).unwrap(),
            context.to_format(&x, Format::Nz).unwrap(),
            x.slice(0, ..0).unwrap(),
            x,
        ];
        for (op, x) in ways.iter().flat_map(|op| layouts.iter().map(move |x| (op, x))) {
            let [y] = context.apply(op, [x]).unwrap();
            let doubled: Vec<_> = floats(x).iter().map(|x| 2.0 * x).collect();
            assert_eq!((y.shape(), floats(&y)), (x.shape(), doubled), "{context:?}");
        }
    }
}

#[test]
fn routes_are_tried_in_order_and_counted() {
    enum Layout {
        Contiguous,
        Transposed,
    }
    use Layout::{Contiguous, Transposed};

    let cpu = cpu();
    let (spy, _) = Spy::accepting(|_| true).open();
    let routes = |context: &tensorhal::Context, op: &CustomOp<1, 1>, layout: Layout| {
        let x = match layout {
            Contiguous => counting(context, &[2, 3]),
            Transposed => counting(context, &[2, 3]).transpose(0, 1).unwrap(),
        };
        let counted = context.with_new_counts();
        counted.apply(op, [&x]).map(|_| counted.routes().to_string())
    };
    let closure = with_closure(like_its_input("double"));
    let both = with_closure(decomposed_double());
    let kernel = with_kernel(like_its_input("double"), double, Arc::default());
    let expected = [
        (&cpu, &both, Contiguous, "1 native"),
        (&cpu, &closure, Transposed, "1 native, 1 converted"),
        (&cpu, &kernel, Transposed, "1 native, 1 converted"),
        (&cpu.with_fusions(Fusions::none()), &both, Contiguous, "2 native, 1 decomposed"),
        (&cpu.with_fusions(Fusions::none()), &closure, Contiguous, "1 native"),
        (&spy, &both, Contiguous, "2 native, 1 decomposed"),
        (&spy, &closure, Contiguous, "1 host"),
    ];
    for (context, op, layout, expected) in expected {
        assert_eq!(routes(context, op, layout).unwrap(), expected);
    }
    let strict = spy.with_fallback(Fallback::Deny);
    assert_refused(
        routes(&strict, &closure, Contiguous),
        ErrorKind::Unsupported,
        "double on spy:0",
    );
    assert_refused(
        routes(&spy, &kernel, Contiguous),
        ErrorKind::Unsupported,
        "on the host, and there is no",
    );
}

#[test]
fn a_closure_on_the_cpu_copies_nothing_and_uses_the_thread_pool() {
    let cpu = cpu_with(CpuDriver::new().with_threads(2));
    let seen = Arc::new(Mutex::new([0; 2]));
    let meeting = std::sync::Barrier::new(2);
    let addresses = seen.clone();
    let op = like_its_input("meet").with_host_closure(move |[x], [y], threads| {
        let y = y.into_values::<f32>()?;
        *addresses.lock().unwrap() = [x.values::<f32>()?.as_ptr().addr(), y.as_ptr().addr()];
        threads.for_each_chunk(y, 5000, |_, y| {
            // Neither chunk can end until both have begun.
            meeting.wait();
            threads.for_each_chunk(y, 1, |_, y| y[0] = 1.0).unwrap();
        })
    });
    let [y] = cpu.apply(&op, [&counting(&cpu, &[10_000])]).unwrap();
    let [_, written] = *seen.lock().unwrap();
    cpu.apply(&op, [&y]).unwrap();
    assert_eq!((seen.lock().unwrap()[0], floats(&y)), (written, vec![1.0; 10_000]));
}

#[test]
fn kernels_are_prepared_once_and_never_serve_another_definition() {
    let cpu = cpu();
    let prepared = Arc::new(AtomicUsize::new(0));
    let x = counting(&cpu, &[3]);
    let plain = like_its_input("same name");
    let doubles = with_kernel(plain.clone(), double, prepared.clone());
    // SAFETY: The output has `count` elements.
    let clears =
        with_kernel(plain, |_, y, count| unsafe { y.write_bytes(0, count) }, prepared.clone());
    for _ in 0..3 {
        assert_eq!(floats(&cpu.apply(&doubles, [&x]).unwrap()[0]), [0.0, 2.0, 4.0]);
        assert_eq!(floats(&cpu.apply(&clears, [&x]).unwrap()[0]), [0.0; 3]);
    }
    assert_eq!(prepared.load(Relaxed), 2);
}

#[test]
fn indices_are_checked_on_the_way_in_and_on_the_way_out() {
    let pick = CustomOp::new("pick", |[x, at]| {
        Ok([(x.dtype(), at.shape().to_vec()), (DType::Bool, vec![])])
    })
    .with_indices::<1, 0>(0)
    .with_host_closure(|[x, at], [y, is_done], _| {
        let x = x.values::<i64>()?;
        let at = at.values::<i64>()?;
        y.into_values()?.iter_mut().zip(at).for_each(|(y, &at)| *y = x[at as usize]);
        is_done.into_values()?[0] = true;
        Ok(())
    });
    for context in devices() {
        let [x, at] = [[1i64, 9], [1, 0]].map(|values| context.tensor(&[2], &values).unwrap());
        let [y, is_done] = context.apply(&pick, [&x, &at]).unwrap();
        assert_eq!(
            (y.to_vec::<i64>().unwrap(), is_done.to_vec::<bool>().unwrap()),
            (vec![9, 1], vec![true])
        );
        assert_refused(
            context.apply(&pick, [&x, &y]),
            ErrorKind::InvalidIndex,
            "indices: expected values from 0 to 1",
        );
        assert_refused(
            context.apply(&pick, [&x, &counting(context, &[1])]),
            ErrorKind::InvalidDType,
            "i32 or i64",
        );
        let scalar = context.tensor(&[], &[1i64]).unwrap();
        assert_refused(context.apply(&pick, [&scalar, &at]), ErrorKind::InvalidAxis, "has axes");
    }
}

#[test]
fn a_mistake_in_a_definition_is_an_error_and_the_device_goes_on_working() {
    use ErrorKind::*;
    let cpu = cpu_with(CpuDriver::new().with_threads(2));
    let x = counting(&cpu, &[9000]);
    let op = || like_its_input("mine");
    let [captured, on_workers] = [x.clone(), x.clone()];
    let mistakes = [
        (op(), Unsupported, "no decomposition or host closure"),
        (
            CustomOp::new("mine", |_| Err(Error::new(InvalidShape, "too long"))),
            InvalidShape,
            "too long",
        ),
        (CustomOp::new("mine", |_| Ok([(DType::F32, vec![1; 9])])), InvalidShape, "at most 8 axes"),
        (
            op().with_decomposition(|context, [x]| Ok([context.sum(x, 0)?])),
            InvalidShape,
            "output 0 of the decomposition",
        ),
        (
            op().with_host_closure(|[x], _, _| x.values::<i32>().map(drop)),
            InvalidDType,
            "expected dtype i32, got f32",
        ),
        (op().with_host_closure(|_, _, _| panic!("oh dear")), DeviceFault, "panicked: oh dear"),
        (
            op().with_host_closure(move |_, _, _| captured.to_bytes().map(drop)),
            DeviceFault,
            "only the decomposition",
        ),
        (
            op().with_host_closure(move |_, [y], threads| {
                threads
                    .for_each_chunk(y.into_values::<f32>()?, 1, |_, _| drop(on_workers.to_bytes()))
            }),
            DeviceFault,
            "only the decomposition",
        ),
    ];
    for (op, kind, words) in mistakes {
        let refused = cpu.apply(&op, [&x]);
        assert_eq!(refused.as_ref().unwrap_err().operation(), Some("mine"));
        assert_refused(refused, kind, words);
        assert_eq!(floats(&cpu.max(&x, 0).unwrap()), [8999.0]);
    }
    assert_refused(
        crate::support::cpu().apply(&decomposed_double(), [&x]),
        WrongDevice,
        "transfer",
    );
}

#[test]
fn the_kit_checks_a_gradient_rule_by_finite_differences_except_at_kinks() {
    // `|x| · x + |x|` has a kink at 0, where this rule's slope is large enough to hide errors.
    let with_error_at_2 = |error: f64| {
        let op = like_its_input("bent").with_decomposition(|context, [x]| {
            Ok([context.mul(&context.abs(x)?, &context.add_scalar(x, 1.0)?)?])
        });
        op.with_gradient(move |context, [x], _, [dy]| {
            let slope = |x: f32| match f64::from(x) {
                0.0 => 9000.0,
                2.0 => (5.0 + error) as f32,
                _ => 2.0 * x.abs() + x.signum(),
            };
            let slopes = Vec::from_iter(x.to_f32_vec()?.into_iter().map(slope));
            Ok([Some(context.mul(dy, &context.tensor(x.shape(), &slopes)?)?)])
        })
    };
    for context in contexts() {
        let x = context.tensor(&[5], &[-1.5f32, 0.0, 0.25, 2.0, 1.0]).unwrap();
        let check = |error, x: &Tensor, watched: &[usize]| {
            check_custom_gradients(&context, &with_error_at_2(error), [x], watched)
        };
        let reason = |error, x: &Tensor| check(error, x, &[0]).unwrap().reason.unwrap_or_default();
        assert_eq!(reason(0.0, &x), "");
        assert_eq!(reason(0.0, &context.cast(&x, DType::BF16).unwrap()), "");
        assert!(reason(0.1, &x).starts_with("the gradient of input 0: element 3:"));
        assert!(reason(0.0, &x.slice(0, 1..2).unwrap()).contains("at a kink"));
        assert!(check(0.0, &x, &[]).is_err() && check(0.0, &x, &[1]).is_err());
    }
}

#[test]
fn the_kit_checks_a_kernel_against_its_decomposition() {
    let cpu = cpu();
    // The spare element makes room for what the faulty kernels do beyond the input.
    let fresh = || counting(&cpu, &[41]).slice(0, ..40).unwrap();
    let reason = |body: Body, x: &Tensor| {
        let op = with_kernel(decomposed_double(), body, Arc::default());
        check_custom(&cpu, &op, [x]).unwrap().reason.unwrap_or_default()
    };
    assert_eq!(reason(double, &fresh()), "");
    // SAFETY: None goes more than an element beyond its operands, where the kit has guards.
    let faults: [(Body, &str); 5] = unsafe {
        [
            (|x, y, count| y.copy_from(x, count), "output 0: element 39: expected 78.0, got 39.0"),
            (
                |x, y, count| double(x.add(1), y.add(1), count - 1),
                "element 0: expected 0.0, got NaN",
            ),
            (|x, y, count| double(x, y, count + 1), "memory beside output 0"),
            (
                |x, y, count| [x, y].into_iter().rev().for_each(|to| double(x, to, count)),
                "input 0 was written to",
            ),
            (
                |x, y, count| {
                    double(x, y, count);
                    *y += 0.0 * *x.add(count);
                },
                "got NaN",
            ),
        ]
    };
    for (body, expected) in faults {
        let reason = reason(body, &fresh());
        assert!(reason.contains(expected), "{reason:?} for {expected:?}");
    }
    let declined = reason(double, &cpu.cast(&fresh(), DType::F16).unwrap());
    assert_eq!(declined, "it took the decomposed route, as it takes contiguous f32 on the host");
}
