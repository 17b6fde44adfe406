//! Eight threads of mixed operations and changing shapes on one context of each device, and a
//! session of many prompts.
//!
//! The long runs take minutes on each: `cargo test --test soak -- --ignored --nocapture --test-threads 1`.

#[path = "suite/decoding/tiny.rs"]
mod tiny;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tensorhal::layers::MultiheadAttention;
use tensorhal::layers::decoding::{Request, Session, SessionOptions};
use tensorhal::{
    Activation, Causal, Context, DType, Drivers, Format, Fusions, Generator, Result, Seed, Tensor,
};
use tensorhal_conformance::present_devices;

const THREADS: u64 = 8;
const EMBED: usize = 32;
/// No job takes near this long, even on a stand-in under emulation.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(300);

/// Draws the sizes and options of one job from its number.
struct Rng(u64);

impl Rng {
    fn below(&mut self, end: usize) -> usize {
        self.0 = (self.0 ^ self.0 >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        (self.0 >> 33) as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// What all threads share.
struct Workload {
    context: Context,
    layer: MultiheadAttention,
    is_stopping: AtomicBool,
}

impl Workload {
    fn job(&self, number: u64) -> Result<Tensor> {
        let mut rng = Rng(number);
        let seed = Seed::new(number);
        let context = self.context.with_fusions(rng.pick(&[Fusions::all(), Fusions::none()]));
        let dtype = rng.pick(&[DType::F32, DType::F16, DType::BF16]);
        let format = rng.pick(&[Format::Nd, Format::Nz]);
        // A stand-in is slow, so only the CPU gets sizes at which its threads share the work.
        let most = if context.device() == "cpu" { 300 } else { 48 };
        let rows = 1 + rng.below(most);
        let width = 1 + rng.below(most);
        let draw = |shape: &[usize], dtype| context.uniform(shape, dtype, -1.0..1.0, seed);
        let x = context.to_format(&draw(&[rows, width], dtype)?, format)?;
        match rng.below(8) {
            0 => context.linear(&x, &context.pack(&x)?).activation(Activation::Gelu).run(),
            1 => context.layer_norm(&x, &draw(&[width], dtype)?, 1e-5).residual(&x).run(),
            2 => context.softmax(&context.dropout(&x, 0.25, seed)?, rng.pick(&[0, 1])),
            3 => context.gather(&x, 0, &context.argmax(&x, 0)?),
            4 => context.residual_add(&x, &context.duplicate(&x)?).mp_size(2).run_in_place(),
            5 => {
                let heads = draw(&[1, 2, rows, width], dtype)?;
                context.attention(&heads, &heads, &heads).causal(Causal::TopLeft).run()
            }
            6 => {
                let x = draw(&[1, rows, EMBED], DType::F32)?;
                let mut cache = self.layer.new_cache(&context, 1, rows + width)?;
                self.layer.call(&context, &x, &x, &x).run_with_cache(&mut cache)
            }
            _ => {
                // A refused call must leave no lock held and no block behind.
                assert!(context.gather(&x, 0, &context.arange(0..rows as i64 + 1)?).is_err());
                context.transfer(&tensorhal::open("cpu")?.transfer(&x)?)
            }
        }
    }

    /// Runs each job twice: whatever the other threads do meanwhile, the bits must be the same.
    fn work(&self, thread: u64, finished: &mpsc::Sender<Tensor>) -> Result<()> {
        for number in (thread..).step_by(THREADS as usize) {
            let first = self.job(number)?;
            let second = self.job(number)?;
            assert!(first.to_bytes()? == second.to_bytes()?, "job {number} was disturbed");
            if self.is_stopping.load(Relaxed) || finished.send(first).is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// Keeps the threads working until `is_enough` says so of the number of jobs done.
fn soak(context: &Context, mut is_enough: impl FnMut(usize) -> bool) {
    let layer = MultiheadAttention::builder(EMBED, 2).build(context, &mut Generator::new(1));
    let layer = layer.unwrap();
    let is_stopping = AtomicBool::new(false);
    let workload = Arc::new(Workload { context: context.clone(), layer, is_stopping });
    let (finished, results) = mpsc::channel();
    // Not scoped, so that a deadlock fails the test rather than hanging it.
    let start = |thread| {
        let workload = workload.clone();
        let finished = finished.clone();
        thread::spawn(move || workload.work(thread, &finished).unwrap())
    };
    let workers: Vec<_> = (0..THREADS).map(start).collect();
    drop(finished);

    for done in 1.. {
        match results.recv_timeout(DEADLOCK_TIMEOUT) {
            Ok(_result) if is_enough(done) => workload.is_stopping.store(true, Relaxed),
            Ok(_result) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("{} is deadlocked", context.device()),
        }
    }
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    drop(workload);
    assert_eq!(context.memory().used_bytes, 0, "on {}", context.device());
}

#[test]
fn threads_of_mixed_work_disturb_nothing_and_leave_nothing() {
    for context in present_devices(&Drivers::new()).unwrap() {
        soak(&context, |done| done >= 100);
    }
}

#[cfg(target_os = "linux")]
fn resident_mebibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[test]
#[ignore = "takes minutes"]
#[cfg(target_os = "linux")]
fn memory_levels_off() {
    const PERIOD: Duration = Duration::from_secs(30);
    for context in present_devices(&Drivers::new()).unwrap() {
        let start = Instant::now();
        let mut peaks = [0; 6];
        let mut jobs = 0;
        soak(&context, |done| {
            jobs = done;
            let period = start.elapsed().div_duration_f64(PERIOD) as usize;
            let Some(peak) = peaks.get_mut(period) else { return true };
            *peak = resident_mebibytes().max(*peak);
            false
        });
        let name = &context.info().name;
        let pool = context.memory();
        println!("{name}: {jobs} jobs, resident MiB in each period {peaks:?}, {pool:?}");
        let [.., halfway, _, _, last] = peaks;
        assert!(last <= halfway + halfway / 8, "memory kept growing on {name}");
    }
}

/// Puts `count` prompts of up to `longest` tokens through one session, cancelling a few, and gives
/// the most that `measure` read in each quarter of them.
fn serve(
    context: &Context,
    count: usize,
    longest: usize,
    measure: impl Fn() -> usize,
) -> [usize; 4] {
    let model = tiny::Tiny::new(context, DType::F32);
    let before = context.memory().used_bytes;
    let mut options = SessionOptions::default();
    // The cache is often full, so some prompts wait and some are preempted.
    options.cache_tokens = Some(5 * longest);
    options.page_size = longest / 8;
    let mut session = Session::new(context, &model, &options).unwrap();
    let mut rng = Rng(1);
    let mut added = 0;
    let mut ended = 0;
    let mut peaks = [0; 4];
    while ended < count {
        while added < count && session.len() < 20 {
            let prompt = vec![rng.below(tiny::VOCABULARY) as u32; 1 + rng.below(longest)];
            let mut request = Request::new(prompt, 1 + rng.below(longest / 2));
            request.sampling.temperature = rng.pick(&[0.0, 1.0]);
            session.add(request).unwrap();
            added += 1;
        }
        for update in session.step().unwrap() {
            update.token.unwrap();
            if update.is_last || (rng.below(100) == 0 && session.cancel(update.request)) {
                let peak = &mut peaks[4 * ended / count];
                *peak = measure().max(*peak);
                ended += 1;
            }
        }
    }
    assert!(session.is_empty());
    drop(session);
    assert_eq!(context.memory().used_bytes, before, "on {}", context.device());
    peaks
}

#[test]
fn thousands_of_prompts_leave_the_pool_level() {
    let cpu = tensorhal::open("cpu").unwrap();
    let peaks = serve(&cpu, 2000, 16, || cpu.memory().used_bytes + cpu.memory().idle_bytes);
    assert!(peaks[3] <= peaks[1] + peaks[1] / 8, "{peaks:?}");
}

#[test]
#[ignore = "takes minutes"]
#[cfg(target_os = "linux")]
fn a_sessions_memory_levels_off() {
    for context in present_devices(&Drivers::new()).unwrap() {
        let (count, longest) = if context.device() == "cpu" { (10_000, 256) } else { (2000, 32) };
        let peaks = serve(&context, count, longest, resident_mebibytes);
        let name = &context.info().name;
        let pool = context.memory();
        println!("{name}: {count} prompts, resident MiB in each quarter {peaks:?}, {pool:?}");
        assert!(peaks[3] <= peaks[1] + peaks[1] / 8, "memory kept growing on {name}");
    }
}
