//! Which program started this process, as told by the variables that it set.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use tensorhal_hal::{Error, ErrorKind, Result};

use super::abi::Family::{self, Mpich, OpenMpi};

/// The variable that identifies a launcher, and the libraries that can talk to it, likeliest first.
///
/// Slurm's comes last, because the others inherit it when they run within an allocation.
const LAUNCHER_VARIABLES: [(&str, &[Family]); 7] = [
    ("OMPI_COMM_WORLD_SIZE", &[OpenMpi]),
    // Hydra, which is the `mpiexec` of MPICH, Intel MPI and MVAPICH.
    ("MPI_LOCALNRANKS", &[Mpich]),
    ("MV2_COMM_WORLD_SIZE", &[Mpich]),
    // `srun --mpi=pmi2`, and Cray's launchers.
    ("PMI_RANK", &[Mpich, OpenMpi]),
    // Intel MPI under `srun`, with whichever interface.
    ("I_MPI_PMI_LIBRARY", &[Mpich]),
    // `srun --mpi=pmix`.
    ("PMIX_RANK", &[OpenMpi, Mpich]),
    ("SLURM_STEP_NUM_TASKS", &[Mpich, OpenMpi]),
];
const SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
const RANKS: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMI_ID",
    "MV2_COMM_WORLD_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];
/// The programs that are the parents of ranks.
const DAEMONS: [&str; 5] = ["orterun", "orted", "prte", "prted", "hydra_pmi_proxy"];

#[derive(Debug, PartialEq)]
pub(super) struct Launcher {
    pub(super) families: &'static [Family],
    rank: usize,
    /// PMIx alone does not tell it.
    size: Option<usize>,
}

impl Launcher {
    pub(super) fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |names: &[&str]| {
            let first = names.iter().find_map(|&name| Some((name, variable(name)?)));
            let parsed = first.map(|(name, value)| {
                let refusal = || Error::mismatch(ErrorKind::InvalidOption, name, "a count", &value);
                value.parse::<usize>().map_err(|_| refusal())
            });
            parsed.transpose()
        };
        let marker = LAUNCHER_VARIABLES.iter().find(|(name, _)| variable(name).is_some());
        let (Some(&(_, families)), Some(rank)) = (marker, number(&RANKS)?) else { return Ok(None) };
        Ok(Some(Self { families, rank, size: number(&SIZES)? }))
    }

    /// A library that cannot talk to the launcher does not fail. It makes each process a world of
    /// its own, and they would all do the whole job.
    pub(super) fn agrees_with(
        &self,
        library: &dyn Display,
        rank: usize,
        size: usize,
    ) -> Result<()> {
        let expected = match self.size {
            Some(started) if started != size => format!("started {started} ranks"),
            None if self.rank != rank => format!("made this rank {}", self.rank),
            _ => return Ok(()),
        };
        let message = format!(
            "the launcher {expected}, but {library} sees rank {rank} of {size}, so they do not \
             belong together: use this library's own mpiexec, or set TENSORHAL_MPI to the path of \
             the launcher's library, or give srun the library's --mpi=pmix or --mpi=pmi2"
        );
        Err(Error::new(ErrorKind::InvalidOption, message))
    }

    pub(super) fn missing() -> Error {
        let message = "no MPI launcher started this process: start it with `mpirun -n RANKS`, \
                       `mpiexec -n RANKS`, `srun --mpi=pmix` or `srun --mpi=pmi2`";
        Error::new(ErrorKind::DeviceAbsent, message)
    }
}

/// The folder that the launcher is installed in, on Linux. Most set no variable that tells it, but
/// their daemon is this process's parent, or a shell or two further up.
pub(super) fn prefix() -> Option<PathBuf> {
    let parent = |process: &PathBuf| {
        let status = std::fs::read_to_string(process.join("status")).ok()?;
        let id = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some(Path::new("/proc").join(id.trim()))
    };
    let daemon = std::iter::successors(Some(PathBuf::from("/proc/self")), parent)
        .filter_map(|process| process.join("exe").read_link().ok())
        .find(|program| DAEMONS.iter().any(|name| program.ends_with(name)))?;
    Some(daemon.parent()?.parent()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(environment: &str) -> Result<Option<Launcher>> {
        Launcher::find(|name| {
            let mut variables = environment.split(' ').filter_map(|pair| pair.split_once('='));
            variables.find(|&(key, _)| key == name).map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn the_innermost_launcher_chooses_the_library() {
        let slurm = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3";
        for (variables, first, rank, size) in [
            ("", Mpich, 3, 4),
            ("PMIX_RANK=3", OpenMpi, 3, 4),
            ("PMIX_RANK=3 I_MPI_PMI_LIBRARY=libpmix.so", Mpich, 3, 4),
            ("PMI_RANK=3 PMI_SIZE=4", Mpich, 3, 4),
            ("PMIX_RANK=3 MPI_LOCALNRANKS=2 PMI_RANK=7 PMI_SIZE=8", Mpich, 7, 8),
            ("PMI_RANK=3 PMI_SIZE=4 OMPI_COMM_WORLD_RANK=7 OMPI_COMM_WORLD_SIZE=8", OpenMpi, 7, 8),
        ] {
            let found = find(&format!("{slurm} {variables}")).unwrap().unwrap();
            let found = (found.families[0], found.rank, found.size);
            assert_eq!(found, (first, rank, Some(size)), "{variables}");
        }
    }

    #[test]
    fn a_batch_script_or_a_setting_is_no_launcher() {
        assert_eq!(find("SLURM_NTASKS=4 SLURM_PROCID=0").unwrap(), None);
        assert_eq!(find("I_MPI_PMI_LIBRARY=libpmi2.so OMPI_MCA_btl=tcp").unwrap(), None);
    }

    #[test]
    fn a_size_that_is_no_number_is_refused() {
        let error = find("PMI_RANK=0 PMI_SIZE=many").unwrap_err();
        assert_eq!(error.to_string(), "PMI_SIZE: expected a count, got many");
    }
}
