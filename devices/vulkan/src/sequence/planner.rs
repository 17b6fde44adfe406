//! Gathers the steps and the scratch of a sequence. It compiles pipelines, but queues no work.

use std::sync::{Arc, Mutex};

use tensorhal_hal::{DType, Error, OpDesc, TensorDesc};

use super::{DispatchSequence, Grid, Step};
use crate::gpu::Gpu;
use crate::layout::{Declined, Slot, Space, VulkanView};
use crate::pipelines::Shader;
use crate::stream::VulkanStream;

/// Why there is no sequence.
pub(crate) enum Stop {
    Declined(&'static str),
    Failed(Error),
}

impl From<Declined> for Stop {
    fn from(Declined(reason): Declined) -> Self {
        Self::Declined(reason)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Planning<T = ()> = Result<T, Stop>;

pub(crate) struct Planner<'a> {
    pub(crate) desc: &'a OpDesc,
    gpu: &'a Gpu,
    shader_names: Vec<&'static str>,
    scratch_bytes: Vec<usize>,
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(desc: &'a OpDesc, gpu: &'a Gpu) -> Self {
        Self { desc, gpu, shader_names: Vec::new(), scratch_bytes: Vec::new(), steps: Vec::new() }
    }

    /// An input that may be quantised.
    pub(crate) fn weight(&self, slot: usize) -> Planning<VulkanView> {
        let desc = self.desc.input(slot).ok_or(Stop::Declined("an input is missing"))?;
        Ok(VulkanView::new(Slot::Input(slot), desc)?)
    }

    pub(crate) fn input(&self, slot: usize) -> Planning<VulkanView> {
        match self.desc.input(slot).and_then(TensorDesc::quantization) {
            Some(_) => Err(Stop::Declined("this operand cannot be quantised")),
            None => self.weight(slot),
        }
    }

    pub(crate) fn optional(&self, slot: usize) -> Planning<Option<VulkanView>> {
        self.desc.input(slot).map(|_| self.input(slot)).transpose()
    }

    /// Only a copy writes NZ, because only it zeroes the padding.
    pub(crate) fn output(&self, slot: usize) -> Planning<VulkanView> {
        let desc = &self.desc.outputs()[slot];
        desc.strides().ok_or(Stop::Declined("this result must be ND"))?;
        Ok(VulkanView::new(Slot::Output(slot), desc)?)
    }

    pub(crate) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Planning<VulkanView> {
        let desc = TensorDesc::contiguous(dtype, shape)?;
        let view = VulkanView::new(Slot::Scratch(self.scratch_bytes.len()), &desc)?;
        self.scratch_bytes.push(desc.span_bytes());
        Ok(view)
    }

    /// Adds a step. `constants` specialise the shader, and `options` are the fields of its
    /// `Options`.
    pub(crate) fn dispatch(
        &mut self,
        shader: Shader,
        constants: &[u32],
        space: &Space,
        options: &[u32],
        grid: Grid,
    ) -> Planning {
        u32::try_from(grid.groups).map_err(|_| Stop::Declined("it needs over 2³² workgroups"))?;
        // SAFETY: The pipelines are this device's own.
        let pipeline = unsafe { self.gpu.pipelines.get(&self.gpu.device, shader, constants) }?;
        self.steps.push(Step {
            pipeline,
            grid,
            parameters: space.parameters(options),
            slots: space.slots(),
        });
        if !self.shader_names.contains(&shader.name) {
            self.shader_names.push(shader.name);
        }
        Ok(())
    }

    /// Adds a step with a thread for each chunk of `space`.
    pub(crate) fn for_each_chunk(
        &mut self,
        shader: Shader,
        constants: &[u32],
        space: &Space,
        options: &[u32],
    ) -> Planning {
        self.dispatch(shader, constants, space, options, Grid::over_chunks(space))
    }

    /// The sequence is named with its shaders, as in `vulkan.f16.linear(product)`.
    pub(crate) fn finish(self, stream: Arc<Mutex<VulkanStream>>) -> DispatchSequence {
        let Self { desc, shader_names, scratch_bytes, steps, .. } = self;
        let dtype = desc.outputs()[0].dtype();
        let name = format!("vulkan.{dtype}.{}({})", desc.op().name(), shader_names.join("+"));
        DispatchSequence { name, scratch_bytes, steps, stream }
    }
}
