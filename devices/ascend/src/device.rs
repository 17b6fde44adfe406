//! An open NPU.

use std::sync::Arc;

use tensorhal_hal::{
    Collectives, DType, Device, DeviceInfo, Error, ErrorKind, Format, Fusion, Fusions, Interop,
    LaunchStep, Memory, Offer, OpDesc, Packing, Platform, Recording, Region, Result, Revision,
    TensorDesc,
};

use crate::fast_paths::AllowedPaths;
use crate::hccl::HcclCollectives;
use crate::library::Cann;
use crate::quantized::{Planes, Repack};
use crate::sequence::Resources;
use crate::status::text;
use crate::stream::AscendStream;
use crate::trials::TrialResults;
use crate::{graph, kernels};

pub(crate) struct AscendDevice {
    index: usize,
    info: DeviceInfo,
    stream: Arc<AscendStream>,
    resources: Arc<Resources>,
    trials: TrialResults,
    hccl: HcclCollectives,
}

impl AscendDevice {
    pub(crate) fn open(cann: &'static Cann, number: i32) -> Result<Self> {
        // The device is never reset: CANN loads a kernel once for the process, and may not do so
        // again.
        // SAFETY: CANN is initialised, and checks the number.
        cann.check_card("aclrtSetDevice", unsafe { (cann.runtime.aclrtSetDevice)(number) })?;
        // SAFETY: The name is null or a string that CANN keeps.
        let part = unsafe { text((cann.runtime.aclrtGetSocName)()) }.unwrap_or_default();
        if !is_supported(&part) {
            let expected = "an Ascend 910B or 910C";
            let actual = format!("{part:?}");
            return Err(Error::mismatch(ErrorKind::DeviceAbsent, "NPU", expected, actual));
        }
        let stream = Arc::new(AscendStream::open(cann, number)?);
        let mut info = DeviceInfo::new(part, Revision::PAGED_CACHE);
        info.memory_bytes = Some(stream.bind()?.total_memory()?);
        info.dtypes =
            vec![DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::Bool];
        info.formats = vec![Format::Nd, Format::Nz];
        info.fusions = installed_fusions(cann);
        let index = number as usize;
        let hccl = HcclCollectives { stream: stream.clone(), index };
        let resources = Arc::new(Resources::new(stream.clone()));
        Ok(Self { index, info, stream, resources, trials: TrialResults::default(), hccl })
    }
}

/// Other parts lack `bf16`, `f32` products or infinities. A bare `Ascend910B` is one of them: it
/// is of the first generation.
fn is_supported(part: &str) -> bool {
    let model = part.strip_prefix("Ascend910B").or_else(|| part.strip_prefix("Ascend910_93"));
    model.is_some_and(|model| model.starts_with(|c: char| c.is_ascii_digit()))
}

fn installed_fusions(cann: &Cann) -> Fusions {
    let main_operators = [
        (Fusion::Attention, "aclnnFlashAttentionScoreV2"),
        (Fusion::LinearEpilogue, "aclnnAddmm"),
        (Fusion::Norm, "aclnnLayerNorm"),
        (Fusion::ResidualNorm, "aclnnAddLayerNorm"),
        (Fusion::Activation, "aclnnGeluV2"),
        (Fusion::GatedActivation, "aclnnSilu"),
        (Fusion::Softmax, "aclnnSoftmax"),
        (Fusion::Rope, "aclnnRotaryPositionEmbedding"),
        (Fusion::Math, "aclnnFloor"),
        (Fusion::Convolution, "aclnnConvolution"),
        (Fusion::Sort, "aclnnSort"),
        (Fusion::CumulativeSum, "aclnnCumsumV2"),
        (Fusion::ScatterAdd, "aclnnIndexAdd"),
        (Fusion::GatherElements, "aclnnGather"),
        (Fusion::PagedAttention, "aclnnFusedInferAttentionScoreV2"),
        (Fusion::RopeAndCache, "aclnnRotaryPositionEmbedding"),
    ];
    let installed = main_operators.into_iter().filter(|(_, name)| cann.operator(name).is_some());
    installed.fold(Fusions::none(), |fusions, (fusion, _)| fusions.with(fusion))
}

// SAFETY: CANN's blocks are disjoint and aligned to 64 bytes. Launches share one stream, and
// a transfer is on it or waits for it.
unsafe impl Device for AscendDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.stream.bind()?.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        if let Some(bound) = self.stream.bind_for_release() {
            // SAFETY: The caller's promise is passed on.
            _ = unsafe { bound.free(memory) };
        }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.stream.bind()?.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.stream.bind()?.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.bind()?.wait()
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        op.validate()?;
        if let Some(kernel) = Repack::of(op, &self.stream) {
            return Ok(Offer::Kernel(Box::new(kernel)));
        }
        // This CANN may lack an operator that only a fast path needs.
        let mut planned = kernels::plan(op, &self.resources, AllowedPaths::All).or_else(|reason| {
            kernels::plan(op, &self.resources, AllowedPaths::None).map_err(|_| reason)
        });
        let mut paths = AllowedPaths::All;
        while let Ok(sequence) = &planned
            && let Some(rejected) =
                self.trials.first_rejected(&sequence.fast_paths, &self.resources)?
        {
            paths = if paths == AllowedPaths::All {
                AllowedPaths::AllBut(rejected)
            } else {
                AllowedPaths::None
            };
            planned = kernels::plan(op, &self.resources, paths);
        }
        Ok(match planned {
            Ok(sequence) => Offer::Kernel(Box::new(sequence)),
            Err(reason) => Offer::Declined(reason.into()),
        })
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        Planes::for_weight(weight).ok().map(Planes::packing)
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn collectives(&self) -> Option<&dyn Collectives> {
        Some(&self.hccl)
    }

    unsafe fn record(
        &self,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        // SAFETY: The caller's promise is passed on.
        unsafe { graph::record(&self.stream, steps, launch) }
    }
}

// SAFETY: Addresses come from `aclrtMalloc` on this card, and the stream is the one that every
// launch and every transfer is in order with.
unsafe impl Interop for AscendDevice {
    fn platform(&self) -> Platform {
        Platform::Ascend(self.index)
    }

    fn stream(&self) -> u64 {
        self.stream.share_stream()
    }

    fn with_context(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _bound = self.stream.bind()?;
        work()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_910b_and_910c_are_supported() {
        for part in ["Ascend910B1", "Ascend910B2C", "Ascend910B4-1", "Ascend910_9391"] {
            assert!(is_supported(part), "{part}");
        }
        for part in ["Ascend910B", "Ascend910A", "Ascend910ProB", "Ascend310P3", ""] {
            assert!(!is_supported(part), "{part}");
        }
    }
}
