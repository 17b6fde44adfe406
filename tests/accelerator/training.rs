//! Backward passes, for showing that they stay on a device.

use tensorhal::layers::{AdamW, AdamWSettings};
use tensorhal::{Activation, Causal, Context, DType, Order, Padding, Result, Tensor};

use super::{assert_agrees_with_the_cpu, random};

/// It is given floats `[4, 8]`, and four integers below 4, two of them equal.
type Forward = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;

fn row(x: &Tensor, number: usize) -> Result<Tensor> {
    x.slice(0, number..=number)?.squeeze(0)
}

/// Between them they reach every gradient rule but dropout's, with the views that rules hand each
/// other.
const FORWARDS: [(&str, Forward); 14] = [
    ("a repeated gradient, into products", |on, x, _| {
        let y = on.linear(&x.reshape(&[2, 2, 8])?, x).bias(&row(x, 1)?.slice(0, ..4)?).run()?;
        on.sum(&on.matmul(&y, &y.transpose(1, 2)?)?, -1)
    }),
    ("overlapping views", |on, x, _| {
        on.mul(&x.slice(1, 1..5)?, &x.step_by(1, 2)?.transpose(0, 1)?)
    }),
    ("functions", |on, x, _| {
        let positive = on.sqrt(&on.exp(&on.abs(x)?)?)?;
        on.div(&on.maximum(&on.sin(x)?, &on.erf(x)?)?, &on.pow(&positive, &on.sigmoid(x)?)?)
    }),
    ("select", |on, x, _| on.select(&on.less(x, &row(x, 0)?)?, &on.floor(x)?, &on.tanh(x)?)),
    ("activations", |on, x, _| {
        let y = on.linear(x, x).activation(Activation::Gelu).run()?;
        on.gated_activation(&y, &x.slice(1, 4..)?, Activation::Silu)
    }),
    ("softmax, scan and reduction", |on, x, _| {
        on.max(&on.cumulative_sum(&on.softmax(x, 0)?, 1)?, 0)
    }),
    ("norms", |on, x, _| {
        let gamma = row(x, 0)?;
        let beta = row(x, 1)?;
        let (y, sum) = on.rms_norm(x, &gamma, 1e-5).residual(x).run_with_sum()?;
        on.add(&on.layer_norm(&y, &gamma, 1e-5).beta(&beta).run()?, &sum)
    }),
    ("gathers and sort", |on, x, indices| {
        let (sorted, order) = on.sort(&on.gather(x, 0, indices)?, 1, Order::Descending)?;
        on.add(&sorted, &on.gather_elements(x, 1, &order)?)
    }),
    ("writes", |on, x, indices| {
        let y = on.pad(x, &[[1, 0], [0, 0]], Padding::Reflect)?;
        on.scatter(&y, 0, &indices.slice(0, ..2)?, &x.slice(0, 2..)?)?;
        on.scatter_add(&y, 0, indices, x).map(|()| y)
    }),
    ("convolution", |on, x, _| {
        let x = x.reshape(&[2, 2, 8])?;
        on.conv1d(&x, &x.slice(2, ..3)?).padding([1]).stride([2]).run()
    }),
    ("rope", |on, x, indices| {
        let positions = indices.unsqueeze(0)?;
        on.rope(&x.reshape(&[1, 1, 4, 8])?, &x.slice(1, ..4)?, &x.slice(1, 4..)?, &positions).run()
    }),
    ("attention", |on, x, indices| {
        let q = x.reshape(&[1, 2, 2, 8])?;
        let mask = x.slice(0, ..2)?.slice(1, ..4)?;
        let keys = x.reshape(&[1, 1, 4, 8])?;
        let lengths = indices.slice(0, ..1)?;
        let call = on.attention(&q, &keys, &keys).causal(Causal::BottomRight);
        on.add(&call.key_lengths(&lengths).window(2).run()?, &call.mask(&mask).soft_cap(3.0).run()?)
    }),
    ("cross-entropy", |on, x, indices| on.cross_entropy(x, indices)),
    ("an output layer", |on, x, indices| {
        let frozen = on.linear_cross_entropy(x, &on.ones(&[4, 8], x.dtype())?, indices).run()?;
        on.add(&frozen, &on.linear_cross_entropy(x, x, indices).soft_cap(3.0).run()?)
    }),
];

/// Demands the CPU's gradients, and that a warm pass does not wait. `waits_during` counts a device's
/// waits and downloads.
pub(crate) fn assert_every_rule_stays(
    device: &Context,
    waits_during: impl Fn(&mut dyn FnMut()) -> u64,
) {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        for (name, forward) in FORWARDS {
            println!("{name} in {dtype}");
            let inputs = |on: &Context| {
                let x = random(on, dtype, &[4, 8]);
                (x, on.tensor(&[4], &[3, 0, 2, 3]).unwrap())
            };
            let gradient = |on: &Context, (x, indices): &(Tensor, Tensor)| {
                let (taped, tape) = on.with_tape();
                tape.watch(x)?;
                let y = forward(&taped, x, indices)?;
                let dy = on.cast(&on.arange(0..y.elements() as i64)?, DType::F32)?;
                on.cast(&tape.backward_from(&[(&y, &dy.reshape(y.shape())?)])?.of(x)?, dtype)
            };
            assert_agrees_with_the_cpu(device, |on| gradient(on, &inputs(on)));
            let inputs = inputs(device);
            assert_eq!(waits_during(&mut || _ = gradient(device, &inputs).unwrap()), 0);
        }
    }
}

/// Demands the CPU's parameters, for one wait in each step: that for the gradients' norm.
pub(crate) fn assert_adam_w_stays(
    device: &Context,
    waits_during: impl Fn(&mut dyn FnMut()) -> u64,
) {
    let settings = AdamWSettings::new(0.1).weight_decay(0.1).clip(1.0);
    assert_agrees_with_the_cpu(device, |on| {
        let both = random(on, DType::F32, &[3, 8]);
        let parameters = [both.slice(1, ..3)?, both.slice(1, 3..)?];
        let gradients = [[3, 3], [3, 5]].map(|shape| random(on, DType::F32, &shape));
        let mut optimizer = AdamW::new(on, &parameters.each_ref())?;
        optimizer.step(on, &gradients, &settings)?;
        let waits = waits_during(&mut || _ = optimizer.step(on, &gradients, &settings).unwrap());
        assert_eq!(waits, u64::from(on.device() == device.device()));
        Ok(both)
    });
}

/// `dy · weight`, as the gradient of a frozen layer's input. An accelerator may convert neither.
pub(crate) fn through_frozen(on: &Context, weight: &Tensor, dy: &Tensor) -> Result<Tensor> {
    let x = on.zeros(&[dy.shape()[0], weight.shape()[1]], weight.dtype())?;
    let (taped, tape) = on.with_tape();
    tape.watch(&x)?;
    let y = taped.linear(&x, weight).run()?;
    let dx = tape.backward_from(&[(&y, dy)])?.of(&x);
    let declined = taped.declines().into_iter().find(|it| it.operation == "matmul");
    assert!(on.device() == "cpu" || declined.is_none(), "{declined:?}");
    dx
}
