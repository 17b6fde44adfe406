//! Mistakes that real kernels make.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tensorhal::hal::*;

pub(crate) fn none(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    cpu.prepare(desc)
}

/// The CPU's kernel for another operation or other inputs than those it will be given.
pub(super) fn prepare_instead(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
    op: Op,
    input: impl Fn(usize, &TensorDesc) -> Option<TensorDesc>,
) -> Result<Offer> {
    let inputs = desc.inputs().iter().enumerate().map(|(slot, given)| input(slot, given.as_ref()?));
    cpu.prepare(&OpDesc::new(op, inputs.collect(), desc.outputs().to_vec()))
}

pub(crate) fn tanh_gelu_for_erf(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let op = match *desc.op() {
        Op::Activation(Activation::Gelu) => Op::Activation(Activation::GeluTanh),
        op => op,
    };
    prepare_instead(cpu, desc, op, |_, input| Some(input.clone()))
}

pub(crate) fn tanh_gelu_in_the_epilogue(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let op = if *desc.op() == Op::linear(Activation::Gelu) {
        Op::linear(Activation::GeluTanh)
    } else {
        *desc.op()
    };
    prepare_instead(cpu, desc, op, |_, input| Some(input.clone()))
}

pub(crate) fn nz_read_as_nd(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let misreads =
        |input: &TensorDesc| matches!(desc.op(), Op::Linear { .. }) && input.format() == Format::Nz;
    prepare_instead(cpu, desc, *desc.op(), |_, input| {
        if misreads(input) {
            TensorDesc::contiguous(input.dtype(), input.shape()).ok()
        } else {
            Some(input.clone())
        }
    })
}

pub(crate) fn ignored_mask(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    const MASK: usize = 3;
    if !matches!(desc.op(), Op::Attention { .. }) {
        return cpu.prepare(desc);
    }
    let offer = prepare_instead(cpu, desc, *desc.op(), |slot, input| {
        (slot != MASK).then(|| input.clone())
    })?;
    Ok(wrap_launch(cpu, offer, |_, kernel, call| {
        let mut inputs = call.inputs().to_vec();
        let outputs = call.outputs();
        inputs[MASK] = None;
        // SAFETY: The kernel was prepared without that input.
        unsafe {
            kernel.launch(&mut Launch::new(&inputs, outputs, &mut |bytes| call.scratch(bytes)))
        }
    }))
}

pub(crate) fn write_past_the_end(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if !matches!(desc.op(), Op::Softmax { .. }) {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let y = call.outputs()[0];
        let end = y.offset_bytes() + y.bytes();
        // SAFETY: The stray byte is written only where the block has room for it.
        unsafe {
            kernel.launch(call)?;
            if end < y.memory().bytes() {
                cpu.upload(Region::new(y.memory(), end, 1), &[0])
            } else {
                Ok(())
            }
        }
    }))
}

/// As a GPU does, it reports the damage at the next launch.
pub(crate) fn write_past_the_end_and_then_fail(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
) -> Result<Offer> {
    let has_run = AtomicBool::new(false);
    Ok(wrap_launch(cpu, write_past_the_end(cpu, desc)?, move |_, kernel, call| {
        if has_run.swap(true, Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::DeviceFault, "illegal address"));
        }
        // SAFETY: The launch is passed on as it came.
        unsafe { kernel.launch(call) }
    }))
}

/// Each kernel is sound for long enough to run a program of the replay check, and to replay it.
pub(crate) fn dropout_later_gives_nan(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    const SOUND_LAUNCHES: usize = 12;
    if desc.op().name() != "dropout" {
        return cpu.prepare(desc);
    }
    let launches = AtomicUsize::new(0);
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, move |cpu, kernel, call| {
        if launches.fetch_add(1, Ordering::Relaxed) < SOUND_LAUNCHES {
            // SAFETY: The launch is passed on as it came.
            return unsafe { kernel.launch(call) };
        }
        let y = call.outputs()[0];
        let nan_in_any_float_type = vec![0xff; y.bytes()];
        // SAFETY: Only the output is written.
        unsafe { cpu.upload(y, &nan_in_any_float_type) }
    }))
}

pub(crate) const LONG_SOFTMAX: usize = 100;

