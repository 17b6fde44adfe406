//! Dropout within flash attention.

use std::ffi::CStr;

use crate::process::passes_in_child;
use crate::support::*;

/// A call whose scores are equal and whose values are one-hot, so that it returns its weights.
#[derive(Clone, Copy)]
struct Call {
    layout: &'static CStr,
    /// `[B, N, Sq, Skv]`. All heads share one head of keys.
    scores: [i64; 4],
    mask: usize,
    keep_probability: f64,
}

const ONE_ROW: Call =
    Call { layout: c"BNSD", scores: [1, 1, 1, 8], mask: NULL, keep_probability: 0.5 };

impl Call {
    fn masked(self, cann: &Cann, bytes: &[u8]) -> Self {
        let values: Vec<_> = bytes.iter().copied().map(f64::from).collect();
        Self { mask: cann.input(U8, &[bytes.len() as i64], &values), ..self }
    }

    /// The weights in the layout of the output, as multiples of what they are without dropout.
    fn factors(self, cann: &Cann) -> Result<Vec<f64>, i32> {
        let Self { layout, scores: [batch, heads, queries, keys], mask, keep_probability } = self;
        let dims = |heads, length| {
            if layout == c"BNSD" {
                [batch, heads, length, keys]
            } else {
                [batch, length, heads, keys]
            }
        };
        let zeros = vec![0.0; (batch * heads * queries * keys) as usize];
        let query = cann.input(F32, &dims(heads, queries), &zeros);
        let one_hot: Vec<_> =
            (0..batch * keys * keys).map(|i| f64::from(i % keys == i / keys % keys)).collect();
        let key = cann.input(F32, &dims(1, keys), &one_hot);
        let out = cann.blank(F32, &dims(heads, queries));
        let [max, sum] = [(); 2].map(|()| cann.blank(F32, &[batch, heads, queries, 8]));
        #[rustfmt::skip]
        let code = run!(
            cann, "FlashAttentionScoreV2", query, key, key, NULL, mask, NULL, NULL, NULL, NULL,
            NULL, 1.0, keep_probability, 0_i64, 0_i64, heads, layout.as_ptr(), 0_i64, 0_i64, 1_i64,
            max.handle, sum.handle, NULL, out.handle
        );
        if code != 0 {
            return Err(code);
        }
        assert!(cann.read(sum).iter().all(|&sum| sum == keys as f64), "sums precede dropout");
        Ok(cann.read(out).iter().map(|weight| weight * keys as f64).collect())
    }

    fn kept(self, cann: &Cann) -> Vec<usize> {
        let factors = self.factors(cann).unwrap();
        (0..factors.len()).filter(|&position| factors[position] != 0.0).collect()
    }
}

#[test]
fn a_one_keeps_and_scales_from_the_lowest_bit_up() {
    let cann = Cann::start();
    let call = Call { keep_probability: 0.25, ..ONE_ROW }.masked(&cann, &[0b0000_1101]);
    assert_eq!(call.factors(&cann).unwrap(), [4.0, 0.0, 4.0, 4.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(ONE_ROW.masked(&cann, &[0]).factors(&cann).unwrap(), [0.0; 8]);
}

#[test]
fn bits_run_on_through_rows_heads_and_batches_in_either_layout() {
    let cann = Cann::start();
    let bytes = [0b0000_1000, 0b0000_0001, 0b0000_0001, 0b1000_0000];
    let call = Call { scores: [2, 2, 2, 3], ..ONE_ROW }.masked(&cann, &bytes);
    assert_eq!(call.kept(&cann), [3, 8, 16]);
    assert_eq!(Call { layout: c"BSND", ..call }.kept(&cann), [5, 6, 19]);
}

#[test]
fn the_mask_alone_decides_whether_there_is_dropout() {
    let cann = Cann::start();
    assert_eq!(ONE_ROW.factors(&cann).unwrap(), [1.0; 8]);
    assert_eq!(Call { keep_probability: 1.0, ..ONE_ROW }.masked(&cann, &[2]).kept(&cann), [1]);
}

#[test]
fn the_mask_and_the_probability_keep_to_their_limits() {
    let cann = Cann::start();
    let nine_scores = Call { scores: [1, 1, 3, 3], ..ONE_ROW };
    let refusal = |call: Call| call.factors(&cann).err();
    let with_mask = |dtype, dims| refusal(Call { mask: cann.any(dtype, dims), ..nine_scores });
    assert_eq!(with_mask(U8, &[2]), None);
    assert_eq!(with_mask(U8, &[48]), None);
    assert_eq!(with_mask(U8, &[1]), Some(561002));
    assert_eq!(with_mask(U8, &[3, 3]), Some(161002));
    assert_eq!(with_mask(BOOL, &[9]), Some(161002));
    assert_eq!(with_mask(U8, &[]), Some(561000));
    for keep_probability in [0.0, -0.5, 1.5, 1e-60, f64::NAN] {
        let call = Call { keep_probability, ..ONE_ROW }.masked(&cann, &[1]);
        assert_eq!(refusal(call), Some(561002), "{keep_probability}");
    }
}

#[test]
fn no_other_operand_may_be_bytes() {
    let cann = Cann::start();
    let bytes = cann.any(U8, &[2]);
    assert_eq!(run!(cann, "InplaceCopy", bytes, bytes), 561000);
    assert_eq!(cann.scalar(U8, 1.0), NULL);
}

#[test]
fn a_setting_reverses_the_bits_of_each_byte() {
    if passes_in_child(&[("STAND_IN_CANN_DROP_BITS", "highest-first")]) {
        return;
    }
    let cann = Cann::start();
    let call = Call { scores: [1, 2, 1, 5], ..ONE_ROW }.masked(&cann, &[0b0100_0001, 0b1000_0000]);
    assert_eq!(call.kept(&cann), [1, 7, 8]);
}
