//! Sorting and top-k.

use tensorhal::{Context, DType, Order};

use crate::accelerator::random;
use crate::{assert_runs_on, npu, on_stand_in};

#[test]
fn a_sort_or_a_top_k_takes_two_of_the_vendors_sorts_in_f32_and_otherwise_one() {
    let keys = ["EqTensor", "SWhere", "Add", "Cast"];
    on_stand_in(|cann| {
        for (dtype, operators) in [
            (DType::F32, [&keys[..], &["Sort", "Gather", "Sort", "Gather", "Gather"]].concat()),
            (DType::BF16, [&keys[..], &["EqTensor", "SWhere", "Sort", "Gather"]].concat()),
            (DType::I32, vec!["Sort"]),
        ] {
            let x = |on: &Context| {
                let spread = on.mul_scalar(&random(on, DType::F32, &[3, 100]), 9.0).unwrap();
                [on.cast(&spread, dtype).unwrap()]
            };
            assert_runs_on(cann, &operators, x, |on, [x]| Ok(on.sort(x, 0, Order::Ascending)?.1));
            let copies = match dtype {
                DType::F32 => 0,
                DType::BF16 => 1,
                _ => 2,
            };
            let operators = [operators, vec!["InplaceCopy"; copies]].concat();
            assert_runs_on(cann, &operators, x, |on, [x]| Ok(on.top_k(x, -1, 5)?.0));
        }
    });
}

#[test]
fn nan_is_largest_the_zeros_tie_and_values_keep_their_bits() {
    const INFINITY: f32 = f32::INFINITY;
    on_stand_in(|_| {
        let npu = npu();
        for (dtype, largest) in
            [(DType::F32, f32::MAX), (DType::F16, 65504.0), (DType::BF16, 3.389_531_4e38)]
        {
            let values =
                [f32::NAN, 0.0, INFINITY, -0.0, -f32::NAN, largest, -INFINITY, 0.0, INFINITY];
            let x = npu.cast(&npu.tensor(&[9], &values).unwrap(), dtype).unwrap();
            for (order, expected) in [
                (Order::Ascending, [6, 1, 3, 7, 5, 2, 8, 0, 4]),
                (Order::Descending, [0, 4, 2, 8, 5, 1, 3, 7, 6]),
            ] {
                let (sorted, indices) = npu.sort(&x, 0, order).unwrap();
                assert_eq!(indices.to_vec::<i64>().unwrap(), expected, "{dtype} {order:?}");
                let gathered = npu.gather(&x, 0, &indices).unwrap();
                assert_eq!(sorted.to_bytes().unwrap(), gathered.to_bytes().unwrap());
            }
        }
        assert_eq!(npu.declines(), []);
    });
}
