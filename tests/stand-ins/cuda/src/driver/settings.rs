//! What machine the stand-in plays.

use std::env;
use std::str::FromStr;
use std::sync::LazyLock;

use stand_in_cuda_bridge::BlasQuirks;

use super::{Error, Result, Status};

pub(crate) const MAX_THREADS: usize = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

pub(crate) struct Settings {
    pub(crate) devices: u8,
    /// Ten times the major number plus the minor, as in `sm_90`.
    pub(crate) capability: u32,
    pub(crate) driver_version: i32,
    pub(crate) memory_bytes: usize,
    pub(crate) multiprocessors: u32,
    pub(crate) init_status: Status,
    pub(crate) no_algorithms: bool,
    pub(crate) blas_quirks: BlasQuirks,
    pub(crate) count_requests: bool,
}

impl Settings {
    /// Reads the environment, once.
    pub(crate) fn get() -> Result<&'static Self> {
        static SETTINGS: LazyLock<std::result::Result<Settings, String>> = LazyLock::new(|| {
            Ok(Settings {
                devices: variable("DEVICES", 1)?,
                capability: (variable("CAPABILITY", 9.0f32)? * 10.0).round() as u32,
                driver_version: variable("DRIVER_VERSION", 13_000)?,
                memory_bytes: variable("MEMORY", 80 << 30)?,
                // Few, so that grids sized by it stay cheap and their loops are exercised.
                multiprocessors: variable("MULTIPROCESSORS", 4)?,
                init_status: Status(variable("INIT_STATUS", 0)?),
                no_algorithms: switch("NO_ALGORITHMS")?,
                blas_quirks: BlasQuirks {
                    version: variable("BLAS_VERSION", BlasQuirks::NONE.version)?,
                    heuristic_refuses_vectors: switch("HEURISTIC_REFUSES_VECTORS")?,
                    matmul_refuses_algorithms: switch("MATMUL_REFUSES_ALGORITHMS")?,
                    unaligned_bias_faults: switch("UNALIGNED_BIAS_FAULTS")?,
                },
                count_requests: switch("COUNT_REQUESTS")?,
            })
        });
        SETTINGS.as_ref().map_err(Error::invalid)
    }

    /// The shared memory that a block can have by opting in.
    pub(crate) fn shared_memory_limit(&self) -> usize {
        1024 * match self.capability {
            ..70 => 48,
            70..75 => 96,
            75..80 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        }
    }

    /// The newest PTX ISA that a driver of this version accepts.
    pub(crate) fn newest_ptx(&self) -> (u32, u32) {
        let version = self.driver_version.unsigned_abs();
        match (version / 1000, version % 1000 / 10) {
            // CUDA 12.6 brought no new ISA.
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

fn variable<T: FromStr>(suffix: &str, default: T) -> std::result::Result<T, String> {
    let name = format!("STAND_IN_CUDA_{suffix}");
    let Some(text) = env::var_os(&name) else { return Ok(default) };
    let value = text.to_str().and_then(|text| text.parse().ok());
    value.ok_or_else(|| format!("{name} cannot be {text:?}"))
}

fn switch(suffix: &str) -> std::result::Result<bool, String> {
    variable(suffix, 0u8).map(|value| value != 0)
}
