//! Drives proptest: draws cases from a seed, and shrinks the first that fails.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Debug;
use std::iter;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseResult, TestError, TestRng, TestRunner};
use tensorhal::{Context, DType};

use super::credit::Work;
use super::subject::Subject;
use super::{CheckReport, Failure, REPLAY, SEQUENCES, graphs, sequences};
use crate::generate::{BackwardOptions, CaseBuilder, DTYPES, Drawn, ENTROPY_BYTES, FLOATS};
use crate::operations::Family;
use crate::{Case, Error, Result};

/// Enough to take every byte to zero. Most steps repeat a case, whose result is cached.
const SHRINK_STEPS: u32 = 8 * ENTROPY_BYTES as u32;
/// A generator is broken if more than this many cases are set aside for each one that is kept.
const REJECTS_PER_CASE: u32 = 400;
/// A backward case takes about as long as this many others, and is drawn that much less often.
const COST_OF_BACKWARD: u32 = 8;
/// The random streams below this are for forward cases.
const FIRST_BACKWARD_STREAM: usize = 128;

/// Whether a case checks an operation's outputs or its gradients.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Forward,
    Backward,
}

#[derive(Clone, Copy)]
pub(super) struct Search {
    pub(super) seed: u64,
    pub(super) cases: u32,
}

