//! The clauses of `convolution`.

use super::prelude::*;

pub(crate) fn convolution(list: &mut Vec<ClauseCase>) {
    for dtype in FLOATS {
        // Mostly positive, so that no sum cancels.
        let of = |x: &[usize], weight: &[usize]| {
            ClauseCase::new(json!({"groups": x[1] / weight[1]}))
                .with("x", dtype, x, |at| 0.5 + noise(1, at))
                .with("weight", dtype, weight, |at| 0.5 + noise(2, at))
        };
        let biased = |x: &[usize], weight: &[usize]| of(x, weight).any("bias", dtype, &weight[..1]);
        // Each option alone and with the others, and never alike on the two axes.
        let options = [("stride", [2, 3]), ("padding", [1, 4]), ("dilation", [3, 2])];
        for choice in 0..8 {
            let chosen =
                options.iter().enumerate().filter(|&(option, _)| is_chosen(choice, option));
            let mut cases = [biased(&[2, 3, 8, 9], &[4, 3, 2, 3]), of(&[2, 3, 11], &[4, 3, 3])];
            for (_, &(name, [down, across])) in chosen {
                let [planar, linear] = cases;
                cases =
                    [planar.option(name, vec![down, across]), linear.option(name, vec![across])];
            }
            list.extend(cases.map(|case| case.about("stride, padding and dilation")));
        }
        for (channels, filters, groups) in [(6, 4, 2), (4, 6, 2), (5, 5, 5), (3, 6, 3), (17, 33, 1)]
        {
            for taps in [1, 3] {
                let weight = [filters, channels / groups, taps, taps];
                let case = biased(&[2, channels, 4, 5], &weight).about("groups");
                list.extend([case.clone(), case.clone().option("padding", vec![1, 1])]);
                list.push(case.option("stride", vec![2, 2]));
            }
        }
        let widths =
            LENGTHS.map(|width| biased(&[1, 2, width], &[3, 2, 3]).option("padding", vec![1]));
        list.extend(widths.map(|case| case.about("sizes")));
        list.push(of(&[1, 2, 5, 4], &[3, 2, 5, 4]).about("a weight as large as the input"));
        list.extend(
            biased(&[2, 3, 4, 5], &[2, 3, 2, 3]).option("padding", vec![1, 1]).in_each_layout(&[]),
        );
        let infinite = of(&[1, 1, 4], &[2, 1, 2]).cycle(
            "weight",
            dtype,
            &[2, 1, 2],
            &[INFINITY, 1.0, 1.0, 2.0],
        );
        list.push(
            infinite.option("padding", vec![1]).about("the padding is multiplied like any value"),
        );
        let large = 4.0 / epsilon(if dtype == F32 { F16 } else { dtype });
        let unrounded = of(&[1, 1, 3], &[1, 1, 2])
            .cycle("x", dtype, &[1, 1, 3], &[1.0, large, 0.5])
            .cycle("weight", dtype, &[1, 1, 2], &[1.0])
            .cycle("bias", dtype, &[1], &[-large]);
        list.push(unrounded.assume_stable().about("the sum is not rounded before its bias"));
        if dtype == F32 {
            list.push(of(&[1, 1, LARGE + 1], &[1, 1, 2]).large());
        }
    }
}
