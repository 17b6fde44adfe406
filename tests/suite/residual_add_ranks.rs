//! DeepSpeed's residual add under tensor parallelism: each rank computes a part, and the parts must
//! sum to the answer of one rank.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensorhal::calls::ResidualAddCall;
use tensorhal::group::Group;
use tensorhal::{Context, DType, Generator, Result, Tensor};
use tensorhal_conformance::{Array, default_tolerance, relative_error};

use crate::support::*;

/// The branches of the residual add that divide by `mp_size`.
#[derive(Clone, Copy, Debug)]
enum Branch {
    NoBias,
    PreNormAfterAttention,
    BesideAttention { add_bias: bool, pre_layer_norm: bool },
}

const BRANCHES: [Branch; 5] = [
    Branch::NoBias,
    Branch::PreNormAfterAttention,
    Branch::BesideAttention { add_bias: false, pre_layer_norm: false },
    Branch::BesideAttention { add_bias: true, pre_layer_norm: false },
    Branch::BesideAttention { add_bias: true, pre_layer_norm: true },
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

    /// `hidden` and `attn_output` as one rank has them, if it does all the work.
    fn whole(&self, context: &Context) -> Result<[Tensor; 2]> {
        Ok([context.sum(&self.hidden_shares, 0)?, context.sum(&self.output_shares, 0)?])
    }

    /// `hidden` and `attn_output` as `rank` has them.
    fn of_rank(&self, context: &Context, branch: Branch, rank: usize) -> Result<[Tensor; 2]> {
        let share = |shares: &Tensor| shares.slice(0, rank..=rank)?.squeeze(0);
        // Beside the MLP, attention's output is still a share. Before it, it has been summed.
        let attn_output = match branch {
            Branch::BesideAttention { .. } => share(&self.output_shares)?,
            _ => context.sum(&self.output_shares, 0)?,
        };
        Ok([share(&self.hidden_shares)?, attn_output])
    }

    fn call<'a>(
        &'a self,
        context: &'a Context,
        branch: Branch,
        [hidden, attn_output]: &'a [Tensor; 2],
        residual: &'a Tensor,
    ) -> ResidualAddCall<'a> {
        let call = context.residual_add(hidden, residual).attn_output(attn_output);
        let biased = call.attn_bias(&self.attn_bias).final_bias(&self.final_bias);
        match branch {
            Branch::NoBias => call,
            Branch::PreNormAfterAttention => biased.mlp_after_attn(true).pre_layer_norm(true),
            Branch::BesideAttention { add_bias, pre_layer_norm } => {
                biased.add_bias(add_bias).pre_layer_norm(pre_layer_norm)
            }
        }
    }

    /// The error of the sum of the ranks' results, each written in place, against one rank's
    /// result.
    fn error_of_sum(&self, context: &Context, branch: Branch) -> Result<f64> {
        let in_place = |inputs: [Tensor; 2], ranks| -> Result<Tensor> {
            let residual = context.duplicate(&self.residual)?;
            self.call(context, branch, &inputs, &residual).mp_size(ranks).run_in_place()?;
            Ok(residual)
        };
        let whole = in_place(self.whole(context)?, 1)?;
        let ranks = self.hidden_shares.shape()[0];
        let mut total = context.zeros(whole.shape(), DType::F32)?;
        for rank in 0..ranks {
            let partial = in_place(self.of_rank(context, branch, rank)?, ranks)?;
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
        for context in contexts() {
            assert_ranks_add_up(&context, dtype, shape, key);
        }
    }
}

#[test]
fn an_all_reduce_of_partial_residual_adds_gives_the_one_rank_answer() {
    const RANKS: usize = 3;
    Group::on_threads(&cpus(RANKS), |cpu, group| {
        let draw = |shape: &[usize], salt| random_on(cpu, DType::F32, shape, salt);
        let terms = Terms {
            hidden_shares: draw(&[RANKS, 2, 5], 10),
            output_shares: draw(&[RANKS, 2, 5], 20),
            residual: draw(&[2, 5], 1),
            attn_bias: draw(&[5], 2),
            final_bias: draw(&[5], 3),
        };
        for branch in BRANCHES {
            let run = |inputs: [Tensor; 2], ranks| {
                terms.call(cpu, branch, &inputs, &terms.residual).mp_size(ranks).run()
            };
            let partial = run(terms.of_rank(cpu, branch, group.rank())?, RANKS)?;
            assert_close(&cpu.all_reduce(group, &partial)?, &run(terms.whole(cpu)?, 1)?);
        }
        Result::<_>::Ok(())
    })
    .unwrap();
}
