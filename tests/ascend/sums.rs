//! Cumulative sums, and adding slices by index.

use tensorhal::{Context, DType};

use crate::accelerator::random;
use crate::{assert_runs_on, on_stand_in};

#[test]
fn a_cumulative_sum_is_one_operator_and_sixteen_bits_are_widened() {
    on_stand_in(|cann| {
        for (dtype, operators) in [
            (DType::F32, &["CumsumV2"][..]),
            (DType::I64, &["CumsumV2"]),
            (DType::BF16, &["Cast", "CumsumV2", "Cast"]),
        ] {
            let ones = |on: &Context| [on.ones(&[600, 2], dtype).unwrap()];
            assert_runs_on(cann, operators, ones, |on, [x]| on.cumulative_sum(x, 0));
        }
    });
}

#[test]
fn slices_are_added_in_place_by_one_operator() {
    on_stand_in(|cann| {
        for (is_transposed, operators) in
            [(false, &["IndexAdd"][..]), (true, &["InplaceCopy", "IndexAdd"])]
        {
            let inputs = |on: &Context| {
                let [table, source] = [[3, 5], [3, 3]].map(|shape| random(on, DType::F32, &shape));
                let source = if is_transposed { source.transpose(0, 1).unwrap() } else { source };
                [table.slice(1, 1..).unwrap(), on.tensor(&[3], &[3, 0, 3]).unwrap(), source]
            };
            assert_runs_on(cann, operators, inputs, |on, [table, indices, source]| {
                on.scatter_add(table, 1, indices, source).map(|()| table.clone())
            });
        }
    });
}
