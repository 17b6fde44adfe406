//! Fused inference attention. Keys are zeros unless they are said, so a result is a mean of values.

use std::ffi::CStr;

use crate::support::*;

const NAN: f64 = f64::NAN;

#[derive(Clone, Copy)]
struct Call<'a> {
    cann: &'a Cann,
    query: usize,
    key: usize,
    value: usize,
    out: Tensor,
    mask: usize,
    table: usize,
    query_lengths: &'a [i64],
    key_lengths: &'a [i64],
    heads: [i64; 2],
    layout: &'a CStr,
    mode: i64,
    band: [i64; 2],
    inner_precise: i64,
    block_size: i64,
}

fn list(cann: &Cann, members: &[usize]) -> usize {
    call!(cann, "aclCreateTensorList", members.as_ptr(), members.len() => usize)
}

fn filled(cann: &Cann, dims: &[i64], value: f64) -> usize {
    cann.input(F16, dims, &vec![value; dims.iter().product::<i64>() as usize])
}

impl<'a> Call<'a> {
    /// One head, whose every token has one value throughout its width.
    fn new(cann: &'a Cann, query: [i64; 4], cache: &[i64], tokens: &[f64]) -> Self {
        let values: Vec<_> = tokens.iter().flat_map(|&x| vec![x; query[3] as usize]).collect();
        Self {
            cann,
            query: filled(cann, &query, 1.0),
            key: list(cann, &[filled(cann, cache, 0.0)]),
            value: list(cann, &[cann.input(F16, cache, &values)]),
            out: cann.blank(F16, &query),
            mask: NULL,
            table: NULL,
            query_lengths: &[],
            key_lengths: &[],
            heads: [1, 0],
            layout: c"BNSD",
            mode: 0,
            band: [i32::MAX.into(); 2],
            inner_precise: 0,
            block_size: 0,
        }
    }

    #[rustfmt::skip]
    fn plan(self, operator: &'static str, suffix: &str) -> Result<PlannedCall, i32> {
        let Self { cann, heads: [heads, key_heads], band: [before, after], .. } = self;
        let [query_lengths, key_lengths] = [self.query_lengths, self.key_lengths]
            .map(|lengths| if lengths.is_empty() { NULL } else { cann.array(lengths) });
        let mut plan = PlannedCall { operator, bytes: 0, executor: NULL };
        macro_rules! with_rotary_part {
            ($($rotary:expr),*) => {
                call!(
                    cann, &format!("aclnn{operator}{suffix}"), self.query, self.key, self.value,
                    NULL, self.mask, query_lengths, key_lengths,
                    NULL, NULL, NULL, NULL, NULL, NULL, NULL, self.table,
                    NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, $($rotary,)*
                    heads, 0.5_f64, before, after, self.layout.as_ptr(), key_heads, self.mode,
                    self.inner_precise, self.block_size, 0_i64, false, 0_i64, 0_i64,
                    self.out.handle, NULL, &raw mut plan.bytes, &raw mut plan.executor
                )
            };
        }
        let code = match operator {
            V2 => with_rotary_part!(),
            _ => with_rotary_part!(NULL, NULL, NULL),
        };
        if code == 0 { Ok(plan) } else { Err(code) }
    }

    fn run(self) -> Result<Vec<f64>, i32> {
        match self.cann.finish(self.plan(V2, "GetWorkspaceSize")?) {
            0 => Ok(self.cann.read(self.out)),
            code => Err(code),
        }
    }

    /// The first element of each row of 16, with -1 for NaN.
    fn firsts(self) -> Vec<f64> {
        self.run().unwrap().chunks(16).map(|row| row[0].max(-1.0)).collect()
    }
}

const V2: &str = "FusedInferAttentionScoreV2";
const V3: &str = "FusedInferAttentionScoreV3";

