//! Sorts and top-k, against the standard library's stable sort.

use tensorhal::{Context, DType, Order, Tensor};
use tensorhal_conformance::Array;

use crate::coverage::{Family, steps_during};
use crate::{FLOATS, NUMBERS, from_integers, gpu, lines, on_stand_ins, scrambled};

/// The indices must be those of a stable sort, and the values must keep every bit.
fn check(gpu: &Context, x: &Tensor, axis: usize, kept: usize, order: Order) {
    let (values, indices) = match order {
        Order::Ascending => gpu.bottom_k(x, axis as isize, kept).unwrap(),
        Order::Descending => gpu.top_k(x, axis as isize, kept).unwrap(),
    };
    let input = Array::download(x).unwrap();
    // An `f64` would round the largest integers.
    let integers = if x.dtype() == DType::I64 { x.to_vec::<i64>().unwrap() } else { vec![] };
    let numbers: Vec<_> = input.values().collect();
    let ascending = |a: usize, b: usize| {
        let by_nan = numbers[a].is_nan().cmp(&numbers[b].is_nan());
        numbers[a]
            .partial_cmp(&numbers[b])
            .unwrap_or(by_nan)
            .then(integers.get(a).cmp(&integers.get(b)))
    };
    let element_bytes = x.dtype().bytes_for(1);
    let value_bytes = values.to_bytes().unwrap();
    let positions = indices.to_vec::<i64>().unwrap();
    for (line, results) in lines(x.shape(), axis).zip(lines(values.shape(), axis)) {
        let mut expected: Vec<_> = (0..line.len()).collect();
        expected.sort_by(|&a, &b| match order {
            Order::Ascending => ascending(line[a], line[b]),
            Order::Descending => ascending(line[b], line[a]),
        });
        for (rank, (&result, position)) in results.iter().zip(expected).enumerate() {
            let got = &value_bytes[result * element_bytes..][..element_bytes];
            let want = &input.bytes()[line[position] * element_bytes..][..element_bytes];
            assert_eq!(
                (positions[result] as usize, got),
                (position, want),
                "rank {rank} of {kept} in {} {:?}",
                x.dtype(),
                x.shape(),
            );
        }
    }
}

fn tensor(gpu: &Context, dtype: DType, shape: &[usize], reach: i64) -> Tensor {
    from_integers(gpu, dtype, shape, &scrambled(shape.iter().product(), reach))
}

#[test]
fn lines_of_every_size_are_sorted_stably() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::SORT.assert_all_launched_by(|| {
            for dtype in NUMBERS {
                // Several to a warp, several to a block, a whole tile, and a merge with one element.
                for shape in [[150, 1], [70, 7], [9, 100], [3, 1000], [1, 4096], [2, 4097]] {
                    for order in [Order::Ascending, Order::Descending] {
                        check(&gpu, &tensor(&gpu, dtype, &shape, 200), 1, shape[1], order);
                    }
                }
            }
            // An odd number of runs, of which the last is short.
            for (dtype, reach) in
                [(DType::I32, i32::MAX.into()), (DType::I64, i64::MAX), (DType::F32, 0)]
            {
                check(
                    &gpu,
                    &tensor(&gpu, dtype, &[2, 17_001], reach),
                    1,
                    17_001,
                    Order::Descending,
                );
            }
        });
        assert_eq!(gpu.routes().decomposed, 0);
    });
}

#[test]
fn top_k_and_bottom_k_take_any_k_along_any_axis() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for dtype in [DType::F32, DType::I64] {
            // Two rounds of tiles, three, and merges that are cut short at each stage.
            let long = tensor(&gpu, dtype, &[2, 20_500], 3000);
            for kept in [1, 50, 1024, 1025, 4096, 9000] {
                check(&gpu, &long, 1, kept, Order::Descending);
            }
            let x = tensor(&gpu, dtype, &[70, 6, 34], 20).slice(2, 1..).unwrap();
            for (axis, kept) in [(0, 9), (0, 70), (1, 2), (2, 8), (2, 17)] {
                check(&gpu, &x, axis, kept, Order::Ascending);
            }
        }
    });
}

#[test]
fn a_merge_takes_runs_that_do_not_interleave() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let rising = gpu.arange(0..70_000).unwrap();
        let rising = gpu.cast(&rising, DType::I32).unwrap();
        for order in [Order::Ascending, Order::Descending] {
            check(&gpu, &rising, 0, 70_000, order);
        }
    });
}

#[test]
fn zeros_are_equal_and_nans_are_largest() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let nan = f32::NAN;
        let infinity = f32::INFINITY;
        let floats = [nan, 0.0, -infinity, -0.0, -nan, 1e-40, infinity, 0.0, -1e-40, nan, -0.0];
        let floats = gpu.tensor(&[11], &floats).unwrap();
        let mut inputs = FLOATS.map(|dtype| gpu.cast(&floats, dtype).unwrap()).to_vec();
        inputs.push(gpu.tensor(&[5], &[i32::MAX, -1, i32::MIN, 0, i32::MAX]).unwrap());
        inputs.push(gpu.tensor(&[5], &[i64::MAX, i64::MAX - 1, i64::MIN, 0, i64::MAX]).unwrap());
        for x in &inputs {
            check(&gpu, x, 0, x.elements(), Order::Ascending);
            check(&gpu, x, 0, x.elements(), Order::Descending);
        }
    });
}

#[test]
fn the_top_fifty_of_a_vocabulary_are_two_launches() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for (shape, launches_to_sort) in [([2, 32_128], 4), ([1, 128_000], 6)] {
            let x = tensor(&gpu, DType::F32, &shape, 1 << 20);
            let chosen = steps_during(|| check(&gpu, &x, 1, 50, Order::Descending));
            assert_eq!(chosen, ["sort.sort_narrow"; 2]);
            let sorted = steps_during(|| check(&gpu, &x, 1, shape[1], Order::Descending));
            assert_eq!(sorted.len(), launches_to_sort);
        }
    });
}
