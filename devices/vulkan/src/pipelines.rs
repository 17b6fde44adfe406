//! The embedded shaders, and a cache of the pipelines that are specialised from them.
//!
//! Only types, functions and the size of attention's heads are specialised, so a model needs a few
//! dozen pipelines whatever its batches and lengths. Drivers keep their own caches on disk.

use std::collections::HashMap;
use std::io::Cursor;
use std::slice;
use std::sync::Mutex;

use ash::vk;
use tensorhal_hal::{Error, ErrorKind, Result};

use crate::status::{Check, lock};

#[derive(Clone, Copy)]
pub(crate) struct Shader {
    pub(crate) name: &'static str,
    pub(crate) spirv: &'static [u8],
}

/// The shader that was compiled from `shaders/NAME.comp`.
macro_rules! shader {
    ($name:literal) => {
        $crate::pipelines::Shader {
            name: $name,
            spirv: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/spirv/", $name, ".spv")),
        }
    };
}
pub(crate) use shader;

/// Every shader has the same layout: one uniform buffer of parameters, and one push constant.
#[derive(Default)]
pub(crate) struct Pipelines {
    pub(crate) set_layout: vk::DescriptorSetLayout,
    pub(crate) layout: vk::PipelineLayout,
    /// Lets the driver share work between variants.
    driver_cache: vk::PipelineCache,
    /// By shader and constants.
    made: Mutex<HashMap<(&'static str, Vec<u32>), vk::Pipeline>>,
}

impl Pipelines {
    pub(crate) fn create_layouts(&mut self, device: &ash::Device) -> Result<()> {
        let parameters = [vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)];
        let first_group = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(size_of::<u32>() as u32)];
        // SAFETY: The info structs are valid, and outlive the calls.
        unsafe {
            let settings = vk::DescriptorSetLayoutCreateInfo::default().bindings(&parameters);
            self.set_layout = device
                .create_descriptor_set_layout(&settings, None)
                .check("vkCreateDescriptorSetLayout")?;
            let settings = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(slice::from_ref(&self.set_layout))
                .push_constant_ranges(&first_group);
            self.layout =
                device.create_pipeline_layout(&settings, None).check("vkCreatePipelineLayout")?;
            self.driver_cache = device
                .create_pipeline_cache(&Default::default(), None)
                .check("vkCreatePipelineCache")?;
        }
        Ok(())
    }

    /// `constants` are the shader's specialisation constants, in the order of their ids.
    ///
    /// # Safety
    ///
    /// `device` is the one that made the layouts.
    pub(crate) unsafe fn get(
        &self,
        device: &ash::Device,
        shader: Shader,
        constants: &[u32],
    ) -> Result<vk::Pipeline> {
        let key = (shader.name, constants.to_vec());
        if let Some(&pipeline) = lock(&self.made).get(&key) {
            return Ok(pipeline);
        }
        // Compiling is slow, so it is done without the lock, and two threads may both do it.
        // SAFETY: The caller vouches for the device. A pipeline that came second is in no use.
        unsafe {
            let compiled = self.compile(device, shader, constants)?;
            let kept = *lock(&self.made).entry(key).or_insert(compiled);
            if kept != compiled {
                device.destroy_pipeline(compiled, None);
            }
            Ok(kept)
        }
    }

    /// # Safety
    ///
    /// As for [`get`](Self::get).
    unsafe fn compile(
        &self,
        device: &ash::Device,
        shader: Shader,
        constants: &[u32],
    ) -> Result<vk::Pipeline> {
        let code = ash::util::read_spv(&mut Cursor::new(shader.spirv))
            .map_err(|error| Error::new(ErrorKind::DeviceFault, error))?;
        let entry = |id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 };
        let entries: Vec<_> = (0..constants.len() as u32).map(entry).collect();
        let specialization = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(constants));
        // SAFETY: The code passes `spirv-val`, and needs only features that the device was opened
        // with.
        unsafe {
            let source = vk::ShaderModuleCreateInfo::default().code(&code);
            let module =
                device.create_shader_module(&source, None).check("vkCreateShaderModule")?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main")
                .specialization_info(&specialization);
            let settings =
                vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
            let made = device.create_compute_pipelines(self.driver_cache, &[settings], None);
            device.destroy_shader_module(module, None);
            made.map(|pipelines| pipelines[0])
                .map_err(|(_, status)| status)
                .check(format_args!("compiling the {} shader", shader.name))
        }
    }

    /// # Safety
    ///
    /// As for [`get`](Self::get), and nothing here is used again.
    pub(crate) unsafe fn destroy(&self, device: &ash::Device) {
        // SAFETY: The caller vouches for it. A handle that was never made is null, which is
        // ignored.
        unsafe {
            for &pipeline in lock(&self.made).values() {
                device.destroy_pipeline(pipeline, None);
            }
            device.destroy_pipeline_cache(self.driver_cache, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
