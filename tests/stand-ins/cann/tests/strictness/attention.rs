//! Flash attention and rotary embedding.

use std::ffi::CStr;

use crate::support::*;

/// A call of flash attention. Its queries are zero, so each averages the values that it sees.
#[derive(Clone, Copy)]
struct Call {
    layout: &'static CStr,
    heads: i64,
    query: [i64; 4],
    key: [i64; 4],
    bias: usize,
    mask: usize,
    tokens_before: i64,
    tokens_after: i64,
    mode: i64,
    pse_type: i64,
}

const TWO_OVER_THREE: Call = Call {
    layout: c"BNSD",
    heads: 1,
    query: [1, 1, 2, 1],
    key: [1, 1, 3, 1],
    bias: NULL,
    mask: NULL,
    tokens_before: i32::MAX as i64,
    tokens_after: i32::MAX as i64,
    mode: 0,
    pse_type: 1,
};

impl Call {
    /// Keys and values are both 1, 2, 3 and so on, and the scale is a half.
    fn run_with(self, cann: &Cann, query: f64) -> Result<Vec<f64>, i32> {
        let count = |dims: [i64; 4]| dims.iter().product::<i64>();
        let query = cann.input(F32, &self.query, &vec![query; count(self.query) as usize]);
        let values: Vec<_> = (1..=count(self.key)).map(|value| value as f64).collect();
        let key = cann.input(F32, &self.key, &values);
        let out = cann.blank(F32, &self.query);
        let rows = [1, self.heads, self.query[1] * self.query[2] / self.heads, 8];
        let [max, sum] = [(); 2].map(|()| cann.any(F32, &rows));
        let Self { layout, heads, bias, mask, tokens_before, tokens_after, mode, pse_type, .. } =
            self;
        #[rustfmt::skip]
        let code = run!(
            cann, "FlashAttentionScoreV2", query, key, key, bias, NULL, NULL, mask, NULL, NULL,
            NULL, 0.5, 1.0, tokens_before, tokens_after, heads, layout.as_ptr(), 0_i64, mode,
            pse_type, max, sum, NULL, out.handle
        );
        if code == 0 { Ok(cann.read(out)) } else { Err(code) }
    }

    fn run(self, cann: &Cann) -> Result<Vec<f64>, i32> {
        self.run_with(cann, 0.0)
    }
}

#[test]
fn scores_are_scaled_and_heads_are_grouped() {
    let cann = Cann::start();
    // The weights are 2, 4 and 8.
    assert_close(&TWO_OVER_THREE.run_with(&cann, 4_f64.ln()).unwrap(), &[34.0 / 14.0; 2]);
    let bnsd = Call { heads: 4, query: [1, 4, 1, 1], key: [1, 2, 2, 1], ..TWO_OVER_THREE };
    assert_eq!(bnsd.run(&cann).unwrap(), [1.5, 1.5, 3.5, 3.5]);
    let bsnd = Call { layout: c"BSND", query: [1, 1, 4, 1], ..bnsd };
    assert_eq!(bsnd.run(&cann).unwrap(), [2.0, 2.0, 3.0, 3.0]);
    assert_eq!(Call { key: [1, 3, 2, 1], ..bnsd }.run(&cann), Err(561002));
    assert_eq!(Call { query: [1, 4, 1, 513], key: [1, 2, 2, 513], ..bnsd }.run(&cann), Err(561002));
}

#[test]
fn the_bias_is_scaled_unless_pse_type_is_zero() {
    let cann = Cann::start();
    let biased = |dims: &[i64], values: &[f64], pse_type| {
        Call { bias: cann.input(F32, dims, values), pse_type, ..TWO_OVER_THREE }.run(&cann)
    };
    let dims = [1, 1, 1, 3];
    let bias = [0.0, 0.0, 4_f64.ln()];
    assert_close(&biased(&dims, &bias, 0).unwrap(), &[2.5; 2]);
    assert_close(&biased(&dims, &bias, 1).unwrap(), &[2.25; 2]);
    assert!(biased(&dims, &[0.0, 0.0, -INF], 0).unwrap()[0].is_nan());
    assert_eq!(biased(&[1, 3], &bias, 0), Err(561002));
    assert_eq!(Call { pse_type: 0, ..TWO_OVER_THREE }.run(&cann), Err(561002));
}