impl Search {
    /// Each check and variant has a stream of its own, so running one alone tries the same cases.
    fn runner(self, name: &str, stream: usize) -> TestRunner {
        let mut key = [0; 32];
        let parts = self.seed.to_le_bytes().into_iter().chain([stream as u8]).chain(name.bytes());
        key.iter_mut().zip(parts).for_each(|(place, byte)| *place = byte);
        let config = Config {
            cases: self.cases,
            max_shrink_iters: SHRINK_STEPS,
            max_global_rejects: self.cases.saturating_mul(REJECTS_PER_CASE),
            failure_persistence: None,
            ..Config::default()
        };
        TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &key))
    }

    /// Stops at the first failure, which it shrinks.
    pub(super) fn for_operation(
        mut self,
        family: &Family,
        pass: Pass,
        subject: &mut Subject,
        check: &mut CheckReport,
    ) -> Result<()> {
        // A device that lists only some dtypes would leave most cases to the host, so it gets a
        // second round in its own dtypes.
        let listed = subject.plain().info().dtypes.clone();
        let mut wanted = &DTYPES[..];
        let mut first_stream = 0;
        if pass == Pass::Backward {
            wanted = &FLOATS;
            first_stream = FIRST_BACKWARD_STREAM;
            self.cases = self.cases.div_ceil(COST_OF_BACKWARD);
        }
        let takes_few = wanted.iter().any(|dtype| !listed.contains(dtype));
        let rounds = iter::once(&[][..]).chain(takes_few.then_some(&listed[..])).enumerate();
        let streams = rounds.flat_map(|(round, preferred)| {
            (0..family.variants)
                .map(move |variant| (round * family.variants + variant, variant, preferred))
        });
        for (stream, variant, preferred) in streams {
            let trials = RefCell::new(Trials {
                family,
                pass,
                variant,
                preferred,
                subject,
                check,
                shrunk: HashMap::new(),
                smallest: None,
            });
            let result = self
                .runner(family.op, first_stream + stream)
                .run(&vec(any::<u8>(), ENTROPY_BYTES), |entropy| trials.borrow_mut().run(&entropy));
            match (result, trials.into_inner().smallest) {
                (Ok(()), _) => {}
                (Err(_), Some(failure)) => {
                    check.failures.push(failure);
                    break;
                }
                (Err(TestError::Abort(why) | TestError::Fail(why, _)), None) => {
                    return Err(Error::Invalid(format!("could not check {}: {why}", family.op)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn for_sequences(self, subject: &Subject, check: &mut CheckReport) {
        let search = Self { cases: self.cases.saturating_mul(4), ..self };
        search.for_programs(
            SEQUENCES,
            &sequences::strategy(),
            sequences::Sequence::run,
            subject,
            check,
        );
    }

    /// Stops at the first failure.
    pub(super) fn for_graphs(self, subject: &Subject, check: &mut CheckReport) {
        let once = Self { cases: 1, ..self };
        let run = graphs::Program::run;
        for program in graphs::plain_programs() {
            once.for_programs(REPLAY, &Just(program), run, subject, check);
            if !check.failures.is_empty() {
                return;
            }
        }
        self.for_programs(REPLAY, &graphs::strategy(), run, subject, check);
    }

    fn for_programs<P: Debug>(
        self,
        name: &str,
        strategy: &impl Strategy<Value = P>,
        run: fn(&P, &Context) -> Result<(), String>,
        subject: &Subject,
        check: &mut CheckReport,
    ) {
        let counts = RefCell::new(&mut *check);
        let is_shrinking = Cell::new(false);
        let result = self.runner(name, 0).run(strategy, |program| {
            if is_shrinking.get() && subject.is_lost() {
                return Ok(());
            }
            let context = subject.plain().with_new_counts();
            // It stays set if the run fails or panics.
            let was_shrinking = is_shrinking.replace(true);
            run(&program, &context).map_err(TestCaseError::fail)?;
            if !was_shrinking {
                is_shrinking.set(false);
                counts.borrow_mut().count(&Work::of_unguarded(&context));
            }
            Ok(())
        });
        let reason = match result {
            Ok(()) => return,
            Err(TestError::Fail(why, program)) => format!("{why}, in {program:?}"),
            Err(TestError::Abort(why)) => why.to_string(),
        };
        check.failures.push(Failure { name: name.to_owned(), reason, case: None });
    }
}

struct Trials<'a> {
    family: &'a Family,
    pass: Pass,
    variant: usize,
    preferred: &'a [DType],
    subject: &'a mut Subject,
    check: &'a mut CheckReport,
    /// The results of the cases tried while shrinking, by their choices.
    shrunk: HashMap<Vec<usize>, TestCaseResult>,
    smallest: Option<Failure>,
}

impl Trials<'_> {
    fn run(&mut self, entropy: &[u8]) -> TestCaseResult {
        // Once the device is lost, every further shrinking step passes, so the case that broke it
        // is the one reported.
        if self.smallest.is_some() && self.subject.is_lost() {
            return Ok(());
        }
        let mut builder = CaseBuilder::from_entropy(entropy).preferring(self.preferred);
        let backward =
            (self.pass == Pass::Backward).then(|| BackwardOptions::draw(&mut builder, self.family));
        let attrs = (self.family.generate)(&mut builder, self.variant);
        let choices = builder.choices.clone();
        if let Some(known) = self.shrunk.get(&choices) {
            return known.clone();
        }
        let result = self.examine(builder.finish(self.family.op, &attrs)?, backward);
        if self.smallest.is_some() {
            self.shrunk.insert(choices, result.clone());
        }
        result
    }

    fn examine(&mut self, case: Case, backward: Option<BackwardOptions>) -> TestCaseResult {
        if let Some((_, weight)) = case.quantized_input()
            && let Some(scheme) = weight.quantization()
            && !self.subject.keeps_blocks(scheme, weight.dtype(), case.setup.precision)
        {
            return Ok(());
        }
        let case = match backward.map(|it| it.checkable(self.family, &case)).transpose()? {
            None => case.with_reference_if_stable()?,
            Some(Drawn::Case(case)) => Some(*case),
            Some(Drawn::SetAside) => None,
            Some(Drawn::NoGradient) => return Ok(()),
        };
        let Some(case) = case else {
            self.check.set_aside += u64::from(self.smallest.is_none());
            return Err(TestCaseError::reject("rounding alone could exceed the tolerance"));
        };
        let is_fused = case.is_backward() || !self.family.fusions.is_empty();
        match self.subject.examine(&case, is_fused)? {
            Ok(work) if self.smallest.is_none() => self.check.count(&work),
            Ok(_) => {}
            Err(failure) => {
                return Err(TestCaseError::fail(self.smallest.insert(*failure).reason.clone()));
            }
        }
        Ok(())
    }
}
