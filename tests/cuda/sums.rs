//! Cumulative sums and scatter-adds. Their terms are whole numbers, so that any order of additions
//! gives the same result, and one lost term shows.

use tensorhal::{Context, DType, Tensor};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::{Family, steps_during};
use crate::{LARGE_CARD, NUMBERS, from_integers, gpu, lines, on_stand_ins, scrambled};

/// Integers are large enough to wrap.
fn terms(dtype: DType, shape: &[usize]) -> Vec<i64> {
    let reach = match dtype {
        DType::I32 => i32::MAX.into(),
        DType::I64 => i64::MAX,
        _ => 9,
    };
    scrambled(shape.iter().product(), reach)
}

#[track_caller]
fn assert_holds(gpu: &Context, result: &Tensor, mut expected: Vec<i64>) {
    let dtype = result.dtype();
    let shape = result.shape();
    if dtype == DType::I32 {
        expected.iter_mut().for_each(|sum| *sum = (*sum as i32).into());
    }
    let expected = from_integers(gpu, dtype, shape, &expected);
    assert!(result.to_bytes().unwrap() == expected.to_bytes().unwrap(), "{dtype} {shape:?}");
}

/// Returns the number of launches.
fn check_scan(gpu: &Context, dtype: DType, shape: &[usize], axis: usize) -> usize {
    let mut sums = terms(dtype, shape);
    let x = from_integers(gpu, dtype, shape, &sums);
    for line in lines(shape, axis) {
        line.windows(2).for_each(|pair| sums[pair[1]] = sums[pair[1]].wrapping_add(sums[pair[0]]));
    }
    steps_during(|| assert_holds(gpu, &gpu.cumulative_sum(&x, axis as isize).unwrap(), sums)).len()
}

#[test]
fn a_cumulative_sum_is_cut_into_parts_only_when_lines_are_few_and_long() {
    on_stand_ins(&[LARGE_CARD], |_| {
        let gpu = gpu();
        Family::SCAN.assert_all_launched_by(|| {
            for dtype in NUMBERS {
                for (shape, axis, launches) in [
                    (&[300, 3][..], 1, 1),
                    (&[37, 29], 1, 1),
                    (&[3, 2001], 1, 1),
                    (&[2, 32_128], 1, 2),
                    (&[5000, 3], 0, 2),
                    (&[3, 60, 45], 1, 1),
                    (&[2, 130, 9], 1, 2),
                    (&[1000, 11], 0, 3),
                ] {
                    assert_eq!(check_scan(&gpu, dtype, shape, axis), launches, "{shape:?}");
                }
            }
        });
        assert_eq!(check_scan(&gpu, DType::F32, &[300_001], 0), 3);
    });
}

#[test]
fn a_part_of_a_line_may_take_several_steps() {
    on_stand_ins(&[("STAND_IN_CUDA_MULTIPROCESSORS", "1")], |_| {
        let gpu = gpu();
        for (shape, axis, launches) in [([3, 9001], 1, 2), ([33, 2500], 1, 1), ([301, 70], 0, 2)] {
            assert_eq!(check_scan(&gpu, DType::F32, &shape, axis), launches, "{shape:?}");
        }
    });
}

#[test]
fn an_infinity_reaches_only_the_sums_after_it() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let mut values = vec![1.0f32; 5000];
        values[3003] = f32::INFINITY;
        let sums = gpu.cumulative_sum(&gpu.tensor(&[5000], &values).unwrap(), 0).unwrap();
        let expected =
            (1..=5000).map(|count| if count > 3003 { f32::INFINITY } else { count as f32 });
        assert_eq!(sums.to_vec::<f32>().unwrap(), Vec::from_iter(expected));
    });
}

/// Adds `count` slices to the first `used` of a tensor of `shape`. Returns the number of launches.
fn check_scatter(
    gpu: &Context,
    dtype: DType,
    (shape, axis): (&[usize], usize),
    count: usize,
    used: i64,
) -> usize {
    let mut source_shape = shape.to_vec();
    source_shape[axis] = count;
    let mut sums = terms(dtype, shape);
    let added = terms(dtype, &source_shape);
    let indices: Vec<_> = scrambled(count, 1 << 40).iter().map(|it| it.rem_euclid(used)).collect();
    let y = from_integers(gpu, dtype, shape, &sums);
    let x = from_integers(gpu, dtype, &source_shape, &added);
    for (to, from) in lines(shape, axis).zip(lines(&source_shape, axis)) {
        for (&index, from) in indices.iter().zip(from) {
            let sum = &mut sums[to[index as usize]];
            *sum = sum.wrapping_add(added[from]);
        }
    }
    let index_type = if count.is_multiple_of(2) { DType::I64 } else { DType::I32 };
    let indices = from_integers(gpu, index_type, &[count], &indices);
    let steps = steps_during(|| gpu.scatter_add(&y, axis as isize, &indices, &x).unwrap());
    assert_holds(gpu, &y, sums);
    steps.len()
}

#[test]
fn a_scatter_add_takes_a_few_launches_however_often_indices_repeat() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::SCATTER_ADD.assert_all_launched_by(|| {
            for dtype in [DType::F32, DType::I32, DType::I64] {
                for used in [1, 7, 500] {
                    assert_eq!(check_scatter(&gpu, dtype, (&[500, 70], 0), 32, used), 2);
                    assert_eq!(check_scatter(&gpu, dtype, (&[2, 501, 5], 1), 33, used), 3);
                    assert_eq!(check_scatter(&gpu, dtype, (&[3, 500], 1), 1100, used), 4);
                }
            }
        });
        for used in [1, 30, 100_000] {
            assert_eq!(check_scatter(&gpu, DType::F32, (&[100_000], 0), 40_000, used), 9);
        }
    });
}

#[test]
fn sums_take_strided_operands() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let strided =
            |on: &Context, rows| random(on, DType::F32, &[14, rows]).step_by(0, 2)?.transpose(0, 1);
        assert_agrees_with_the_cpu(&gpu, |on| {
            let y = strided(on, 5)?;
            let indices = on.tensor(&[6], &[4, 9, 0, 9, 4, 9])?;
            on.scatter_add(&y, 0, &indices.step_by(0, 2)?, &strided(on, 3)?)?;
            on.add(&on.cumulative_sum(&y, 0)?, &on.cumulative_sum(&y, 1)?)
        });
        assert_eq!((gpu.routes().converted, gpu.routes().decomposed), (0, 0));
    });
}
