//! Choosing the library, and sharing MPI with the program.

use std::ffi::c_int;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::*;

const MPI_THREAD_SINGLE: c_int = 0;
const MPI_THREAD_SERIALIZED: c_int = 2;

fn library_of(launcher: &str) -> &'static str {
    if launcher == "mpich" { "libmpich.so.12" } else { "libmpi.so.40" }
}

/// Initialises MPI as a program would, and returns its `MPI_Finalize`.
fn initialize(launcher: &str, thread_level: c_int) -> impl FnOnce() {
    type Init = unsafe extern "C" fn(usize, usize, c_int, *mut c_int) -> c_int;
    // SAFETY: both functions have these types in every ABI, and the library is never unloaded.
    unsafe {
        let library = Library::open(Some(library_of(launcher)), RTLD_LAZY | RTLD_GLOBAL).unwrap();
        assert_eq!(library.get::<Init>("MPI_Init_thread").unwrap()(0, 0, thread_level, &mut 0), 0);
        let finalize = *library.get::<unsafe extern "C" fn() -> c_int>("MPI_Finalize").unwrap();
        library.into_raw();
        move || assert_eq!(finalize(), 0)
    }
}

#[test]
fn no_launcher_is_refused() {
    assert_refused(&["no MPI launcher", "mpirun -n"]);
}

#[test]
#[ignore = "starts this program again, which an emulator cannot"]
fn a_file_that_is_not_mpi_is_refused() {
    if ran_as_rank(|expected| assert_refused(&[expected])) {
        return;
    }
    for (file, expected) in [
        ("/absent/libmpi.so", "No such file or directory): TENSORHAL_MPI must name"),
        ("libm.so.6", "(libm.so.6) has no MPI_Get_library_version"),
    ] {
        let start = ["env", "PMI_RANK=0", "PMI_SIZE=2", &format!("TENSORHAL_MPI={file}")];
        assert_clean(&launch("opening::a_file_that_is_not_mpi_is_refused", expected, &start), 1);
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn the_other_launchers_library_is_refused() {
    if ran_as_rank(|_| assert_refused(&["started 2 ranks", "rank 0 of 1", "TENSORHAL_MPI"])) {
        return;
    }
    for_each_launcher(|launcher| {
        let other = LAUNCHERS.into_iter().find(|&other| other != launcher).unwrap();
        let setting = format!("TENSORHAL_MPI={}", library_of(other));
        // Open MPI, finding itself alone, makes a folder that it would share with the other rank.
        let apart =
            r#"folder=$(mktemp -d); TMPDIR=$folder "$@"; set -- $?; rm -rf "$folder"; exit $1"#;
        let start = [&script("under-mpi"), launcher, "2", "sh", "-c", apart, "-", "env", &setting];
        let output = launch("opening::the_other_launchers_library_is_refused", launcher, &start);
        assert_eq!(ranks_passed(&output), 2, "{output:?}");
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn the_programs_own_mpi_is_left_running() {
    on_ranks("opening::the_programs_own_mpi_is_left_running", &[2], |launcher| {
        let finalize = initialize(launcher, MPI_THREAD_SERIALIZED);
        for round in 0..2 {
            let mut mpi = Mpi::open().unwrap();
            let other = 1 - mpi.rank();
            mpi.send(other, Arc::new(vec![round])).unwrap();
            assert_eq!(next_message(&mut mpi), (other, Arc::new(vec![round])));
        }
        finalize();
        assert_refused(&["has been finalised"]);
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn an_mpi_for_one_thread_is_refused() {
    on_ranks("opening::an_mpi_for_one_thread_is_refused", &[1], |launcher| {
        let finalize = initialize(launcher, MPI_THREAD_SINGLE);
        assert_refused(&["MPI_THREAD_SERIALIZED", "got MPI_THREAD_SINGLE"]);
        finalize();
    });
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn finalising_too_soon_is_an_error() {
    on_ranks("opening::finalising_too_soon_is_an_error", &[1], |launcher| {
        let finalize = initialize(launcher, MPI_THREAD_SERIALIZED);
        let mut mpi = Mpi::open().unwrap();
        finalize();
        assert!(mpi.receive().unwrap_err().to_string().contains("the program finalised MPI"));
    });
}
