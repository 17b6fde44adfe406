//! Attention over a cache, and the writing of one, which must move only what is in use.

use stand_in_cann::{Arrangement, Installer};
use tensorhal::layers::KvCache;
use tensorhal::{Causal, Context, DType, Result, Tensor};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::warnings::Warnings;
use crate::{
    assert_decomposed, assert_runs_on, calls_during, copy_of, npu, on_installation, on_stand_in,
    operators_during, with_setting, work_during,
};

pub(crate) const INFERENCE: &str = "FusedInferAttentionScoreV2";
const PAGE_SIZE: usize = 128;

/// Two sequences with four heads each, over two key heads.
pub(crate) struct Paged {
    q: Tensor,
    /// `[2, pages, page size, 2, 16]`
    cache: Tensor,
    table: Tensor,
    pub(crate) lengths: Tensor,
}

impl Paged {
    /// The sequences have the first six pages.
    pub(crate) fn new(on: &Context, dtype: DType, queries: usize, pages: usize) -> Result<Self> {
        Ok(Self {
            q: random(on, dtype, &[2, queries, 4, 16]).transpose(1, 2)?,
            cache: random(on, dtype, &[2, pages, PAGE_SIZE, 2, 16]),
            table: on.tensor(&[2, 3], &[5, 0, 3, 1, 4, 2])?,
            lengths: on.tensor(&[2], &[300, 2])?,
        })
    }

    /// Both sequences list the only three pages.
    pub(crate) fn sharing(on: &Context) -> Result<Self> {
        let paged = Self::new(on, DType::F16, 1, 3)?;
        on.write(&paged.table, &[0, 1, 2, 0, 1, 2]).map(|()| paged)
    }

    pub(crate) fn attend(&self, on: &Context, window: Option<usize>) -> Result<Tensor> {
        let half = |at| self.cache.slice(0, at..at + 1)?.squeeze(0)?.transpose(1, 2);
        let k = half(0)?;
        let v = half(1)?;
        on.paged_attention([&self.q, &k, &v], &self.table, &self.lengths).window(window).run()
    }
}

#[test]
fn paged_attention_of_one_query_is_one_call_whatever_the_caches_size() {
    on_stand_in(|cann| {
        let npu = npu();
        let [small, large] = [6, 24].map(|pages| {
            let paged = Paged::new(&npu, DType::BF16, 1, pages).unwrap();
            paged.attend(&npu, None).unwrap();
            assert_eq!(operators_during(cann, || paged.attend(&npu, None)), [INFERENCE]);
            work_during(cann, &npu, || paged.attend(&npu, None))
        });
        assert_eq!((small, small.waits), (large, 0));
    });
}

#[test]
fn paged_attention_is_native_and_right_at_every_length() {
    const WINDOWS: [Option<usize>; 3] = [None, Some(1), Some(130)];
    on_stand_in(|_| {
        let warnings = Warnings::collect();
        let npu = npu();
        for (queries, window) in
            [1, 3].into_iter().flat_map(|queries| WINDOWS.map(|window| (queries, window)))
        {
            for lengths in [[0, 0], [384, 1], [128, 259]] {
                assert_agrees_with_the_cpu(&npu, |on| {
                    let paged = Paged::new(on, DType::F16, queries, 6)?;
                    on.write(&paged.lengths, &lengths)?;
                    paged.attend(on, window)
                });
            }
        }
        assert_eq!(npu.declines(), []);
        assert_eq!(warnings.containing(""), 0);
    });
}

#[test]
fn pages_before_a_window_are_not_read() {
    on_stand_in(|_| {
        for queries in [1, 3] {
            assert_agrees_with_the_cpu(&npu(), |on| {
                let paged = Paged::new(on, DType::F16, queries, 6)?;
                for hidden in [5, 0].into_iter().filter(|_| on.device().starts_with("npu")) {
                    let page = paged.cache.slice(1, hidden..hidden + 1)?;
                    on.assign(&page, &on.full(page.shape(), DType::F16, f64::NAN)?)?;
                }
                paged.attend(on, Some(42))
            });
        }
    });
}

#[test]
fn shared_pages_are_copied_only_if_the_cache_has_too_few_for_each_use() {
    on_stand_in(|cann| {
        let npu = npu();
        let shared = |on: &Context, lengths: [i32; 2]| {
            let paged = Paged::sharing(on)?;
            on.write(&paged.lengths, &lengths).map(|()| paged)
        };
        for (lengths, copies) in [([256, 100], 0), ([257, 100], 2)] {
            assert_agrees_with_the_cpu(&npu, |on| shared(on, lengths)?.attend(on, None));
            let paged = shared(&npu, lengths).unwrap();
            assert_eq!(
                calls_during(cann, ["aclnnIndexSelect"], || paged.attend(&npu, None)),
                [copies]
            );
        }
        assert_eq!(npu.declines(), []);
    });
}

#[test]
fn what_the_operator_does_not_take_is_decomposed_over_the_listed_pages() {
    on_stand_in(|cann| {
        assert_decomposed("only 16-bit", |on| Paged::new(on, DType::F32, 1, 6)?.attend(on, None));
        assert_decomposed("multiples of 16", |on| {
            let mut paged = Paged::new(on, DType::F16, 1, 6)?;
            paged.cache = paged.cache.reshape(&[2, 96, 8, 2, 16])?;
            on.write(&paged.lengths, &[20, 2])?;
            paged.attend(on, None)
        });
        let npu = npu();
        let [small, large] = [6, 24].map(|pages| {
            let paged = Paged::new(&npu, DType::F32, 1, pages).unwrap();
            paged.attend(&npu, None).unwrap();
            work_during(cann, &npu, || paged.attend(&npu, None))
        });
        assert_eq!((small, small.waits), (large, 0));
    });
}

