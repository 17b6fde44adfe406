//! The transport over MPI, under Debian's Open MPI and MPICH.
//!
//! Each test starts this program again under a launcher, with its own name as the filter. There it
//! finds itself to be a rank.

mod ending;
mod messages;
mod opening;

use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorhal::group::{Mpi, Transport};

const LAUNCHERS: [&str; 2] = ["openmpi", "mpich"];
/// Set in a rank, to the name of its launcher.
const LAUNCHER: &str = "TENSORHAL_TEST_LAUNCHER";
const PASSED: &str = "this rank passed\n";
/// Reached only by a test that hangs.
const LIMIT_SECONDS: u64 = 120;

/// In a rank, runs `body` with the launcher's name and says so. Elsewhere it does nothing.
fn ran_as_rank(body: impl FnOnce(&str)) -> bool {
    let Ok(launcher) = std::env::var(LAUNCHER) else { return false };
    body(&launcher);
    print!("{PASSED}");
    true
}

fn script(name: &str) -> String {
    format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs the test called `test`, with `start` as the beginning of its command line.
fn launch(test: &str, launcher: &str, start: &[&str]) -> Output {
    let mut command = Command::new("timeout");
    command.arg(LIMIT_SECONDS.to_string()).args(start).arg(std::env::current_exe().unwrap());
    command.args(["--include-ignored", "--nocapture", "--exact", &format!("mpi::{test}")]);
    command.env(LAUNCHER, launcher).env_remove("TENSORHAL_MPI").stdin(Stdio::null());
    command.output().unwrap()
}

fn under(test: &str, launcher: &str, ranks: usize) -> Output {
    launch(test, launcher, &[&script("under-mpi"), launcher, &ranks.to_string()])
}

fn ranks_passed(output: &Output) -> usize {
    String::from_utf8_lossy(&output.stdout).matches(PASSED.trim_end()).count()
}

/// Every rank passed, and MPI had no complaint. UCX, beneath MPICH, writes its to standard output.
fn assert_clean(output: &Output, ranks: usize) {
    let has_warned = String::from_utf8_lossy(&output.stdout).contains("UCX");
    assert!(output.status.success() && ranks_passed(output) == ranks, "{output:?}");
    assert!(output.stderr.is_empty() && !has_warned, "{output:?}");
}

fn for_each_launcher(run: impl Fn(&str) + Sync) {
    std::thread::scope(|scope| {
        let run = &run;
        for launcher in LAUNCHERS {
            scope.spawn(move || run(launcher));
        }
    });
}

/// Runs `body` on every rank, under each launcher and with each number of ranks.
fn on_ranks(test: &str, counts: &[usize], body: impl FnOnce(&str)) {
    if !ran_as_rank(body) {
        for_each_launcher(|launcher| {
            counts.iter().for_each(|&ranks| assert_clean(&under(test, launcher, ranks), ranks));
        });
    }
}

/// Opening fails, with all of `words` in the error.
fn assert_refused(words: &[&str]) {
    let error = Mpi::open().unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

fn others(mpi: &Mpi) -> Vec<usize> {
    (0..mpi.size()).filter(|&rank| rank != mpi.rank()).collect()
}

fn next_message(mpi: &mut Mpi) -> (usize, Arc<Vec<u8>>) {
    loop {
        match mpi.receive().unwrap() {
            Some(message) => return message,
            None => std::thread::yield_now(),
        }
    }
}

/// Sends each other rank a byte ten times a second, and discards what comes.
fn send_heartbeats_for(mpi: &mut Mpi, time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        others(mpi).into_iter().for_each(|to| mpi.send(to, Arc::new(vec![1])).unwrap());
        while mpi.receive().unwrap().is_some() {}
        std::thread::sleep(Duration::from_millis(100));
    }
}
