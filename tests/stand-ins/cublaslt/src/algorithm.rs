//! The heuristic, and the promises that its choice holds a caller to.

use std::hash::{DefaultHasher, Hash, Hasher};

use stand_in_cuda_bridge::Fault;

use crate::descriptors::{FULL_ALIGNMENT, Preference};
use crate::error::{Error, Result, Status};
use crate::problem::{OPERAND_NAMES, Problem};

/// The parts that a sum is split into, where that is allowed to cost precision.
const LOSSY_SPLITS: u64 = 16;

/// A `cublasLtMatmulAlgo_t`, whose 64 bytes mean nothing to the caller.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Algorithm {
    fingerprint: u64,
    /// Of A, B, C, D and the bias.
    alignments: [u64; 5],
    pub(crate) workspace_bytes: u64,
    pub(crate) splits: u64,
}

/// A `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
pub(crate) struct HeuristicResult {
    algorithm: Algorithm,
    workspace_bytes: usize,
    state: Status,
    waves: f32,
    reserved: [i32; 4],
}

impl From<Algorithm> for HeuristicResult {
    fn from(algorithm: Algorithm) -> Self {
        let workspace_bytes = algorithm.workspace_bytes as usize;
        Self { algorithm, workspace_bytes, state: Status::SUCCESS, waves: 1.0, reserved: [0; 4] }
    }
}

impl Algorithm {
    /// Takes the most demanding algorithm that the preference and the bias pointer allow.
    pub(crate) fn choose(problem: &Problem, bias: u64, preference: Preference) -> Self {
        let [a, b, c, d] = preference.alignments;
        let workspace_bytes = preference.workspace_bytes / FULL_ALIGNMENT * FULL_ALIGNMENT;
        let lossy = preference.may_reduce_in_output_type && workspace_bytes > 0;
        Self {
            fingerprint: fingerprint(problem),
            alignments: [a, b, c, d, 1 << (bias | FULL_ALIGNMENT).trailing_zeros()],
            workspace_bytes,
            splits: if lossy { LOSSY_SPLITS } else { 1 },
        }
    }

    /// Checks a call. The `addresses` are those of A, B, C, D and the bias.
    pub(crate) fn check(
        &self,
        problem: &Problem,
        addresses: [u64; 5],
        workspace: u64,
        workspace_bytes: u64,
    ) -> Result {
        if self.fingerprint != fingerprint(problem) {
            return Err(Error::unsupported("the algorithm was chosen for other descriptors"));
        }
        for (operand, name) in OPERAND_NAMES.iter().enumerate() {
            // The bias has the type of D.
            let element = problem.layouts[operand.min(3)].element.bytes() as u64;
            let alignment = self.alignments[operand].max(element);
            check_alignment(name, addresses[operand], alignment, Status::NOT_SUPPORTED)?;
        }
        let needed = self.workspace_bytes;
        if workspace_bytes < needed || (workspace == 0 && workspace_bytes > 0) {
            let given = format!("{workspace_bytes} at {workspace:#x}");
            return Err(Error::invalid(format!(
                "{needed} bytes of workspace needed, {given} given"
            )));
        }
        check_alignment("the workspace", workspace, FULL_ALIGNMENT, Status::INVALID_VALUE)
    }
}

fn fingerprint(problem: &Problem) -> u64 {
    let mut hasher = DefaultHasher::new();
    problem.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn check_alignment(name: &str, address: u64, alignment: u64, status: Status) -> Result {
    if address.is_multiple_of(alignment) {
        return Ok(());
    }
    let message = format!("{name} at {address:#x} is not aligned to {alignment} bytes");
    Err(Error::new(status, Fault::Misaligned, message))
}
