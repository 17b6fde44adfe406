//! Short programs that are captured, given new inputs and replayed, and compared with the same
//! calls run eagerly.
//!
//! They run without guards, which synchronise and so cannot be captured. Nothing is read until the
//! last replay has been queued, which exposes a device that updates a graph while an earlier replay
//! is still running.

mod operands;
mod step;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tensorhal::{Context, DType, Generator, Tensor};

use crate::generate::FLOATS;
use crate::{Array, Result, default_tolerance, relative_error};
use operands::{Change, Operands};
use step::{Live, Step};

/// What happens to the inputs and seeds before each replay.
const ROUNDS: [Change; 4] = [Change::Written, Change::Nothing, Change::Assigned, Change::Written];
/// How many more eager runs are made, to tell a nondeterministic device from a wrong replay.
const DETERMINISM_RUNS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Program {
    dtype: DType,
    index_dtype: DType,
    rows: usize,
    steps: Vec<Step>,
}

/// Each kind of step on its own, so that none is left to luck.
pub(super) fn plain_programs() -> impl Iterator<Item = Program> {
    Step::ALL.iter().zip(FLOATS.into_iter().rev().cycle()).map(|(&step, dtype)| Program {
        dtype,
        index_dtype: DType::I32,
        rows: 3,
        steps: vec![step],
    })
}

pub(super) fn strategy() -> impl Strategy<Value = Program> {
    let step = (select(Step::ALL), 0..4u8, 0..4u8).prop_map(|(step, a, b)| step.on(a, b));
    let index_dtypes = select(&[DType::I32, DType::I64][..]);
    (select(&FLOATS[..]), index_dtypes, select(&[2, 1, 5][..]), vec(step, 2..10))
        .prop_map(|(dtype, index_dtype, rows, steps)| Program { dtype, index_dtype, rows, steps })
}

/// A tensor's value, with a label that says which it is and when it was read.
type Snapshot = (String, Array);

impl Program {
    pub(super) fn run(&self, context: &Context) -> Result<(), String> {
        self.first_difference(context).map_err(|error| error.to_string())?.map_or(Ok(()), Err)
    }

    fn first_difference(&self, context: &Context) -> Result<Option<String>> {
        let called = self.called(context)?;
        let replayed = self.replayed(context)?;
        if replayed == called {
            return Ok(None);
        }
        let others = (0..DETERMINISM_RUNS).map(|_| self.called(context));
        let others = others.collect::<Result<Vec<_>>>()?;
        let is_deterministic = others.iter().all(|other| *other == called);
        let mut pairs = replayed.iter().zip(&called).enumerate();
        Ok(pairs.find_map(|(at, ((name, got), (_, want)))| {
            let spread = others.iter().map(|other| relative_error(&other[at].1, want));
            let spread = spread.fold(0.0, f64::max);
            // It would allow any replay.
            if spread.is_infinite() {
                return Some(format!("{name} is finite in only some runs of the same calls"));
            }
            let allowed = default_tolerance(want.dtype()) + 2.0 * spread;
            let error = relative_error(got, want);
            let differs = if is_deterministic { got != want } else { error > allowed };
            differs.then(|| format!("{name} differs from the calls' by {error:.1e}"))
        }))
    }

    fn perform(&self, context: &Context, operands: &Operands, key: u64) -> tensorhal::Result<Live> {
        let mut live = Live::of(operands);
        let mut seeds = Generator::new(key);
        self.steps
            .iter()
            .try_for_each(|step| step.run(context, operands, &mut live, &mut seeds))?;
        Ok(live)
    }

    fn called(&self, context: &Context) -> Result<Vec<Snapshot>> {
        let operands = Operands::new(context, self)?;
        let mut key = 0;
        let first = self.perform(context, &operands, 0)?;
        run_rounds(context, &operands, first, |new_key| {
            key = new_key.unwrap_or(key);
            self.perform(context, &operands, key)
        })
    }

    fn replayed(&self, context: &Context) -> Result<Vec<Snapshot>> {
        let operands = Operands::new(context, self)?;
        let (mut graph, live) = context.capture(|context| self.perform(context, &operands, 0))?;
        run_rounds(context, &operands, live.clone(), |new_key| {
            new_key.map_or(Ok(()), |key| graph.reseed(&mut Generator::new(key)))?;
            graph.replay().map(|()| live.clone())
        })
    }
}

/// `again` does the program's work once more, with the seeds of a new key if it is given one.
fn run_rounds(
    context: &Context,
    operands: &Operands,
    first: Live,
    mut again: impl FnMut(Option<u64>) -> tensorhal::Result<Live>,
) -> Result<Vec<Snapshot>> {
    let mut kept = Vec::<(String, Tensor)>::new();
    let mut keep = |live: Live, when: &str| -> Result<()> {
        for (name, tensor) in live.named() {
            kept.push((format!("{name} after {when}"), context.duplicate(tensor)?));
        }
        Ok(())
    };
    keep(first, "the capture")?;
    for (round, change) in (1..).zip(ROUNDS) {
        operands.change(context, change, round)?;
        keep(again((change != Change::Nothing).then_some(round))?, &format!("replay {round}"))?;
    }
    kept.push(("the cache at the end".to_owned(), operands.cache.clone()));
    kept.push(("the lengths at the end".to_owned(), operands.lengths.clone()));
    kept.into_iter().map(|(name, tensor)| Ok((name, Array::download(&tensor)?))).collect()
}
