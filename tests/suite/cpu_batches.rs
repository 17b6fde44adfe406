//! On the CPU, a row's result is the same to the bit alone and in a batch of up to 64.

use std::ops::Range;

use tensorhal::{
    Activation, Context, CpuDriver, DType, Format, InstructionSet, Precision, Quantization, Result,
    Tensor,
};

use crate::support::*;

const ROWS: usize = 64;
/// On either side of each height at which a kernel changes its tiles, and at several places.
const BATCHES: [Range<usize>; 9] = [0..1, 63..64, 1..3, 2..5, 3..7, 20..25, 9..16, 30..43, 5..30];

/// Each instruction set, with different numbers of threads.
fn cpus() -> impl Iterator<Item = [Context; 2]> {
    InstructionSet::available().into_iter().map(|set| {
        [1, 3].map(|count| cpu_with(CpuDriver::new().with_instruction_set(set).with_threads(count)))
    })
}

/// `prepare` gives the work on a device, as a function of the rows in the batch.
#[track_caller]
fn assert_invariant<F>(name: &str, cpus: &[Context; 2], prepare: impl Fn(Context) -> F)
where
    F: Fn(Range<usize>) -> Result<Tensor>,
{
    let [whole, part] = cpus.clone().map(prepare);
    let all = whole(0..ROWS).unwrap().to_bytes().unwrap();
    let each = all.len() / ROWS;
    for rows in BATCHES {
        let got = part(rows.clone()).unwrap().to_bytes().unwrap();
        let want = &all[rows.start * each..rows.end * each];
        assert!(got == want, "{name}, rows {rows:?}, on {}", cpus[1].info().name);
    }
}

#[test]
fn a_linear_layer_treats_each_row_alike() {
    let sizes = [[4200, 33], [1100, 70], [40, 270], [9, 5], [300, 460]];
    for (turn, [depth, width]) in sizes.into_iter().enumerate() {
        // Rounding to 16 bits hides most differences, so every size is tried in `f32`.
        for dtype in [DType::F32, FLOATS[1 + turn % 2]] {
            let [x, weight] = [ROWS, width].map(|rows| random(dtype, &[rows, depth], rows as u64));
            for cpus in cpus() {
                for format in [Format::Packed, Format::Nd, Format::Nz] {
                    assert_invariant(&format!("{dtype}, {format}, {depth} deep"), &cpus, |cpu| {
                        let [x, weight] = [&x, &weight].map(|it| it.upload(&cpu).unwrap());
                        let weight = match format {
                            Format::Packed => cpu.pack(&weight).unwrap(),
                            _ => cpu.to_format(&weight, format).unwrap(),
                        };
                        let bias = random_on(&cpu, dtype, &[width], 3);
                        move |rows| cpu.linear(&x.slice(0, rows)?, &weight).bias(&bias).run()
                    });
                }
            }
        }
    }
}

#[test]
fn a_quantised_layer_treats_each_row_alike() {
    let host = cpu();
    let x = random(DType::F32, &[ROWS, 768], 1);
    let floats = random_on(&host, DType::F32, &[19, 768], 2);
    for &scheme in Quantization::ALL {
        let weight = host.quantize(&floats, scheme).unwrap();
        for cpus in cpus() {
            for &precision in Precision::ALL {
                assert_invariant(&format!("{scheme}, {precision}"), &cpus, |cpu| {
                    let x = x.upload(&cpu).unwrap();
                    let cpu = cpu.with_precision(precision);
                    let weight = cpu.pack(&cpu.transfer(&weight).unwrap()).unwrap();
                    move |rows| cpu.linear(&x.slice(0, rows)?, &weight).run()
                });
            }
        }
    }
}

#[test]
fn norms_activations_and_reductions_treat_each_row_alike() {
    type Operation = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;
    let operations: [(&str, Operation); 9] = [
        ("rms_norm", |cpu, x, gamma| cpu.rms_norm(x, gamma, 1e-5).run()),
        ("layer_norm", |cpu, x, gamma| cpu.layer_norm(x, gamma, 1e-5).run()),
        ("gelu", |cpu, x, _| cpu.activation(x, Activation::Gelu)),
        ("silu", |cpu, x, _| cpu.activation(x, Activation::Silu)),
        ("softmax", |cpu, x, _| cpu.softmax(x, 1)),
        ("sum", |cpu, x, _| cpu.sum(&cpu.softmax(x, 1)?, 1)),
        ("cumulative_sum", |cpu, x, _| cpu.cumulative_sum(&cpu.softmax(x, 1)?, 1)),
        ("argmax", |cpu, x, _| cpu.argmax(x, 1)),
        ("top_k", |cpu, x, _| Ok(cpu.top_k(x, 1, 5)?.1)),
    ];
    for width in [29, 300, 2100] {
        let x = random(DType::F32, &[ROWS, width], 1);
        for cpus in cpus() {
            for (name, operation) in operations {
                assert_invariant(&format!("{name} of {width}"), &cpus, |cpu| {
                    let x = x.upload(&cpu).unwrap();
                    let gamma = random_on(&cpu, DType::F32, &[width], 2);
                    move |rows| operation(&cpu, &x.slice(0, rows)?, &gamma)
                });
            }
        }
    }
}

#[test]
fn paged_attention_depends_on_neither_the_batch_nor_the_table() {
    const KEYS: usize = 384;
    let length = |row: usize| 1 + row * 101 % KEYS;
    for (page_size, heads, window) in [(128, 4, None), (48, 14, Some(70)), (3, 2, Some(300))] {
        let count = KEYS / page_size;
        let q = random(DType::F32, &[ROWS, heads, 1, 20], 1);
        let pages = random(DType::F32, &[2, count, page_size, 2, 20], 2);
        for cpus in cpus() {
            assert_invariant(&format!("pages of {page_size}"), &cpus, |cpu| {
                let [q, pages] = [&q, &pages].map(|it| it.upload(&cpu).unwrap());
                move |rows: Range<usize>| {
                    // Each batch has the pages in an order of its own, and the narrowest table.
                    let order: Vec<_> = (0..count).map(|at| (at + rows.end) % count).collect();
                    let place = |page| order.iter().position(|&it| it == page).unwrap();
                    let moved = cpu.gather(&pages, 1, &integers(&cpu, order.iter().copied()))?;
                    let half = |at| moved.slice(0, at..at + 1)?.squeeze(0)?.transpose(1, 2);
                    let width = rows.clone().map(length).max().unwrap().div_ceil(page_size);
                    let places: Vec<_> = (0..width).map(place).collect();
                    let table = integers(&cpu, places.repeat(rows.len()));
                    let table = table.reshape(&[rows.len(), width])?;
                    let lengths = integers(&cpu, rows.clone().map(length));
                    let operands = [&q.slice(0, rows)?, &half(0)?, &half(1)?];
                    cpu.paged_attention(operands, &table, &lengths).window(window).run()
                }
            });
        }
    }
}
