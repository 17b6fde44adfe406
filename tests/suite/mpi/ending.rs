//! Dropping the transport waits for ranks that still send, and gives up on silent ones.

use super::*;

const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn dropping_completes_the_sends_of_unread_messages() {
    on_ranks("ending::dropping_completes_the_sends_of_unread_messages", &[1, 3], |_| {
        let mut mpi = Mpi::open().unwrap();
        assert_refused(&["open already"]);
        let message = Arc::new(vec![7; 4 << 20]);
        others(&mpi).into_iter().for_each(|to| mpi.send(to, message.clone()).unwrap());
        drop(mpi);
        assert_eq!(Arc::strong_count(&message), 1);
        assert_refused(&["has been finalised"]);
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_rank_that_leaves_early_waits_for_the_rest() {
    on_ranks("ending::a_rank_that_leaves_early_waits_for_the_rest", &[3], |_| {
        let mut mpi = Mpi::open().unwrap();
        let last = Arc::new(vec![9; 1 << 20]);
        match mpi.rank() {
            1 => mpi.send(0, last.clone()).unwrap(),
            rank => {
                // Rank 2 says nothing until rank 0 has had the last message.
                let (from, message) = next_message(&mut mpi);
                assert!(rank == 2 || (from == 1 && message == last));
                send_heartbeats_for(&mut mpi, SILENCE_TIMEOUT + Duration::from_secs(1));
            }
        }
        drop(mpi);
        assert_refused(&["has been finalised"]);
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_silent_rank_is_given_up_on() {
    if ran_as_rank(|_| {
        let start = Instant::now();
        let mut mpi = Mpi::open().unwrap();
        if mpi.rank() == 1 {
            // The launcher ends it, once rank 0 has gone.
            std::thread::sleep(Duration::from_secs(LIMIT_SECONDS));
        }
        let message = Arc::new(vec![7; 4 << 20]);
        mpi.send(1, message.clone()).unwrap();
        send_heartbeats_for(&mut mpi, SILENCE_TIMEOUT - Duration::from_secs(1));
        assert!(mpi.is_sending());
        let dropped = Instant::now();
        drop(mpi);
        assert!(start.elapsed() >= SILENCE_TIMEOUT && dropped.elapsed() < SILENCE_TIMEOUT);
        assert_eq!(Arc::strong_count(&message), 2, "MPI may still read it");
        assert_refused(&["did not end cleanly"]);
    }) {
        // As a program would, whose group has failed.
        std::process::exit(2);
    }
    for_each_launcher(|launcher| {
        let output = under("ending::a_silent_rank_is_given_up_on", launcher, 2);
        let has_timed_out = output.status.code() == Some(124);
        assert!(
            ranks_passed(&output) == 1 && !output.status.success() && !has_timed_out,
            "{output:?}"
        );
    });
}