pub(crate) fn long_softmax_fails(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if !matches!(desc.op(), Op::Softmax { .. }) || desc.outputs()[0].elements() <= LONG_SOFTMAX {
        return cpu.prepare(desc);
    }
    let fail = |_: &dyn Device, _: &dyn Kernel, _: &mut Launch<'_>| {
        Err(Error::new(ErrorKind::DeviceFault, "illegal address"))
    };
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, fail))
}

/// Leaves the last element alone when the count is no multiple of 16.
pub(crate) fn unwritten_tail(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let y = &desc.outputs()[0];
    if !matches!(desc.op(), Op::RmsNorm { .. })
        || y.elements() < 16
        || y.elements().is_multiple_of(16)
    {
        return cpu.prepare(desc);
    }
    let width = y.dtype().bytes_for(1);
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, move |cpu, kernel, call| {
        let y = call.outputs()[0];
        let mut old = vec![0; width];
        let last = Region::new(y.memory(), y.offset_bytes() + y.bytes() - width, width);
        // SAFETY: The element is part of the output.
        unsafe {
            cpu.download(last, &mut old)
                .and_then(|()| kernel.launch(call))
                .and_then(|()| cpu.upload(last, &old))
        }
    }))
}

pub(crate) fn input_used_as_scratch(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if !matches!(desc.op(), Op::Rope { .. }) {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let x = call.inputs()[0].unwrap();
        // SAFETY: The byte is part of a float input, for which any value is harmless.
        unsafe {
            kernel
                .launch(call)
                .and_then(|()| cpu.upload(Region::new(x.memory(), x.offset_bytes(), 1), &[0x5a]))
        }
    }))
}

/// Does the right thing, but never with the fused kernel that the device says it has.
pub(crate) fn attention_claimed_but_declined(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
) -> Result<Offer> {
    if matches!(desc.op(), Op::Attention { .. }) {
        Ok(Offer::Declined("no fused kernel".to_owned()))
    } else {
        cpu.prepare(desc)
    }
}

pub(crate) fn f16_accumulation(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let is_plain = desc.operands().all(|operand| {
        operand.dtype() == DType::F16 && operand.is_contiguous() && operand.shape().len() == 2
    });
    if *desc.op() != Op::linear(Activation::None) || !is_plain {
        return cpu.prepare(desc);
    }
    let depth = desc.input(0).unwrap().shape()[1];
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, move |cpu, _, call| {
        let read = |region: Option<Region>| {
            let mut bytes = vec![0; region.unwrap().bytes()];
            // SAFETY: The region is an operand.
            unsafe { cpu.download(region.unwrap(), &mut bytes) }.unwrap();
            bytes.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair)).collect::<Vec<_>>()
        };
        let x = read(call.inputs()[0]);
        let weight = read(call.inputs()[1]);
        let dot =
            |a: &[f16], b: &[f16]| a.iter().zip(b).fold(f16::ZERO, |sum, (&a, &b)| sum + a * b);
        let y: Vec<_> = x
            .chunks(depth)
            .flat_map(|row| weight.chunks(depth).flat_map(|column| dot(row, column).to_le_bytes()))
            .collect();
        // SAFETY: There is one value for each element of the output.
        unsafe { cpu.upload(call.outputs()[0], &y) }
    }))
}

/// Replaces an offered kernel's launch with `launch`, which is given the CPU and that kernel.
pub(super) fn wrap_launch(
    cpu: &Arc<dyn Device>,
    offer: Offer,
    launch: impl Fn(&dyn Device, &dyn Kernel, &mut Launch<'_>) -> Result<()> + Send + Sync + 'static,
) -> Offer {
    struct Wrapped<F> {
        cpu: Arc<dyn Device>,
        kernel: Box<dyn Kernel>,
        launch: F,
    }

    // SAFETY: Each fault above stays within the device's own blocks.
    unsafe impl<F: Fn(&dyn Device, &dyn Kernel, &mut Launch<'_>) -> Result<()> + Send + Sync> Kernel
        for Wrapped<F>
    {
        fn name(&self) -> &str {
            self.kernel.name()
        }

        unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
            (self.launch)(&*self.cpu, &*self.kernel, call)
        }
    }

    match offer {
        Offer::Kernel(kernel) => {
            Offer::Kernel(Box::new(Wrapped { cpu: cpu.clone(), kernel, launch }))
        }
        declined => declined,
    }
}