#[test]
fn one_query_sees_its_length_in_each_layout() {
    let cann = Cann::start();
    let call = Call::new(&cann, [2, 1, 1, 1], &[2, 1, 3, 1], &[1.0, 3.0, NAN, 5.0, NAN, NAN]);
    assert_eq!(Call { key_lengths: &[2, 1], mode: 3, ..call }.run(), Ok(vec![2.0, 5.0]));
    assert_eq!(Call { key_lengths: &[0], ..call }.run(), Ok(vec![0.0; 2]));
    let mask = cann.input(BOOL, &[2, 3], &[1.0, 0.0, 1.0, 0.0, 1.0, 1.0]);
    let masked = Call { mask, key_lengths: &[2], ..call }.run().unwrap();
    assert!(masked[0] == 3.0 && masked[1].is_nan(), "a masked NaN gets through: {masked:?}");
    for refused in [
        Call { key_lengths: &[4], ..call },
        Call { key_lengths: &[-1], ..call },
        Call { inner_precise: 2, ..call },
        Call { heads: [2, 1], ..call },
        Call { layout: c"BNSD_BSND", ..call },
        Call { mask: cann.any(BOOL, &[1, 3]), ..call },
    ] {
        assert_eq!(refused.run(), Err(561002));
    }
    assert_eq!(Call { query: cann.any(F32, &[2, 1, 1, 1]), ..call }.run(), Err(161002));

    let ragged = |dims: [[i64; 4]; 2], x| list(&cann, &dims.map(|dims| filled(&cann, &dims, x)));
    let [key, value] = [0.0, 7.0].map(|x| ragged([[1, 1, 2, 1], [1, 1, 4, 1]], x));
    assert_eq!(Call { key, value, ..call }.run(), Ok(vec![7.0; 2]));
    let descriptors = cann.controls.live().descriptors;
    assert_eq!(call!(cann, "aclDestroyTensorList", key), 0);
    assert_eq!(cann.controls.live().descriptors, descriptors - 3);

    // Four heads over two. The first key of the first group scores 1, and all others 0.
    let by_token = [[2.0, 0.0, 0.0, 0.0], [1.0, 4.0, 0.0, 8.0]];
    for (layout, query, cache, [key, value]) in [
        (c"BSH", &[1, 1, 4][..], &[1, 2, 2][..], by_token),
        (c"BSND", &[1, 1, 4, 1], &[1, 2, 2, 1], by_token),
        (c"BNSD", &[1, 4, 1, 1], &[1, 2, 2, 1], [by_token[0], [1.0, 0.0, 4.0, 8.0]]),
    ] {
        let [key, value] = [key, value].map(|x| list(&cann, &[cann.input(F16, cache, &x)]));
        let (query, out) = (cann.input(F16, query, &[1.0, 0.0, 1.0, 1.0]), cann.blank(F16, query));
        let out = Call { query, key, value, out, layout, heads: [4, 2], ..call }.run().unwrap();
        let sigmoid = 1.0 / (1.0 + (-1.0_f64).exp());
        assert!((out[0] - sigmoid).abs() < 1e-3 && out[1..] == [0.5, 6.0, 6.0], "{out:?}");
    }
}