#[test]
fn true_hides_and_a_hidden_row_is_garbage() {
    let cann = Cann::start();
    let mask = cann.input(BOOL, &[2, 3], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
    let call = Call { mask, ..TWO_OVER_THREE };
    let out = call.run(&cann).unwrap();
    assert!(out[0] == 2.5 && out[1].is_nan(), "{out:?}");

    let bias = cann.input(F32, &[1, 1, 1, 3], &[f32::MIN.into(); 3]);
    assert_eq!(Call { bias, pse_type: 0, ..call }.run(&cann).unwrap()[0], 2.0);
    assert_eq!(Call { mask: cann.any(BOOL, &[1, 3]), ..call }.run(&cann), Err(561002));
    assert_eq!(Call { tokens_after: 0, mode: 1, ..call }.run(&cann).unwrap()[0], 2.5);
    assert_eq!(Call { tokens_after: 0, ..call }.run(&cann), Err(507015));
    cann.assert_violation("outside the band");
}

#[test]
fn causal_modes_need_the_compressed_triangle() {
    let cann = Cann::start();
    let causal = |mask, mode| Call { mask, mode, ..TWO_OVER_THREE }.run(&cann);
    let triangle = cann.blank(BOOL, &[2048, 2048]);
    assert_eq!(causal(triangle.handle, 2), Err(507015));
    cann.assert_violation("diagonal");
    let bytes: Vec<_> = (0..2048 * 2048).map(|i| u8::from(i % 2048 > i / 2048)).collect();
    assert_eq!(cann.upload(triangle.address, &bytes), 0);
    assert_eq!(causal(triangle.handle, 2).unwrap(), [1.0, 1.5]);
    assert_eq!(causal(triangle.handle, 3).unwrap(), [1.5, 2.0]);
    assert_eq!(causal(NULL, 3).unwrap(), [2.0, 2.0]);
    assert_eq!(causal(cann.any(BOOL, &[2, 3]), 2), Err(561002));
}

#[test]
fn a_band_is_counted_from_the_bottom_right() {
    let cann = Cann::start();
    let triangle = cann.blank(BOOL, &[2048, 2048]);
    let bytes: Vec<_> = (0..2048 * 2048).map(|i| u8::from(i % 2048 > i / 2048)).collect();
    assert_eq!(cann.upload(triangle.address, &bytes), 0);
    let band = |tokens_before, tokens_after| {
        let mask = triangle.handle;
        Call { mask, mode: 4, tokens_before, tokens_after, ..TWO_OVER_THREE }.run(&cann)
    };
    assert_eq!(band(0, 0).unwrap(), [2.0, 3.0]);
    assert_eq!(band(1, 0).unwrap(), [1.5, 2.5]);
    assert_eq!(band(1, -1).unwrap(), [1.0, 2.0]);
    assert!(band(-1, 1).unwrap()[1].is_nan());
    for (before, after) in [(0, -1), (9, -3), (-2, 9)] {
        assert_eq!(band(before, after), Err(561002), "{before} and {after}");
    }
    assert_eq!(band(3, 2), Err(561002));
    cann.assert_violation("wider than the scores");
}

#[test]
fn rotation_pairs_halves_or_neighbours() {
    let cann = Cann::start();
    let dims = [1, 1, 1, 4];
    let [x, cos, sin] =
        [[1.0, 2.0, 3.0, 4.0], [10.0; 4], [1.0; 4]].map(|v| cann.input(F32, &dims, &v));
    let out = cann.blank(F32, &dims);
    for (mode, expected) in [(0_i64, [7.0, 16.0, 31.0, 42.0]), (1, [8.0, 21.0, 26.0, 43.0])] {
        assert_eq!(run!(cann, "RotaryPositionEmbedding", x, cos, sin, mode, out.handle), 0);
        assert_eq!(cann.read(out), expected);
    }
    let strided = cann.view(cann.blank(F32, &[8]), &dims, &[8, 8, 8, 2], 0);
    assert_eq!(run!(cann, "RotaryPositionEmbedding", x, cos, sin, 0_i64, strided), 161002);

    // 17 * 17 is not a `bf16`, but what the difference leaves of it is.
    let [x, out] = [(); 2].map(|()| cann.tensor(BF16, &[1, 1, 1, 2], &[17.0, 18.0]));
    let [cos, sin] = [17.0, 16.0].map(|value| cann.input(BF16, &[1, 1, 1, 2], &[value; 2]));
    assert_eq!(run!(cann, "RotaryPositionEmbedding", x.handle, cos, sin, 0_i64, out.handle), 0);
    assert_eq!(cann.read(out)[0], 1.0);
}

#[test]
fn rotation_keeps_to_its_shapes() {
    let cann = Cann::start();
    for (x, table, mode, code) in [
        ([2, 3, 4, 16], [2, 3, 1, 16], 0_i64, 0),
        ([2, 3, 4, 16], [2, 3, 1, 16], 1, 561002),
        ([2, 3, 4, 16], [1, 3, 4, 16], 0, 561002),
        ([1, 1, 1, 896], [1, 1, 1, 896], 0, 561002),
        ([40, 2, 25, 2], [1, 2, 1, 2], 1, 561002),
        ([4, 4, 2, 16], [1, 1, 2, 16], 0, 0),
        ([4, 5, 2, 16], [1, 1, 2, 16], 0, 561002),
        ([2, 2, 9, 8], [1, 1, 9, 8], 0, 561002),
    ] {
        let [input, cos] = [x, table].map(|dims| cann.any(F32, &dims));
        let actual = run!(cann, "RotaryPositionEmbedding", input, cos, cos, mode, input);
        assert_eq!(actual, code, "{x:?} with {table:?} in mode {mode}");
    }
}