/// Attention over part of a cache of `[key heads, rows, capacity, D]`, as the models lay theirs out.
fn over_rows(
    on: &Context,
    capacity: usize,
    queries: usize,
    window: Option<usize>,
) -> Result<impl Fn() -> Result<Tensor>> {
    let cache = random(on, DType::F16, &[2, 3, capacity, 16]).slice(1, 1..)?.transpose(0, 1)?;
    let q = random(on, DType::F16, &[2, 4, queries, 16]);
    let lengths = on.tensor(&[2], &[9i64, 2])?;
    Ok(move || {
        let call = on.attention(&q, &cache, &cache).causal(Causal::BottomRight);
        call.key_lengths(&lengths).window(window).run_merging_heads()
    })
}

#[test]
fn only_the_filled_part_of_an_unpaged_cache_is_read() {
    on_stand_in(|cann| {
        let npu = npu();
        for (queries, window) in [(1, None), (3, None), (1, Some(4)), (3, Some(4))] {
            assert_agrees_with_the_cpu(&npu, |on| over_rows(on, 16, queries, window)?());
        }
        assert_eq!(cann.calls_to("aclnnFlashAttentionScoreV2"), 0);
        let [small, large] = [16, 160].map(|capacity| {
            let mut cache = KvCache::new(&npu, [2, 2, capacity, 16], DType::F16).unwrap();
            let x = random(&npu, DType::F16, &[2, 2, 1, 16]);
            let by_rows = over_rows(&npu, capacity, 1, None).unwrap();
            let mut step = || {
                cache.append(&npu, &x, &x)?;
                cache.attention(&npu, &x).causal(Causal::BottomRight).run().and_then(|_| by_rows())
            };
            step().unwrap();
            work_during(cann, &npu, step)
        });
        assert_eq!((small, small.waits), (large, 0));
    });
}

#[test]
fn lengths_without_a_host_copy_are_read_back_only_by_paged_attention() {
    on_stand_in(|cann| {
        let npu = npu();
        let computed = |on: &Context| copy_of(on, &on.tensor(&[2], &[3, 2])?);
        let x = random(&npu, DType::F16, &[2, 1, 3, 16]);
        let lengths = computed(&npu).unwrap();
        let plain = || npu.attention(&x, &x, &x).key_lengths(&lengths).run();
        plain().unwrap();
        let watched = ["aclnnFlashAttentionScoreV2", "aclrtSynchronizeStream"];
        assert_eq!(calls_during(cann, watched, plain), [1, 0]);
        assert_agrees_with_the_cpu(&npu, |on| {
            Paged { lengths: computed(on)?, ..Paged::new(on, DType::F16, 1, 6)? }.attend(on, None)
        });
        assert_eq!(npu.routes().host, 0);
    });
}

fn assert_does_without_the_operator(reason: &str) {
    assert_decomposed(reason, |on| Paged::new(on, DType::F16, 1, 6)?.attend(on, None));
    let npu = npu();
    assert_agrees_with_the_cpu(&npu, |on| over_rows(on, 16, 1, None)?());
    assert_eq!(npu.declines(), []);
}

#[test]
fn a_release_without_the_operator_takes_flash_attention() {
    on_installation(Installer::new(Arrangement::Split).without(INFERENCE), &[], |_| {
        assert_does_without_the_operator("has no aclnnFusedInferAttentionScoreV2");
    });
}

#[test]
fn an_operator_that_fails_its_trial_is_warned_of_and_not_used() {
    with_setting("STAND_IN_CANN_REFUSE", &format!("{INFERENCE}=561002"), |_| {
        let warnings = Warnings::collect();
        assert_does_without_the_operator("failed a trial of its key lengths");
        assert!(warnings.containing("in place of inference attention in f16") > 0);
    });
}

#[test]
fn a_cache_is_written_in_six_calls_whatever_its_size() {
    on_stand_in(|cann| {
        let inputs = |on: &Context, slots| {
            let [qkv, angles, cache] = [&[3, 8, 16][..], &[2, 3, 8], &[2, slots, 2, 16]]
                .map(|shape| random(on, DType::F32, shape));
            [qkv, angles, cache, on.tensor(&[3], &[7, 0, 2]).unwrap()]
        };
        let store = |on: &Context, [qkv, angles, cache, slots]: &[Tensor; 4]| {
            let [q, k, v] = [0..4, 4..6, 6..8].map(|heads| qkv.slice(1, heads).unwrap());
            let [cos, sin] =
                [0..1, 1..2].map(|at| angles.slice(0, at).unwrap().squeeze(0).unwrap());
            on.rope_and_cache([&q, &k, &v], &cos, &sin, cache, slots).run().map(|_| cache.clone())
        };
        let operators = ["InplaceCopy", "RotaryPositionEmbedding", "InplaceIndexCopy"].repeat(2);
        assert_runs_on(cann, &operators, |on| inputs(on, 8), store);
        let npu = npu();
        let [small, large] = [8, 800].map(|slots| inputs(&npu, slots));
        let [small, large] = [small, large].map(|it| work_during(cann, &npu, || store(&npu, &it)));
        assert_eq!(small, large);
    });
}
