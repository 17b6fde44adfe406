//! The clauses of `matmul` and `linear`.

use tensorhal::Activation;

use super::prelude::*;

/// Rows, depth and columns: each length in each place, vectors on either side, and whole tiles.
fn sizes() -> Vec<[usize; 3]> {
    let each = LENGTHS.iter().flat_map(|&it| [[it, 5, 3], [3, it, 6], [2, 5, it]]);
    let vectors = [[1, 1, 1], [1, 9, 1], [9, 1, 9], [1, 70, 33], [33, 70, 1], [2, 0, 3]];
    each.chain(vectors)
        .chain([[4, 4, 4], [16, 16, 16], [64, 64, 64], [65, 67, 69], [131, 40, 133]])
        .collect()
}

/// Sizes that tend to have kernels of their own.
const FAST_PATHS: [[usize; 3]; 3] = [[16, 16, 16], [1, 9, 5], [5, 9, 1]];
const LARGE_SIZES: [[usize; 3]; 3] = [[LARGE, 1, 1], [1, 1, LARGE], [1, LARGE, 1]];

/// Small whole numbers, so that a sum of `LARGE` products is exact in any order.
fn whole(at: usize) -> f64 {
    (1.0 + 2.0 * noise(1, at)).round()
}

/// The cases that both operations have. `of` takes `a [2, 2]`, and each column of `b`.
fn limits(dtype: DType, of: impl Fn(&[f64], &[f64]) -> ClauseCase) -> Vec<ClauseCase> {
    let fine = 1.0 + epsilon(dtype);
    let most = largest(dtype);
    let mut list = vec![
        of(&[0.0, 1.0, 2.0, 1.0], &[INFINITY, 1.0]).about("0 times infinity is NaN"),
        of(&[NAN, 1.0, 2.0, 1.0], &[0.0, 1.0]).about("NaN spoils its own row, even times 0"),
        of(&[fine, 1.0, 1.0, fine], &[1.0, -1.0]).about("every bit of the inputs counts"),
    ];
    if dtype == F16 {
        list.push(of(&[most, most, 1.0, 2.0], &[4.0, -3.5]).about("products are wider than f16"));
    } else {
        list.push(of(&[1e-15, 2e-15, 3e-15, 1e-15], &[1e-9, 2e-9]).about("small magnitudes"));
        list.push(of(&[1e20, 2e20, 3e20, 1e20], &[1e9, 2e9]).about("large magnitudes"));
    }
    list.into_iter().map(ClauseCase::assume_stable).collect()
}

pub(crate) fn matmul(list: &mut Vec<ClauseCase>) {
    let of = |dtype, a_batch: &[usize], b_batch: &[usize], [rows, depth, columns]: [usize; 3]| {
        let case = ClauseCase::new(json!({})).any("a", dtype, &[a_batch, &[rows, depth]].concat());
        case.any("b", dtype, &[b_batch, &[depth, columns]].concat())
    };
    let batches = broadcasting_to(&[2, 3]);
    let pairs = batches.iter().flat_map(|a| batches.iter().map(move |b| (&a[..], &b[..])));
    let deeper: [(&[usize], &[usize]); 4] = [
        (&[2, 1, 2], &[3, 1]),
        (&[3, 3], &[3]),
        (&[67], &[67]),
        (&[2, 1, 2, 1, 2, 2], &[2, 2, 1, 2, 1, 2]),
    ];
    let pairs: Vec<_> = pairs.chain(deeper).collect();
    for dtype in FLOATS {
        list.extend(sizes().into_iter().map(|sizes| of(dtype, &[], &[], sizes).about("sizes")));
        let batched = pairs.iter().map(|(a, b)| of(dtype, a, b, [2, 4, 5]));
        list.extend(batched.map(|case| case.about("leading axes broadcast")));
        list.extend(of(dtype, &[2, 3], &[2, 3], [3, 4, 5]).in_each_layout(&[]));
        // Enough products to fill a vector with one each, and one `b` for them all.
        for b_batch in [&[][..], &[1, 1, 1]] {
            list.extend(of(dtype, &[4, 5], b_batch, [2, 3, 2]).in_each_layout(&[]));
        }
        for sizes in FAST_PATHS {
            list.extend(of(dtype, &[], &[], sizes).in_each_layout(&[]));
        }
        list.push(of(dtype, &[], &[], [5, 5, 5]).alias("b", "a").about("one tensor on both sides"));
        list.extend(limits(dtype, |a, b| {
            ClauseCase::new(json!({})).cycle("a", dtype, &[2, 2], a).with(
                "b",
                dtype,
                &[2, 3],
                |at| b[at / 3],
            )
        }));
    }
    for [rows, depth, columns] in LARGE_SIZES {
        let case = ClauseCase::new(json!({})).with("a", F32, &[rows, depth], whole);
        list.push(
            case.with("b", F32, &[depth, columns], |at| whole(at + 1)).assume_stable().large(),
        );
    }
}

