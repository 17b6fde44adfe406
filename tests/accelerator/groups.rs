//! How a group ends when its collectives are the vendor's, and wait on the device.

use std::time::{Duration, Instant};

use tensorhal::group::Group;
use tensorhal::{Context, DType, ErrorKind, Result, Tensor};

/// Only a test that fails waits so long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn cards(driver: &str, count: usize) -> Vec<Context> {
    (0..count).map(|card| tensorhal::open(&format!("{driver}:{card}")).unwrap()).collect()
}

/// After one successful collective, every rank does `work`, and must get an error that has `words`.
#[track_caller]
fn assert_all_fail(
    contexts: &[Context],
    words: &[&str],
    work: impl Fn(&Context, &Group, &Tensor) -> Result<Vec<f32>> + Sync,
) {
    let outcomes = Group::on_threads(contexts, |context, group| {
        let x = context.ones(&[4], DType::F32)?;
        context.all_reduce(group, &x)?.to_f32_vec()?;
        group.agree("that all is well")?;
        Result::<_>::Ok(work(context, group, &x))
    });
    for (outcome, context) in outcomes.unwrap().into_iter().zip(contexts) {
        let error = outcome.unwrap_err();
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in {error}");
        assert!(
            matches!(error.kind(), ErrorKind::GroupEnded | ErrorKind::DeviceFault),
            "{error:?}"
        );
        // The device outlives its group. A wait may first report the collective that was aborted.
        _ = context.synchronize();
        assert_eq!(context.ones(&[1], DType::F32).unwrap().to_f32_vec().unwrap(), [1.0]);
    }
}

/// `fail_next_launch` is for rank 1. The others have queued theirs, which wait for it for ever.
/// Every rank's error must contain `words`.
pub(crate) fn assert_a_failed_launch_releases_the_others(
    contexts: &[Context],
    words: &str,
    fail_next_launch: impl Fn() + Sync,
) {
    assert_all_fail(contexts, &[words], |context, group, x| {
        if group.rank() == 1 {
            fail_next_launch();
        }
        let sum = context.all_reduce(group, x);
        // Nothing is read while that may have left garbage, however often it is asked for.
        assert!(x.to_f32_vec().is_err() && x.to_f32_vec().is_err());
        sum?.to_f32_vec()
    });
}

pub(crate) fn assert_an_asynchronous_error_reaches_all(
    contexts: &[Context],
    raise: impl Fn() + Sync,
) {
    assert_all_fail(contexts, &["rank 1 failed", "work failed"], |_, group, _| {
        if group.rank() == 1 {
            raise();
        }
        let start = Instant::now();
        while start.elapsed() < TIMEOUT {
            group.agree("to go on")?;
        }
        Ok(Vec::new())
    });
}

/// The stand-ins report any such call that reaches them.
pub(crate) fn assert_different_calls_never_reach_the_library(contexts: &[Context]) {
    assert_all_fail(
        contexts,
        &["all_reduce of f32 [4]", "all_reduce of f32 [2]"],
        |context, group, x| {
            context
                .all_reduce(group, &x.slice(0, ..if group.rank() == 0 { 4 } else { 2 })?)?
                .to_f32_vec()
        },
    );
    assert_all_fail(contexts, &["a replay of 1 collectives", "all_reduce"], |context, group, x| {
        let (mut graph, y) = context.capture(|context| context.all_reduce(group, x))?;
        match group.rank() {
            0 => graph.replay().and_then(|()| y.to_f32_vec()),
            _ => context.all_reduce(group, x)?.to_f32_vec(),
        }
    });
}
