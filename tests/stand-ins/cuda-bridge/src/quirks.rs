//! How releases of cuBLASLt differ.

/// The release that the cuBLASLt stand-in plays. The driver stand-in reads it from the settings.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlasQuirks {
    /// What `cublasLtGetVersion` gives.
    pub version: usize,
    /// The heuristic calls a problem invalid if one of its matrices has one row or one column.
    pub heuristic_refuses_vectors: bool,
    /// `cublasLtMatmul` does not support the algorithm that the heuristic chose.
    pub matmul_refuses_algorithms: bool,
    /// A product faults on a bias aligned to less than 16 bytes, whatever the heuristic saw.
    pub unaligned_bias_faults: bool,
}

impl BlasQuirks {
    /// cuBLAS 13.1.0, behaving as documented.
    pub const NONE: Self = Self {
        version: 130_100,
        heuristic_refuses_vectors: false,
        matmul_refuses_algorithms: false,
        unaligned_bias_faults: false,
    };
}
