//! Operations that are built from others, which must need neither the host nor a wait.

use stand_in_cann::{Arrangement, Controls, Installer};
use tensorhal::{Context, DType, Fusion, Order, Padding, Result, Tensor};

use crate::accelerator::random;
use crate::{
    WAITS, assert_decomposed, calls_during, npu, on_installation, on_stand_in, with_setting,
};

/// It is given floats `[2, 4, 4]`, and integers of that shape from 1 to 3.
type Work = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;

/// Each with the operator that it cannot do without.
const FUSED: [(&str, Work); 9] = [
    ("Floor", |on, x, _| on.floor(x)),
    ("Sigmoid", |on, x, _| on.sigmoid(x)),
    ("PowTensorTensor", |on, x, _| on.pow_scalar(x, 3.0)),
    ("FloorDivide", |on, _, n| on.floor_div(&on.neg(n)?, &n.transpose(1, 2)?)),
    ("RemainderTensorTensor", |on, _, n| on.remainder(&on.neg(n)?, &n.transpose(1, 2)?)),
    ("Convolution", |on, x, _| on.conv1d(x, x).padding([1]).run()),
    ("Sort", |on, x, _| Ok(on.sort(x, 1, Order::Descending)?.0)),
    ("CumsumV2", |on, x, _| on.cumulative_sum(x, 1)),
    ("IndexAdd", |on, x, n| {
        let sums = on.neg(x)?;
        on.scatter_add(&sums, 1, n, x).map(|()| sums)
    }),
];

fn inputs(on: &Context) -> [Tensor; 2] {
    let integers: Vec<_> = (0..32).map(|at| at % 3 + 1).collect();
    [random(on, DType::F16, &[2, 4, 4]), on.tensor(&[2, 4, 4], &integers).unwrap()]
}

#[track_caller]
fn assert_stays(cann: Controls, name: &str, work: Work) {
    let npu = npu();
    let [x, n] = inputs(&npu);
    work(&npu, &x, &n).unwrap();
    assert_eq!(calls_during(cann, WAITS, || work(&npu, &x, &n)), [0, 0], "{name}");
    assert_eq!(npu.routes().host, 0, "{name}");
}

fn assert_each_is_decomposed(cann: Controls, reason: fn(&str) -> String) {
    for (operator, work) in FUSED {
        assert_decomposed(&reason(operator), |on| {
            let [x, n] = inputs(on);
            work(on, &x, &n)
        });
        assert_stays(cann, operator, work);
    }
}

#[test]
fn compositions_neither_wait_nor_use_the_host() {
    let compositions: [(&str, Work); 8] = [
        ("gather_elements", |on, x, n| on.gather_elements(x, 1, n)),
        ("gathering by a top-k", |on, x, _| on.gather_elements(x, 2, &on.top_k(x, 2, 2)?.1)),
        ("constant padding", |on, x, _| on.pad(x, &[[1, 2]; 2], Padding::Constant(3.0))),
        ("reflected padding", |on, x, _| on.pad(x, &[[1, 2]; 2], Padding::Reflect)),
        ("replicated padding", |on, x, _| on.pad(x, &[[1, 2]; 2], Padding::Replicate)),
        ("integer neg and abs", |on, _, n| on.abs(&on.neg(n)?)),
        ("narrow groups", |on, x, _| on.conv1d(x, &x.slice(1, ..2)?).groups(2).padding([1]).run()),
        ("a soft cap", |on, x, _| {
            let x = x.unsqueeze(0)?;
            on.attention(&x, &x, &x).soft_cap(5.0).window(2).run()
        }),
    ];
    on_stand_in(|cann| {
        for (name, work) in compositions.into_iter().chain(FUSED) {
            assert_stays(cann, name, work);
        }
    });
}

#[test]
fn a_release_without_the_operators_loads_and_decomposes() {
    let installer = Installer::new(Arrangement::Split);
    let installer = FUSED.iter().fold(installer, |installer, (name, _)| installer.without(name));
    on_installation(installer, &[], |cann| {
        let claimed = npu().info().fusions;
        for fusion in [
            Fusion::Math,
            Fusion::Convolution,
            Fusion::Sort,
            Fusion::CumulativeSum,
            Fusion::ScatterAdd,
        ] {
            assert!(!claimed.contains(fusion), "{fusion}");
        }
        assert_each_is_decomposed(cann, |name| format!("this CANN release has no aclnn{name}"));
    });
}

#[test]
fn a_refusal_of_the_operators_is_decomposed() {
    let refusals = FUSED.map(|(name, _)| format!("{name}=161002")).join(",");
    with_setting("STAND_IN_CANN_REFUSE", &refusals, |cann| {
        assert_each_is_decomposed(cann, |name| format!("aclnn{name} failed"));
    });
}
