//! The results of the probes, and how two sets of them are compared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Gpu, Result, instructions};

/// How far two results may be apart.
#[derive(Clone, Copy)]
pub(crate) enum Tolerance {
    Exact,
    /// The words are `f32`, and may differ by `absolute + relative * |recorded|`.
    Float {
        relative: f32,
        absolute: f32,
    },
}

impl Tolerance {
    fn allows(self, recorded: u32, found: u32) -> bool {
        let Self::Float { relative, absolute } = self else { return recorded == found };
        let [recorded, found] = [recorded, found].map(f32::from_bits);
        if recorded.is_finite() {
            (found - recorded).abs() <= absolute + relative * recorded.abs()
        } else {
            found == recorded || found.is_nan() && recorded.is_nan()
        }
    }
}

pub(crate) struct Observation {
    pub(crate) name: String,
    pub(crate) words: Vec<u32>,
    pub(crate) tolerance: Tolerance,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recording {
    pub(crate) device: String,
    compute_capability: (i32, i32),
    driver_version: i32,
    cublaslt_version: usize,
    ptx_hash: String,
    /// Each probe's words, in hexadecimal with spaces between them.
    pub(crate) probes: BTreeMap<String, String>,
}

impl Recording {
    pub(crate) fn new(gpu: &Gpu, observations: Vec<Observation>) -> Result<Self> {
        let mut driver_version = 0;
        // SAFETY: The result has somewhere to go.
        unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut driver_version) }.result()?;
        let hexadecimal =
            |words: &[u32]| Vec::from_iter(words.iter().map(|it| format!("{it:x}"))).join(" ");
        Ok(Self {
            device: gpu.context.name()?,
            compute_capability: gpu.context.compute_capability()?,
            driver_version,
            // SAFETY: The function has no preconditions.
            cublaslt_version: unsafe { cudarc::cublaslt::sys::cublasLtGetVersion() },
            ptx_hash: ptx_hash(),
            probes: observations.into_iter().map(|it| (it.name, hexadecimal(&it.words))).collect(),
        })
    }

    /// One line for each way in which the observations depart from the recording.
    pub(crate) fn differences(&self, observations: &[Observation]) -> Vec<String> {
        let mut lines = Vec::new();
        if self.ptx_hash != ptx_hash() {
            lines.push(format!("PTX: recorded with {}, now {}", self.ptx_hash, ptx_hash()));
        }
        for observation in observations {
            lines.extend(
                self.difference(observation).map(|it| format!("{}: {it}", observation.name)),
            );
        }
        let dropped =
            self.probes.keys().filter(|name| observations.iter().all(|it| it.name != **name));
        lines.extend(dropped.map(|name| format!("{name}: recorded, but there is no such probe")));
        lines
    }

    fn difference(&self, Observation { name, words, tolerance }: &Observation) -> Option<String> {
        let Some(text) = self.probes.get(name) else { return Some("not recorded".into()) };
        let recorded: Option<Vec<_>> =
            text.split(' ').map(|it| u32::from_str_radix(it, 16).ok()).collect();
        let Some(recorded) = recorded.filter(|recorded| recorded.len() == words.len()) else {
            return Some(format!("the recording is not {} hexadecimal words", words.len()));
        };
        let mut wrong = (0..words.len()).filter(|&it| !tolerance.allows(recorded[it], words[it]));
        let first = wrong.next()?;
        let recorded = recorded[first];
        let found = words[first];
        let more = wrong.count();
        Some(format!("word {first} is {found:#x}, recorded as {recorded:#x}; {more} more differ"))
    }
}

/// The 64-bit FNV-1a hash, which unlike the standard library's is the same in every build.
fn ptx_hash() -> String {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("fnv1a:{:016x}", instructions::module().bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}
