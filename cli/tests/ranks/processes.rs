//! `--mpi`, under both real MPIs.

use std::io::{BufRead, BufReader};

use super::*;

const LAUNCHERS: [&str; 2] = ["openmpi", "mpich"];
/// The status of `under-mpi-apart` on a machine that does not permit namespaces.
const NOT_PERMITTED: i32 = 77;

/// `script_arguments` go to the script, before the program.
fn mpi_command(script: &str, script_arguments: &str, arguments: &str) -> Command {
    let mut command = Command::new(format!("{}/../scripts/{script}", env!("CARGO_MANIFEST_DIR")));
    command.args(script_arguments.split(' ')).arg(PROGRAM).args(arguments.split(' ')).arg("--mpi");
    command
}

fn run_under_mpi(script_arguments: &str, arguments: &str) -> Finished {
    run_with_lines(&mut mpi_command("under-mpi", script_arguments, arguments))
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn mpi_gives_the_results_of_one_device() {
    for launcher in LAUNCHERS {
        assert_lines_are_answered_alike(|arguments| {
            run_under_mpi(&format!("{launcher} 2"), arguments)
        });
        for (ranks, model) in [(2, "gpt2"), (3, "llama3"), (4, "megatron-llama")] {
            let run = |arguments: &str| run_under_mpi(&format!("{launcher} {ranks}"), arguments);
            assert_eq!(assert_logits_are_expected(model, run)["ranks"], ranks);
        }
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn mpi_ranks_in_separate_network_namespaces_give_the_expected_logits() {
    for launcher in LAUNCHERS {
        let apart = |arguments: &str| {
            run_with_lines(&mut mpi_command("under-mpi-apart", launcher, arguments))
        };
        let trial = apart("--version");
        if trial.status == NOT_PERMITTED {
            return eprintln!("{}", trial.stderr);
        }
        assert_eq!(assert_logits_are_expected("llama3", apart)["ranks"], 2);
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn mpi_carries_the_ids_of_the_vendors_collectives() {
    for ((kind, engine), launcher) in kinds_with_two_cards().into_iter().zip(LAUNCHERS) {
        assert_cards_agree_with_the_cpu(engine, |arguments| {
            run_under_mpi(
                &format!("{launcher} 2"),
                &format!("{arguments} --deny-fallback --device {kind}"),
            )
        });
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn an_mpi_rank_that_cannot_start_gives_the_others_its_reason() {
    for launcher in LAUNCHERS {
        let run = run_under_mpi(
            &format!("{launcher} 2"),
            "generate chat --prompt Hi --device cpu,none:0",
        );
        run.assert_refused(&[
            "error: rank 1: no such device",
            "rank 0: join on cpu: rank 1 failed",
        ]);
    }
}

/// The rank with this number, among the processes that have `mark` in their environment.
fn process_of(mark: &str, rank: usize) -> i32 {
    let is_wanted = |entry: &fs::DirEntry| {
        let variables = fs::read_to_string(entry.path().join("environ")).unwrap_or_default();
        let has = |variable: String| variables.split('\0').any(|it| it == variable);
        has(format!("MARK={mark}"))
            && (has(format!("PMI_RANK={rank}")) || has(format!("OMPI_COMM_WORLD_RANK={rank}")))
    };
    let found = fs::read_dir("/proc").unwrap().flatten().find(is_wanted).unwrap();
    found.file_name().to_str().unwrap().parse().unwrap()
}

/// Gives what is left of a conversation whose rank 1 gets `signal` after the first reply.
fn after_signal(launcher: &str, signal: &str) -> Finished {
    let mark = format!("{}-{launcher}-{signal}", std::process::id());
    let mut command =
        mpi_command("under-mpi", &format!("{launcher} 3"), "chat chat --max-tokens 2 --json");
    command.env("MARK", &mark).current_dir(fixtures()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    writeln!(input, "Hello").unwrap();
    output.read_line(&mut String::new()).unwrap();
    let kill = format!("kill -{signal} {}", process_of(&mark, 1));
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    _ = writeln!(input, "Are you there?");
    child.wait_with_output().unwrap().into()
}

/// A launcher ends the others when a rank dies. It does not notice a stopped rank, which
/// stands for one whose machine has lost power.
#[test]
#[ignore = "needs Open MPI and MPICH"]
fn an_mpi_rank_that_is_killed_or_stopped_ends_the_others() {
    std::thread::scope(|scope| {
        for launcher in LAUNCHERS {
            scope.spawn(move || {
                assert_ne!(after_signal(launcher, "KILL").status, 0);
                let stopped = after_signal(launcher, "STOP");
                let is_named = stopped.stderr.contains("rank 1 has been silent for 10 s");
                assert!(stopped.status != 0 && is_named, "{launcher}: {}", stopped.stderr);
            });
        }
    });
}