pub(crate) fn linear(list: &mut Vec<ClauseCase>) {
    let of = |dtype, batch: &[usize], [rows, depth, width]: [usize; 3]| {
        let case = ClauseCase::new(json!({})).any("x", dtype, &[batch, &[rows, depth]].concat());
        case.any("weight", dtype, &[width, depth])
    };
    for dtype in FLOATS {
        let biased =
            |batch, sizes: [usize; 3]| of(dtype, batch, sizes).any("bias", dtype, &[sizes[2]]);
        let mut all: Vec<_> =
            sizes().into_iter().map(|it| biased(&[], it).about("sizes")).collect();
        let batches: [&[usize]; 4] = [&[1], &[3], &[2, 1, 3], &[2, 2, 1, 2, 2, 2]];
        all.extend(batches.map(|batch| biased(batch, [2, 4, 5]).about("leading axes")));
        all.extend(biased(&[2], [3, 4, 5]).in_each_layout(&[]));
        all.extend(
            FAST_PATHS.into_iter().flat_map(|sizes| of(dtype, &[], sizes).in_each_layout(&[])),
        );
        all.extend(
            [[1, 4, 5], [3, 4, 1]].map(|sizes| biased(&[3], sizes).about("batches of vectors")),
        );
        all.extend(limits(dtype, |x, weight| {
            ClauseCase::new(json!({})).cycle("x", dtype, &[2, 2], x).cycle(
                "weight",
                dtype,
                &[3, 2],
                weight,
            )
        }));
        for kind in Activation::ALL {
            // A 16-bit type would round the product to `large`, and the bias would then leave 0.
            let large = 4.0 / epsilon(if dtype == F32 { F16 } else { dtype });
            let unrounded = ClauseCase::new(json!({}))
                .cycle("x", dtype, &[2, 2], &[large, 1.0, large, 0.5])
                .cycle("weight", dtype, &[3, 2], &[1.0])
                .cycle("bias", dtype, &[3], &[-large]);
            let far = biased(&[], [3, 4, 5]).cycle("bias", dtype, &[5], &[120.0, -120.0, 0.0, NAN]);
            let each = [
                of(dtype, &[], [3, 4, 5]).about("each activation, without a bias"),
                biased(&[], [17, 24, 19]).about("the activation follows the bias"),
                biased(&[], [1, 16, 16]).about("the activation follows the bias"),
                far.about("the activation far from 0, and of NaN"),
                unrounded
                    .assume_stable()
                    .about("the sum is not rounded before its bias and activation"),
            ];
            all.extend(each.map(|case| case.option("activation", kind.name())));
        }
        // Only this way does a product get `transpose_b` with any layout, or an output in `f32`.
        list.extend(all.into_iter().flat_map(|case| [case.clone(), case.unfused()]));
    }
    for [rows, depth, width] in LARGE_SIZES {
        let case = ClauseCase::new(json!({})).with("x", F32, &[rows, depth], whole);
        list.push(
            case.with("weight", F32, &[width, depth], |at| whole(at + 1)).assume_stable().large(),
        );
    }
}