#[test]
fn several_queries_are_masked_by_their_own_lengths() {
    let cann = Cann::start();
    let call = Call::new(&cann, [2, 1, 2, 16], &[2, 1, 3, 16], &[2.0, 4.0, 12.0, 6.0, 8.0, NAN]);
    let call = Call { key_lengths: &[3, 2], ..call };
    let triangle = cann.blank(BOOL, &[2048, 2048]);
    let hidden: Vec<_> = (0..2048 * 2048).map(|i| u8::from(i % 2048 > i / 2048)).collect();
    assert_eq!(cann.upload(triangle.address, &hidden), 0);
    let causal = Call { mask: triangle.handle, mode: 3, ..call };
    assert_eq!(call.firsts(), [6.0, 6.0, 7.0, 7.0]);
    assert_eq!(causal.firsts(), [3.0, 6.0, 6.0, 7.0]);
    assert_eq!(Call { mode: 2, ..causal }.firsts(), [2.0, 3.0, 6.0, 7.0]);
    assert_eq!(Call { mode: 4, band: [1, 0], ..causal }.firsts(), [3.0, 8.0, 6.0, 7.0]);
    assert_eq!(Call { query_lengths: &[1], ..causal }.firsts(), [6.0, -1.0, 7.0, -1.0]);
    let mask = cann.input(BOOL, &[2, 3], &[1.0, 1.0, 1.0, 1.0, 0.0, 1.0]);
    assert_eq!(Call { mask, mode: 1, ..call }.firsts(), [-1.0, 4.0, -1.0, 8.0]);
    assert_eq!(Call { mask, inner_precise: 2, ..call }.firsts(), [0.0, 4.0, 0.0, 8.0]);

    let narrow = Call::new(&cann, [1, 1, 2, 8], &[1, 1, 1, 8], &[1.0]);
    for refused in [Call { mode: 3, ..call }, Call { mask, ..causal }, narrow] {
        assert_eq!(refused.run(), Err(561002));
    }
}

#[test]
fn pages_are_read_through_the_table_and_no_further() {
    let cann = Cann::start();
    let tokens = [[3.0; 16], [NAN; 16], [1.0; 16], [NAN; 16]].concat();
    let table = cann.input(I32, &[1, 3], &[2.0, 0.0, -1.0]);
    let paged = |cache: &[i64]| {
        let call = Call::new(&cann, [1, 1, 1, 1], cache, &tokens);
        Call { table, block_size: 16, key_lengths: &[32], ..call }
    };
    let call = paged(&[4, 16, 1]);
    let by_head = paged(&[4, 1, 16, 1]);
    assert_eq!([call.run(), by_head.run()], [Ok(vec![2.0]), Ok(vec![2.0])]);
    assert_eq!(Call { key_lengths: &[33], ..call }.run(), Err(507015));
    cann.assert_violation("block -1 of 4");
    let one_block = Call::new(&cann, [1, 1, 1, 1], &[1, 16, 1], &[0.0; 16]);
    for refused in [
        Call { key_lengths: &[], ..call },
        Call { key_lengths: &[49], ..call },
        Call { block_size: 8, ..paged(&[8, 8, 1]) },
        Call { layout: c"BSND", ..paged(&[4, 16, 1, 1]) },
        Call { key: one_block.key, value: one_block.value, ..call },
    ] {
        assert_eq!(refused.run(), Err(561002));
    }

    let traffic = |call: Call| {
        let before = cann.controls.bytes_moved_by(&format!("aclnn{V2}"));
        call.run().unwrap();
        cann.controls.bytes_moved_by(&format!("aclnn{V2}")) - before
    };
    let strided = list(&cann, &[cann.view(cann.blank(F16, &[128]), &[4, 16, 1], &[32, 2, 1], 0)]);
    let query_and_out = 4;
    let tokens_and_table = 2 * 32 * 2 + 8;
    let whole_copy = 2 * 64 * 2;
    assert_eq!(traffic(call), query_and_out + tokens_and_table);
    assert_eq!(traffic(Call { value: strided, ..call }) - traffic(call), whole_copy);

    let short = Call { key_lengths: &[1], ..call };
    let [least, most] = [short, call].map(|call| call.plan(V3, "GetWorkspaceSize").unwrap());
    let largest = short.plan(V3, "GetMaxWorkspaceSize").unwrap();
    assert!(least.bytes < most.bytes && most.bytes <= largest.bytes);
    assert_ne!(cann.launch(largest), 0);
    cann.assert_violation("only for its workspace");
    let graph = cann.capture(|| assert_eq!(cann.launch(least), 0));
    assert_eq!((cann.replay(graph), cann.read(call.out)), (0, vec![1.0]));
}
