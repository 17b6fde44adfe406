//! The CPU's kernels for a paged cache, at sizes that cross its blocks and bands.

use tensorhal::{Causal, DType, Fusions};

use crate::cpu_edges::CPUS;
use crate::support::*;

#[test]
fn pages_give_what_one_cache_gives_and_hidden_keys_are_never_read() {
    const LENGTH: usize = 700;
    let cases = [(128, 1), (128, 60), (100, 3), (100, 30), (7, 1), (7, 30), (701, 1), (512, 2)];
    for (turn, (page_size, queries)) in cases.into_iter().enumerate() {
        let dtype = FLOATS[turn % 3];
        let count = LENGTH.div_ceil(page_size);
        for window in [None, Some(290)] {
            let first = window.map_or(0, |window| LENGTH + 1 - queries - window);
            let poisoned = |salt, size| {
                let values = noise(salt).enumerate().map(move |(at, value)| {
                    if (first..LENGTH).contains(&(at / (2 * size))) { value } else { f64::NAN }
                });
                array(dtype, &[count, page_size, 2, size], values)
            };
            let stored = [poisoned(2, 24), poisoned(3, 16)];
            for cpu in CPUS.iter() {
                let q = random_on(cpu, dtype, &[1, 6, queries, 24], 1);
                let in_order = stored.each_ref().map(|it| it.upload(cpu).unwrap());
                let [k, v] = in_order.each_ref().map(|it| {
                    let by_key = it.reshape(&[1, count * page_size, 2, it.shape()[3]]).unwrap();
                    by_key.slice(1, first..LENGTH).unwrap().transpose(1, 2).unwrap()
                });
                let plain = cpu.attention(&q, &k, &v).causal(Causal::BottomRight);
                let want = plain.window(window).soft_cap(0.8).run().unwrap();

                let backwards = integers(cpu, (0..count).rev());
                let [k, v] = in_order
                    .map(|it| cpu.gather(&it, 0, &backwards).unwrap().transpose(1, 2).unwrap());
                let table = backwards.unsqueeze(0).unwrap();
                let lengths = integers(cpu, [LENGTH]);
                let paged = cpu.paged_attention([&q, &k, &v], &table, &lengths);
                assert_close(&paged.window(window).soft_cap(0.8).run().unwrap(), &want);
            }
        }
    }
}

#[test]
fn rotating_into_a_cache_equals_its_decomposition_when_threads_share_it() {
    for (cpu, dtype) in CPUS.iter().cycle().zip(FLOATS) {
        let projection = random_on(cpu, dtype, &[90, 13, 40], 1);
        let [q, k, v] = [0..7, 7..10, 10..13].map(|heads| projection.slice(1, heads).unwrap());
        let [cos, sin] = [2, 3].map(|salt| random_on(cpu, DType::F32, &[90, 17], salt));
        // Some tokens share a slot.
        let slots = integers(cpu, (0..90).map(|token| token * 7 % 80));
        for interleaved in [false, true] {
            let [fused, decomposed] = [Fusions::all(), Fusions::none()].map(|fusions| {
                let cache = random_on(cpu, dtype, &[2, 100, 3, 40], 4);
                let cpu = cpu.with_fusions(fusions);
                let call = cpu.rope_and_cache([&q, &k, &v], &cos, &sin, &cache, &slots);
                let y = call.interleaved(interleaved).run().unwrap();
                let is_native = cpu.routes().decomposed == 0;
                assert_eq!(is_native, fusions == Fusions::all());
                [y, cache]
            });
            fused.iter().zip(&decomposed).for_each(|(got, want)| assert_close(got, want));
        }
    }
}
