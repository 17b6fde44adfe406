//! What is sent arrives, whole and in order.

use std::io::Write;

use tensorhal::ErrorKind;

use super::*;

/// Either side of where the libraries change protocol, with short ones that could overtake.
const SIZES: [usize; 10] = [1, 24 << 20, 1, 2048, 4097, 3, 65_537, 8255, (1 << 20) + 1, 2];

fn message(from: usize, to: usize, index: usize) -> Vec<u8> {
    let bytes = SIZES.get(index).copied().unwrap_or(1 + index % 7);
    // A prime period, so that no fragment looks like its neighbour.
    let period: Vec<_> = (0..251).map(|at| (at + from * 31 + to * 7 + index) as u8).collect();
    let mut message = period.repeat(bytes.div_ceil(period.len()));
    message.truncate(bytes);
    message
}

/// Every rank sends everything before any receives, and another thread does the receiving.
fn exchange_everything(mut mpi: Mpi) {
    let rank = mpi.rank();
    let count = 300;
    for index in 0..count {
        for to in others(&mpi) {
            mpi.send(to, Arc::new(message(rank, to, index))).unwrap();
        }
    }
    let receiver = std::thread::spawn(move || {
        let mut received = vec![0; mpi.size()];
        for _ in 0..count * (mpi.size() - 1) {
            let (from, bytes) = next_message(&mut mpi);
            let index = received[from];
            assert!(*bytes == message(from, rank, index), "message {index} from rank {from}");
            received[from] += 1;
        }
        // The end markers of quicker ranks are not messages.
        while mpi.is_sending() {
            assert_eq!(mpi.receive().unwrap(), None);
        }
    });
    receiver.join().unwrap();
    assert_refused(&["has been finalised"]);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn every_size_arrives_in_order() {
    on_ranks("messages::every_size_arrives_in_order", &[2, 3], |launcher| {
        let mut mpi = Mpi::open().unwrap();
        let name = if launcher == "mpich" { "MPICH " } else { "Open MPI v" };
        assert!(mpi.library().starts_with(name), "{mpi:?}");
        assert_eq!((mpi.local_rank(), mpi.local_size()), (mpi.rank(), mpi.size()));

        let own = mpi.rank();
        let other = others(&mpi)[0];
        let beyond = mpi.size();
        let mut refusal = |to, bytes| mpi.send(to, Arc::new(vec![0; bytes])).unwrap_err().kind();
        assert_eq!([refusal(own, 1), refusal(beyond, 1)], [ErrorKind::InvalidIndex; 2]);
        let sizes = [refusal(other, 0), refusal(other, (1 << 30) + 1)];
        assert_eq!(sizes, [ErrorKind::InvalidShape; 2]);
        exchange_everything(mpi);
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn messages_cross_a_network() {
    if ran_as_rank(|_| {
        let mpi = Mpi::open().unwrap();
        assert_eq!((mpi.size(), mpi.local_rank(), mpi.local_size()), (2, 0, 1));
        exchange_everything(mpi);
    }) {
        return;
    }
    for_each_launcher(|launcher| {
        let start = [&script("under-mpi-apart"), launcher];
        let output = launch("messages::messages_cross_a_network", launcher, &start);
        if output.status.code() == Some(77) {
            // Past the harness, which hides what a passing test prints.
            return std::io::stderr().write_all(&output.stderr).unwrap();
        }
        assert!(output.status.success() && ranks_passed(&output) == 2, "{output:?}");
        let report = String::from_utf8_lossy(&output.stderr);
        assert_eq!(report.lines().count(), 1, "{report}");
        for sent in report.split_whitespace().rev().take(2) {
            assert!(sent.parse::<usize>().unwrap() > SIZES.iter().sum(), "{report}");
        }
    });
}
