//! The residual add as it is used: each rank computes a part, and the parts are summed.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensorhal::{Context, DType, Drivers, Fusions, Generator, Result, Tensor};
use tensorhal_conformance::{Array, default_tolerance, present_devices, relative_error};

static DEVICES: LazyLock<Vec<Context>> =
    LazyLock::new(|| present_devices(&Drivers::new()).unwrap());

/// The branches of the residual add that divide by `mp_size`.
#[derive(Clone, Copy, Debug)]
enum Branch {
    NoBias,
    PreNormAfterAttention,
    BesideAttention { add_bias: bool },
}

const BRANCHES: [Branch; 4] = [
    Branch::NoBias,
    Branch::PreNormAfterAttention,
    Branch::BesideAttention { add_bias: false },
    Branch::BesideAttention { add_bias: true },
];

/// What the ranks hold. The first axis of a tensor of shares is the rank.
struct Terms {
    hidden_shares: Tensor,
    output_shares: Tensor,
    residual: Tensor,
    attn_bias: Tensor,
    final_bias: Tensor,
}

impl Terms {
    fn draw(context: &Context, dtype: DType, shape: [usize; 3], key: u64) -> Result<Self> {
        let mut generator = Generator::new(key);
        // Eighths from 1 to 4 add exactly in every type, and never cancel.
        let mut draw = |shape: &[usize]| {
            let drawn = context.uniform(shape, DType::F32, 8.0..32.0, generator.next_seed())?;
            let eighths = context.cast(&drawn, DType::I32)?;
            context.mul_scalar(&context.cast(&eighths, dtype)?, 0.125)
        };
        Ok(Self {
            hidden_shares: draw(&shape)?,
            output_shares: draw(&shape)?,
            residual: draw(&shape[1..])?,
            attn_bias: draw(&shape[2..])?,
            final_bias: draw(&shape[2..])?,
        })
    }

    /// The error of the sum of the ranks' results, against one rank's result for the whole.
    fn error_of_sum(&self, context: &Context, branch: Branch) -> Result<f64> {
        let residual_add = |hidden: &Tensor, attn_output: &Tensor, ranks| -> Result<Tensor> {
            let residual = context.duplicate(&self.residual)?;
            let call =
                context.residual_add(hidden, &residual).attn_output(attn_output).mp_size(ranks);
            let biased = call.attn_bias(&self.attn_bias).final_bias(&self.final_bias);
            let call = match branch {
                Branch::NoBias => call,
                Branch::PreNormAfterAttention => biased.mlp_after_attn(true).pre_layer_norm(true),
                Branch::BesideAttention { add_bias } => biased.add_bias(add_bias),
            };
            call.run_in_place()?;
            Ok(residual)
        };
        let whole_output = context.sum(&self.output_shares, 0)?;
        let whole = residual_add(&context.sum(&self.hidden_shares, 0)?, &whole_output, 1)?;

        let ranks = self.hidden_shares.shape()[0];
        let mut total = context.zeros(whole.shape(), DType::F32)?;
        for rank in 0..ranks {
            let share = |shares: &Tensor| shares.slice(0, rank..=rank)?.squeeze(0);
            // A rank holds only its share of the terms that are not divided.
            let attn_output = match branch {
                Branch::BesideAttention { .. } => share(&self.output_shares)?,
                _ => whole_output.clone(),
            };
            let partial = residual_add(&share(&self.hidden_shares)?, &attn_output, ranks)?;
            total = context.add(&total, &context.cast(&partial, DType::F32)?)?;
        }
        let [total, whole] = [total, whole].map(|tensor| Array::download(&tensor).unwrap());
        Ok(relative_error(&total, &whole))
    }
}

fn assert_ranks_add_up(context: &Context, dtype: DType, [rows, width]: [usize; 2], key: u64) {
    for ranks in [2, 3, 4] {
        let terms = Terms::draw(context, dtype, [ranks, rows, width], key).unwrap();
        for branch in BRANCHES {
            let error = terms.error_of_sum(context, branch).unwrap();
            let run = format!("{branch:?} on {ranks} ranks, {context:?}");
            assert!(error <= default_tolerance(dtype), "error {error} for {run}");
        }
    }
}

fn same_cases_each_time() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0);
    ProptestConfig { cases: 24, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(same_cases_each_time())]

    #[test]
    fn partial_residual_adds_sum_to_the_one_rank_answer(
        dtype in prop::sample::select(&[DType::F32, DType::F16, DType::BF16][..]),
        shape in [1..5usize, 1..70usize],
        key: u64,
    ) {
        for device in DEVICES.iter() {
            for fusions in [Fusions::all(), Fusions::none()] {
                assert_ranks_add_up(&device.with_fusions(fusions), dtype, shape, key);
            }
        }
    }
}
