//! Outputs in layouts that the contract allows, but that the runtime seldom or never asks for.

use tensorhal::Result;
use tensorhal::hal::{Device, Op, OpDesc, Region, TensorDesc};

use crate::array::strided_offsets;
use crate::setup::OutputLayout;

/// `desc` with its outputs in `layout`, if they are plain and can be.
pub(super) fn with_outputs_in(desc: &OpDesc, layout: OutputLayout) -> Option<OpDesc> {
    // A case lays out the destination of a copy or scatter itself.
    if matches!(desc.op(), Op::Copy)
        || (0..desc.outputs().len()).any(|slot| desc.op().writes_part_of(slot))
    {
        return None;
    }
    let rearranged = |output: &TensorDesc| {
        if !output.is_contiguous() {
            return None;
        }
        let dtype = output.dtype();
        let shape = output.shape();
        // The first axis is innermost, and every other element is a gap.
        let strides = (0..shape.len()).map(|axis| 2 * shape[..axis].iter().product::<usize>());
        match layout {
            OutputLayout::Strided => {
                TensorDesc::strided(dtype, shape, &Vec::from_iter(strides)).ok()
            }
            OutputLayout::Nz => TensorDesc::nz(dtype, shape).ok(),
        }
    };
    let outputs = desc.outputs().iter().map(rearranged).collect::<Option<_>>()?;
    Some(OpDesc::new(*desc.op(), desc.inputs().to_vec(), outputs).with_precision(desc.precision()))
}

/// Copies the elements of `source`, laid out as `desc` says, to a contiguous `destination`. This is
/// done on the host, so that no other kernel of the device is trusted with it.
///
/// # Safety
///
/// Both regions are live on `device`, and have the sizes of those two layouts.
pub(super) unsafe fn copy_to_contiguous(
    device: &dyn Device,
    desc: &TensorDesc,
    source: Region,
    destination: Region,
) -> Result<()> {
    let mut stored = vec![0; source.bytes()];
    let width = desc.dtype().bytes_for(1);
    // SAFETY: The caller vouches for the region, which is as long as the bytes.
    unsafe { device.download(source, &mut stored) }?;
    let elements = offsets(desc).into_iter().flat_map(|offset| &stored[offset * width..][..width]);
    // SAFETY: The caller vouches for the region, and there is one element for each of its own.
    unsafe { device.upload(destination, &Vec::from_iter(elements.copied())) }
}

fn offsets(desc: &TensorDesc) -> Vec<usize> {
    let (Some(nz), &[.., rows, columns]) = (desc.nz_layout(), desc.shape()) else {
        return strided_offsets(desc.shape(), desc.strides().unwrap_or_default());
    };
    let offset = |index: usize| {
        let row = index / columns % rows;
        let column = index % columns;
        let strip = index / columns / rows * nz.strips() + column / nz.strip_width();
        (strip * nz.padded_rows() + row) * nz.strip_width() + column % nz.strip_width()
    };
    (0..desc.elements()).map(offset).collect()
}
