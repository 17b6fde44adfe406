//! Every operation and layer follows its inputs when it is replayed.

use tensorhal::layers::{Embedding, KvCache, LayerNorm, Linear, MultiheadAttention, RmsNorm};
use tensorhal::{
    Activation, Causal, Context, DType, Format, Fusions, Generator, Order, Padding, Quantization,
    Result, Seed, Tensor,
};
use tensorhal_conformance::Array;

use super::recording_spy;
use crate::custom::{decomposed_double, with_closure};
use crate::support::spy::Spy;
use crate::support::*;

/// Of floats `[4, 4]`, and of a permutation `[4]`.
type Work = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;

macro_rules! works {
    (|$on:ident, $x:ident, $i:ident| $($work:expr;)+) => {
        [$((stringify!($work), (|#[allow(unused)] $on, #[allow(unused)] $x, #[allow(unused)] $i| $work) as Work)),+]
    };
}

/// What `change` leaves in a copy of `x`.
fn changed(on: &Context, x: &Tensor, change: impl Fn(&Tensor) -> Result<()>) -> Result<Tensor> {
    let copy = on.duplicate(x)?;
    change(&copy).map(|()| copy)
}

fn heads(x: &Tensor) -> Result<Tensor> {
    x.reshape(&[1, 1, 4, 4])
}

fn works() -> impl Iterator<Item = (&'static str, Work)> {
    let works = works! { |on, x, i|
        on.add(&on.ones(&[4], x.dtype())?, &on.sub(x, &on.zeros(&[], x.dtype())?)?);
        on.add(i, &on.cast(&on.arange(-2..2)?, i.dtype())?);
        on.mul(x, &on.uniform(&[4], x.dtype(), 1.0..2.0, Seed::new(1))?);
        on.div(x, &on.normal(&[4], x.dtype(), 0.0, 1.0, Seed::new(1))?);
        on.dropout(x, 0.5, Seed::new(2));
        on.contiguous(&on.cast(x, DType::BF16)?.transpose(0, 1)?);
        on.nz_storage(&on.to_format(x, Format::Nz)?);
        on.concatenate(&[x, &on.neg(x)?], 1);
        on.stack(&[i, i], 0);
        on.pad(x, &[[1, 2]], Padding::Reflect);
        on.pad(x, &[[1, 2]], Padding::Constant(1.0));
        on.unshare(on.transfer(x)?);
        changed(on, x, |y| on.fill(&y.slice(0, 1..2)?, 3.0));
        changed(on, x, |y| on.assign(y, &y.transpose(0, 1)?));
        changed(on, x, |y| on.scatter(y, 0, i, x));
        changed(on, x, |y| on.scatter_add(y, 1, i, x));
        changed(on, x, |y| on.scatter_add(y, 1, &i.broadcast_to(&[4, 4])?, x));
        changed(on, &on.cast(x, DType::F16)?, |y| on.scatter_add(y, 1, i, y));
        changed(on, x, |y| on.residual_add(x, y).mp_size(2).run_in_place().map(drop));
        on.floor_div(&on.mul(i, i)?, &on.add_scalar(i, 1.0)?);
        on.remainder(&on.full(&[], i.dtype(), 7.0)?, &on.add_scalar(i, 1.0)?);
        on.remainder(&on.exp(&on.mul_scalar(x, 10.0)?)?, x);
        on.pow(&on.abs(x)?, &on.pow_scalar(x, 3.0)?);
        on.maximum(&on.floor(x)?, &on.minimum(&on.sigmoid(x)?, &on.sin(&on.cos(x)?)?)?);
        on.log(&on.sqrt(&on.erfc(&on.erf(&on.tanh(x)?)?)?)?);
        on.select(&on.greater(x, &on.mean(x, 0)?)?, x, &on.sum(x, 0)?);
        on.logical_xor(&on.equal(x, &on.max(x, 0)?)?, &on.logical_not(&on.less(x, &on.neg(x)?)?)?);
        on.logical_or(&on.less_equal(x, &on.min(x, 0)?)?, &on.greater_equal(x, &on.abs(x)?)?);
        on.logical_and(&on.not_equal(x, &on.abs(x)?)?, &on.equal(i, i)?);
        on.gather(x, 0, &on.argmax(x, 1)?);
        on.gather_elements(x, 1, &on.sort(x, 1, Order::Descending)?.1);
        on.add(&on.top_k(x, 0, 2)?.0, &on.bottom_k(x, 0, 2)?.0);
        on.cumulative_sum(x, 1);
        on.linear(x, &on.pack(x)?).activation(Activation::Gelu).run();
        on.softmax(&on.matmul(x, x)?, 0);
        on.gated_activation(&on.activation(x, Activation::Relu)?, x, Activation::Silu);
        on.layer_norm(x, &on.sum(x, 0)?, 1e-5).residual(x).run();
        on.rms_norm(x, &on.sum(x, 0)?, 1e-5).run();
        on.conv1d(&x.unsqueeze(0)?, &x.reshape(&[2, 4, 2])?).run();
        on.conv2d(&heads(x)?, &x.reshape(&[4, 1, 2, 2])?).run();
        on.rope(&heads(x)?, &x.slice(1, ..2)?, &x.slice(1, 2..)?, &i.unsqueeze(0)?).run();
        heads(x).and_then(|x| on.attention(&x, &x, &x).dropout(0.3, Seed::new(3)).run());
        heads(x).and_then(|x| {
            let q = x.slice(2, ..1)?;
            let length = i.slice(0, ..1)?;
            on.attention(&q, &x, &x).causal(Causal::BottomRight).key_lengths(&length).window(2).run()
        });
        x.reshape(&[4, 1, 1, 4]).and_then(|x| {
            on.paged_attention([&x, &x, &x], &i.broadcast_to(&[4, 4])?, i).window(2).run()
        });
        changed(on, &on.stack(&[x, x], 0)?.unsqueeze(2)?, |cache| {
            let heads = x.unsqueeze(1)?;
            let table = x.slice(1, ..2)?;
            on.rope_and_cache([&heads; 3], &table, &table, cache, i).run().map(drop)
        });
        Linear::from_tensors(on, x, None)?.forward(on, x);
        Linear::builder(4, 3).build(on, &mut Generator::new(1))?.forward(on, x);
        LayerNorm::new(on, 4, x.dtype(), 1e-5)?.forward(on, x);
        RmsNorm::new(on, 4, x.dtype(), 1e-5)?.forward(on, x);
        Embedding::from_tensors(on, x)?.forward(on, i);
        MultiheadAttention::builder(4, 2).build(on, &mut Generator::new(1))?.call(on, x, x, x).batch(1).run();
        on.apply(&decomposed_double(), [x]).map(|[y]| y);
        on.apply(&with_closure(decomposed_double()), [&x.transpose(0, 1)?]).map(|[y]| y);
    };
    works.into_iter()
}

#[test]
fn each_operation_replays_to_the_bits_of_a_new_call_by_every_route() {
    let on_the_host = Spy::accepting(|_| false).open().0;
    let mut wrong = Vec::new();
    for on in [cpu(), cpu().with_fusions(Fusions::none()), recording_spy().0, on_the_host] {
        for (name, work) in works() {
            let x = random_on(&on, DType::F32, &[4, 4], 1);
            let i = on.tensor(&[4], &[2, 0, 3, 1]).unwrap();
            let (mut graph, y) = on.capture(|on| work(on, &x, &i)).expect(name);
            let first = Array::download(&y).unwrap();
            on.write(&x, &Vec::from_iter(noise(2).take(16).map(|it| 3.0 * it as f32))).unwrap();
            on.write(&i, &[3, 2, 1, 0]).unwrap();
            graph.replay().expect(name);
            let [got, want] =
                [y, work(&on, &x, &i).unwrap()].map(|it| Array::download(&it).unwrap());
            if got != want || got == first {
                wrong.push(format!("{name} on {on:?}: {got:?} for {want:?}, at first {first:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_quantised_weight_is_multiplied_and_looked_up() {
    let cpu = cpu();
    let weight = cpu.quantize(&random_on(&cpu, DType::F32, &[3, 32], 1), Quantization::Q8_0);
    let weight = cpu.pack(&weight.unwrap()).unwrap();
    let row = cpu.tensor(&[1], &[0]).unwrap();
    let work = |cpu: &Context| cpu.linear(&cpu.gather(&weight, 0, &row)?, &weight).run();
    let (mut graph, y) = cpu.capture(work).unwrap();
    cpu.write(&row, &[2]).and_then(|()| graph.replay()).unwrap();
    assert_eq!(floats(&y), floats(&work(&cpu).unwrap()));
}

#[test]
fn attention_over_a_cache_follows_what_is_appended_between_replays() {
    let cpu = cpu();
    let mut cache = KvCache::new(&cpu, [1, 1, 4, 1], DType::F32).unwrap();
    let number = |value| cpu.full(&[1, 1, 1, 1], DType::F32, value).unwrap();
    let zero = number(0.0);
    cache.append(&cpu, &zero, &number(1.0)).unwrap();
    let (mut graph, y) = cpu.capture(|cpu| cache.attention(cpu, &zero).run()).unwrap();
    cache.append(&cpu, &zero, &number(5.0)).and_then(|()| graph.replay()).unwrap();
    assert_eq!(floats(&y), [3.0]);
}

#[test]
fn a_replay_keeps_its_seeds_until_the_graph_is_reseeded() {
    let cpu = cpu();
    let x = cpu.ones(&[64], DType::F32).unwrap();
    let work = |cpu: &Context, seeds: &mut Generator| {
        let kept = cpu.dropout(&x, 0.5, seeds.next_seed())?;
        cpu.add(&kept, &cpu.uniform(&[64], DType::F32, 0.0..1.0, seeds.next_seed())?)
    };
    let (mut graph, y) = cpu.capture(|cpu| work(cpu, &mut Generator::new(1))).unwrap();
    graph.replay().unwrap();
    assert_eq!(floats(&y), floats(&work(&cpu, &mut Generator::new(1)).unwrap()));
    let [mut replayed, mut called] = [2, 2].map(Generator::new);
    for _ in 0..2 {
        graph.reseed(&mut replayed).and_then(|()| graph.replay()).unwrap();
        assert_eq!(floats(&y), floats(&work(&cpu, &mut called).unwrap()));
    }
}
