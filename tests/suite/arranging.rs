//! Padding, stacking, splitting, sorting, and gathering or adding by index.

use tensorhal::{DType, ErrorKind, Format, Order, Padding};

use crate::support::*;

#[test]
fn each_kind_of_padding_gives_what_numpy_gives_corners_included() {
    #[rustfmt::skip]
    let expected = [
        (Padding::Constant(9.0), [9, 9, 9, 9, 9, 9,  9, 9, 0, 1, 2, 9,  9, 9, 3, 4, 5, 9]),
        (Padding::Reflect,       [5, 4, 3, 4, 5, 4,  2, 1, 0, 1, 2, 1,  5, 4, 3, 4, 5, 4]),
        (Padding::Replicate,     [0, 0, 0, 1, 2, 2,  0, 0, 0, 1, 2, 2,  3, 3, 3, 4, 5, 5]),
    ];
    for context in devices() {
        for format in [Format::Nd, Format::Nz] {
            let x = context.to_format(&counting(context, &[1, 2, 3]), format).unwrap();
            for (padding, values) in expected {
                let y = context.pad(&x, &[[1, 0], [2, 1]], padding).unwrap();
                assert_eq!(
                    (y.shape(), floats(&y)),
                    (&[1, 3, 6][..], values.map(|it| it as f32).to_vec())
                );
            }
        }
    }
}

#[test]
fn padding_that_has_nothing_to_copy_is_refused() {
    let cpu = cpu();
    let x = counting(&cpu, &[3]);
    let empty = counting(&cpu, &[0]);
    assert_eq!(floats(&cpu.pad(&empty, &[[1, 1]], Padding::Constant(2.0)).unwrap()), [2.0; 2]);
    assert_refused(cpu.pad(&x, &[[0, 3]], Padding::Reflect), ErrorKind::InvalidOption, "axis of 3");
    assert_refused(
        cpu.pad(&empty, &[[1, 0]], Padding::Replicate),
        ErrorKind::InvalidOption,
        "axis of 0",
    );
    assert_refused(
        cpu.pad(&x, &[[1, 1]; 2], Padding::Reflect),
        ErrorKind::InvalidShape,
        "2 widths",
    );
    assert_refused(
        cpu.pad(&x, &[[usize::MAX; 2]], Padding::Replicate),
        ErrorKind::OutOfMemory,
        "too large",
    );
}

#[test]
fn a_split_gives_views_that_stack_again() {
    let cpu = cpu();
    let x = counting(&cpu, &[2, 5]);
    let parts = x.split(-1, &[2, 0, 1, 2]).unwrap();
    cpu.fill(&parts[2], -1.0).unwrap();
    assert_eq!(floats(&x), [0.0, 1.0, -1.0, 3.0, 4.0, 5.0, 6.0, -1.0, 8.0, 9.0]);
    let stacked = cpu.stack(&[&parts[0], &parts[3]], 0).unwrap();
    assert_eq!(stacked.shape(), [2, 2, 2]);
    assert_eq!(floats(&stacked), [0.0, 1.0, 5.0, 6.0, 3.0, 4.0, 8.0, 9.0]);
    assert_refused(x.split(1, &[2, 2]), ErrorKind::InvalidShape, "a sum of 5");
    assert_refused(x.split(1, &[usize::MAX, 6]), ErrorKind::InvalidShape, "a sum of 5");
    assert_refused(cpu.stack(&[&parts[0], &parts[2]], 1), ErrorKind::InvalidShape, "part 1");
    assert_refused(cpu.stack(&[], 0), ErrorKind::InvalidShape, "none");
}

#[test]
fn elements_are_gathered_from_any_view_and_each_index_is_checked_against_its_axis() {
    for context in &Vec::from_iter(contexts()) {
        // Its rows are 1 5 9 and 3 7 11.
        let x = counting(context, &[3, 4])
            .transpose(0, 1)
            .unwrap()
            .slice(0, 1..)
            .unwrap()
            .step_by(0, 2)
            .unwrap();
        let indices = |shape: &[usize], values: &[i32]| context.tensor(shape, values).unwrap();
        let gather = |axis, indices| context.gather_elements(&x, axis, &indices);
        assert_eq!(
            floats(&gather(1, indices(&[2, 2], &[2, 2, 0, 1])).unwrap()),
            [9.0, 9.0, 3.0, 7.0]
        );
        assert_eq!(floats(&gather(0, indices(&[1, 2], &[1, 0])).unwrap()), [3.0, 5.0]);
        assert_eq!(gather(1, indices(&[2, 0], &[])).unwrap().shape(), [2, 0]);
        // The place that this would give lies within the storage.
        assert_refused(
            gather(0, indices(&[1, 1], &[2])),
            ErrorKind::InvalidIndex,
            "from 0 to 1, got 2",
        );
        assert_refused(
            gather(1, indices(&[3, 1], &[0; 3])),
            ErrorKind::InvalidShape,
            "within [2, 3]",
        );
        assert_refused(gather(1, indices(&[2], &[0; 2])), ErrorKind::InvalidShape, "within [2, 3]");
    }
}

#[test]
fn a_scatter_add_rounds_once_keeps_a_nan_to_its_place_and_writes_nothing_on_an_error() {
    for context in contexts() {
        // In bf16, 256 + 1 is 256.
        let totals = context.full(&[3], DType::BF16, 256.0).unwrap();
        let values = array(DType::BF16, &[9], [f64::NAN].into_iter().chain([1.0; 8]));
        let values = values.upload(&context).unwrap();
        let mut bins = [2i64; 9];
        bins[0] = 0;
        context.scatter_add(&totals, 0, &context.tensor(&[9], &bins).unwrap(), &values).unwrap();
        assert_eq!(format!("{:?}", floats(&totals)), "[NaN, 256.0, 264.0]");

        bins[8] = 3;
        let refused =
            context.scatter_add(&totals, 0, &context.tensor(&[9], &bins).unwrap(), &values);
        assert_refused(refused, ErrorKind::InvalidIndex, "3 at element 8");
        assert_eq!(floats(&totals)[1..], [256.0, 264.0]);
    }
}

#[test]
fn integers_sort_and_sum_exactly_up_to_their_limits() {
    let values = [i64::MAX, 0, i64::MIN, i64::MAX - 1, -1, i64::MAX, i64::MIN + 1];
    for context in contexts() {
        let x = context.tensor(&[7], &values).unwrap();
        let orders =
            [(Order::Ascending, [2, 6, 4, 1, 3, 0, 5]), (Order::Descending, [0, 5, 3, 1, 4, 6, 2])];
        for (order, expected) in orders {
            let (sorted, indices) = context.sort(&x, 0, order).unwrap();
            assert_eq!(indices.to_vec::<i64>().unwrap(), expected, "{context:?}");
            assert_eq!(sorted.to_vec::<i64>().unwrap(), expected.map(|at| values[at as usize]));
        }
        let sums = context.cumulative_sum(&x, 0).unwrap().to_vec::<i64>().unwrap();
        assert_eq!(sums, [i64::MAX, i64::MAX, -1, i64::MAX - 2, i64::MAX - 3, -5, i64::MAX - 3]);
        assert_refused(
            context.top_k(&x, 0, 8),
            ErrorKind::InvalidOption,
            "k: expected at most 7, got 8",
        );
    }
}
