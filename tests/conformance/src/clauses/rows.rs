//! The clauses of the norms, `residual_add` and `rope`.

use super::prelude::*;

pub(crate) fn layer_norm(list: &mut Vec<ClauseCase>) {
    norm(list, &["residual", "beta", "bias"]);
}

pub(crate) fn rms_norm(list: &mut Vec<ClauseCase>) {
    norm(list, &["residual"]);
}

/// Adds those of `names` that `choice` has: in `shape`, or if they are biases, in its last axis.
fn with_slots(
    case: ClauseCase,
    dtype: DType,
    shape: &[usize],
    names: &[&'static str],
    choice: usize,
) -> ClauseCase {
    let chosen = names.iter().enumerate().filter(|&(slot, _)| is_chosen(choice, slot));
    chosen.fold(case, |case, (_, &name)| {
        let is_vector = name == "beta" || name.ends_with("bias");
        case.any(name, dtype, if is_vector { &shape[shape.len() - 1..] } else { shape })
    })
}

fn norm(list: &mut Vec<ClauseCase>, optional: &[&'static str]) {
    let every_slot = (1 << optional.len()) - 1;
    let of = |dtype, shape: &[usize], choice| {
        let case = ClauseCase::new(json!({"eps": 0.01, "store_sum": choice == every_slot}));
        let case = case.any("x", dtype, shape).any("gamma", dtype, &shape[shape.len() - 1..]);
        with_slots(case, dtype, shape, optional, choice)
    };
    for dtype in FLOATS {
        for choice in 0..=every_slot {
            for (shape, store_sum) in ODD_AND_ROUND.iter().flat_map(|it| [(it, false), (it, true)])
            {
                let case = of(dtype, shape, choice).option("store_sum", store_sum);
                list.push(case.option("eps", 1e-5).about("each choice of optional operands"));
            }
        }
        for choice in [0, every_slot] {
            for shape in shapes(1).into_iter().chain([vec![2, 4100]]) {
                // Few values may be nearly equal, but this `eps` keeps their errors from growing.
                list.push(of(dtype, &shape, choice).assume_stable().about("ranks and sizes"));
            }
            list.extend(
                of(dtype, &ODD_AND_ROUND[usize::from(choice == 0)], choice).in_each_layout(&[]),
            );
        }
        for (choice, store_sum) in [(0, false), (1, false), (1, true), (every_slot, true)] {
            list.push(of(dtype, &[3, 128], choice).option("store_sum", store_sum).reduced());
        }
        if dtype == F16 {
            let offset =
                of(dtype, &[3, 64], 1).with("x", dtype, &[3, 64], |at| 24.0 + noise(1, at));
            list.push(offset.reduced().about("at reduced precision the sum may be rounded"));
        }
        let squares = of(dtype, &[2, 64], 0).with("x", dtype, &[2, 64], |at| 3e4 * noise(1, at));
        list.push(squares.reduced().about("at reduced precision the moments are still in f32"));
        let scaled = |scale: f64, eps: f64| {
            let case = of(dtype, &[3, 33], 0).option("eps", eps);
            case.with("x", dtype, &[3, 33], |at| scale * noise(1, at))
        };
        for (scale, eps) in
            [(1.0, 4.0), (3e-3, 1e-5), (1e-3, 1e-6), (1e-3, 1e-12), (2e-6, 1e-12), (1e-3, 0.0)]
        {
            list.push(scaled(scale, eps).about("eps is added inside the root"));
        }
        list.push(scaled(largest(dtype).min(1e16), 1e-5).about("large magnitudes"));
        let rows = |value: &dyn Fn(usize, usize) -> f64| {
            of(dtype, &[3, 16], 0)
                .option("eps", 1e-5)
                .with("x", dtype, &[3, 16], |at| value(at / 16, at))
        };
        let constant = rows(&|row, at| [0.0, 2.0, noise(1, at)][row]);
        let beta = optional.iter().filter(|&&name| name == "beta");
        let constant = beta.fold(constant, |case, name| case.any(name, dtype, &[16]));
        list.push(constant.assume_stable().about("a row without variance"));
        let spoilt = rows(&|_, at| if at == 21 { NAN } else { noise(1, at) });
        list.push(spoilt.about("NaN spoils its own row alone"));
        // The mean of 16 whole numbers is exact, and the mean of their squares is not.
        let far = rows(&|_, at| 0.5 / epsilon(dtype).max(1e-4) + (4.0 * noise(1, at)).round());
        list.push(far.assume_stable().about("the variance is taken from deviations"));
        let aliased = of(dtype, &[3, 5], 1).alias("residual", "x");
        list.push(aliased.about("one tensor as input and residual"));
    }
    list.extend(
        [[1, LARGE], [LARGE, 2]].map(|shape| of(F32, &shape, 0).option("eps", 0.5).large()),
    );
}

pub(crate) fn residual_add(list: &mut Vec<ClauseCase>) {
    const OPTIONAL: [&str; 3] = ["attn_output", "attn_bias", "final_bias"];
    // Between them they fill each slot of the kernel, alone and with the others.
    let formulas = [
        json!({"mp_size": 3, "add_bias": true}),
        json!({"mp_size": 3, "mlp_after_attn": true, "pre_layer_norm": true}),
        json!({"mp_size": 3, "mlp_after_attn": true}),
        json!({"mp_size": 2}),
        json!({"mp_size": 1, "mlp_after_attn": true, "pre_layer_norm": true}),
    ];
    let of = |dtype, shape: &[usize], formula: &Value, choice| {
        let case = ClauseCase::new(formula.clone()).any("hidden", dtype, shape);
        with_slots(case.any("residual", dtype, shape), dtype, shape, &OPTIONAL, choice)
    };
    let in_place = |mut case: ClauseCase| {
        case.setup.in_place = true;
        case
    };
    for dtype in FLOATS {
        for (formula, choice) in formulas.iter().flat_map(|it| (0..8).map(move |slots| (it, slots)))
        {
            let case =
                of(dtype, &[2, 3, 5], formula, choice).about("each choice of optional operands");
            list.extend([case.clone(), in_place(case)]);
        }
        for (formula, shape) in formulas.iter().zip(ODD_AND_ROUND) {
            let full = of(dtype, &shape, formula, 7);
            list.extend(full.clone().in_each_layout(&[]));
            list.extend(
                [1, 8, 1000].map(|ranks| full.clone().option("mp_size", ranks).about("ranks")),
            );
            for name in ["hidden", "attn_output"] {
                let aliased = in_place(full.clone().alias(name, "residual"));
                list.push(aliased.about("the output is the very same view as two inputs"));
            }
        }
        list.extend(in_place(of(dtype, &[2, 3, 5], &formulas[0], 0)).in_each_layout(&["residual"]));
        let sizes = shapes(1).into_iter().map(|shape| of(dtype, &shape, &formulas[0], 7));
        list.extend(sizes.map(|case| case.about("ranks and sizes")));
        let large = 4.0 / epsilon(if dtype == F32 { F16 } else { dtype });
        let cancelling = of(dtype, &[2, 8], &formulas[3], 0)
            .cycle("hidden", dtype, &[2, 8], &[-large / 2.0])
            .cycle("residual", dtype, &[2, 8], &[large])
            .cycle("final_bias", dtype, &[8], &[1.0, 0.5]);
        list.push(cancelling.assume_stable().about("the sum is rounded once"));
    }
    list.push(of(F32, &[LARGE, 1], &formulas[0], 7).large());
}

pub(crate) fn rope(list: &mut Vec<ClauseCase>) {
    let of = |dtype, shape: [usize; 4], pairs, rows: usize| {
        let anywhere = |at| ((1.0 + noise(3, at)) / 2.0 * rows as f64).floor();
        let position = |at| if at == 0 { (rows - 1) as f64 } else { anywhere(at) };
        ClauseCase::new(json!({}))
            .any("x", dtype, &shape)
            .any("cos", dtype, &[rows, pairs])
            .any("sin", dtype, &[rows, pairs])
            .with("positions", I64, &[shape[0], shape[2]], position)
    };
    for dtype in FLOATS {
        let mut all = Vec::new();
        let heads =
            [(2, 1), (7, 3), (7, 1), (8, 2), (16, 8), (64, 32), (80, 10), (130, 65), (600, 300)];
        for (size, pairs) in heads {
            all.push(of(dtype, [2, 3, 4, size], pairs, 9).about("the first 2R are rotated"));
        }
        for shape in [[1, 1, 1, 8], [3, 2, 1, 8], [3, 3, 3, 8], [1, 33, 2, 8], [2, 1, 257, 8]] {
            all.push(of(dtype, shape, 4, 300).about("sizes"));
        }
        all.extend([64, 128].map(|size| of(dtype, [2, 3, 4, size], size / 2, 9).reduced()));
        let plain = of(dtype, [2, 3, 4, 8], 3, 9);
        for (index_dtype, batches) in INDICES.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
            let positions = [8.0, 0.0, 3.0, 3.0, 5.0, 1.0, 0.0, 7.0];
            let case = plain.clone().cycle("positions", index_dtype, &[batches, 4], &positions);
            all.push(case.about("positions for each batch, or for all"));
        }
        all.push(
            plain.clone().any("cos", F32, &[9, 3]).any("sin", F32, &[9, 3]).about("tables in f32"),
        );
        let rest = |at| if at % 8 < 6 { noise(1, at) } else { [INFINITY, NAN][at % 2] };
        all.push(
            plain.clone().with("x", dtype, &[2, 3, 4, 8], rest).about("the rest is only copied"),
        );
        all.extend(plain.in_each_layout(&[]));
        all.extend(subset_for(of(dtype, [2, 3, 1, 16], 8, 9).in_each_layout(&[]), dtype, 0));
        list.extend(all.into_iter().flat_map(|it| [it.clone(), it.option("interleaved", true)]));
    }
    list.push(of(F32, [1, 1, 4, 2], 1, LARGE).large());
    list.push(of(F32, [1, 1, LARGE, 2], 1, 9).large());
}
