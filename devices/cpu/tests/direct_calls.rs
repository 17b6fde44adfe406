//! Calls that the runtime never makes, but that the traits allow. As unit tests they would have
//! every kernel compiled a second time.

use tensorhal_cpu::CpuDriver;
use tensorhal_hal::{
    Activation, Causal, DType, Driver, ErrorKind, Launch, Offer, Op, OpDesc, Probability, Region,
    TensorDesc,
};

#[test]
fn a_device_beyond_the_first_is_absent() {
    assert_eq!(CpuDriver::new().open(1).err().unwrap().kind(), ErrorKind::DeviceAbsent);
}

#[test]
fn optional_slots_may_be_left_off_the_end() {
    let x = TensorDesc::contiguous(DType::F32, &[1, 2, 3, 4]).unwrap();
    let op = Op::attention(0.5, Causal::None, Probability::ZERO);
    let desc = OpDesc::new(op, vec![Some(x.clone()); 3], vec![x]);
    let offer = CpuDriver::new().open(0).unwrap().prepare(&desc);
    assert!(matches!(offer, Ok(Offer::Kernel(kernel)) if kernel.name().ends_with("attention")));
}

#[test]
fn an_invalid_descriptor_is_an_error_and_not_a_panic() {
    let x = TensorDesc::contiguous(DType::F32, &[4]).unwrap();
    for op in [Op::Copy, Op::rope(false), Op::softmax(1), Op::matmul(false)] {
        let desc = OpDesc::new(op, vec![Some(x.clone()); 2], vec![x.clone()]);
        let error = CpuDriver::new().open(0).unwrap().prepare(&desc).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidShape, "{error}");
    }
}

#[test]
fn a_panic_in_a_kernel_is_an_error_with_its_message_and_the_kernels_name() {
    let tensors = [(DType::F32, &[2, 4][..]), (DType::I32, &[1]), (DType::F32, &[1, 4])];
    let [x, indices, y] =
        tensors.map(|(dtype, shape)| TensorDesc::contiguous(dtype, shape).unwrap());
    let device = CpuDriver::new().open(0).unwrap();
    let alloc = |bytes| device.alloc(bytes).map(|memory| Region::new(memory, 0, bytes));
    let inputs = [&x, &indices].map(|desc| Some(alloc(desc.span_bytes()).unwrap()));
    let outputs = [alloc(y.span_bytes()).unwrap()];
    let desc = OpDesc::new(Op::gather(0), vec![Some(x), Some(indices)], vec![y]);
    let Offer::Kernel(kernel) = device.prepare(&desc).unwrap() else { panic!("it is declined") };
    // SAFETY: The regions are live and apart, and fit their descriptors. The index is out of range,
    // which the CPU's gather asserts on before it reads.
    let launched = unsafe {
        device.upload(inputs[1].unwrap(), &2i32.to_ne_bytes()).unwrap();
        kernel.launch(&mut Launch::new(&inputs, &outputs, &mut { alloc }))
    };
    let error = launched.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceFault);
    let expected = format!("kernel {} panicked: no such row", kernel.name());
    assert!(error.to_string().starts_with(&expected), "{error}");
}

#[derive(Clone, Copy)]
enum Strides {
    Contiguous,
    /// Column-major with a gap after every element, which must stay as it is.
    Scattered,
}

/// Runs `op` on `f32` operands of these shapes, and returns its outputs in row-major order.
fn run(op: Op, inputs: &[Option<&[usize]>], outputs: &[&[usize]], strides: Strides) -> Vec<f32> {
    const GAP: f32 = 1e30;
    let describe = |dtype, shape: &[usize]| {
        let strides = (0..shape.len()).map(|axis| match strides {
            Strides::Scattered => 2 * shape[..axis].iter().product::<usize>(),
            Strides::Contiguous => shape[axis + 1..].iter().product(),
        });
        TensorDesc::strided(dtype, shape, &strides.collect::<Vec<_>>()).unwrap()
    };
    let offsets = |desc: &TensorDesc| {
        let axes = desc.shape().iter().zip(desc.strides().unwrap());
        axes.fold(vec![0], |starts, (&size, stride)| {
            starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
        })
    };
    let device = CpuDriver::new().open(0).unwrap();
    let alloc = |bytes| device.alloc(bytes).map(|memory| Region::new(memory, 0, bytes));
    let upload = |desc: &TensorDesc, slot: usize| {
        let mut values = vec![GAP; desc.span_bytes() / size_of::<f32>()];
        for (at, offset) in offsets(desc).into_iter().enumerate() {
            // The bits of 0.0 are also the label 0.
            values[offset] = if desc.dtype().is_index() { 0.0 } else { ((at + slot) as f32).sin() };
        }
        let region = alloc(desc.span_bytes()).unwrap();
        // SAFETY: The region is live, and as large as the values.
        unsafe { device.upload(region, bytemuck::cast_slice(&values)) }.unwrap();
        region
    };
    let dtype = |slot| if op == Op::CrossEntropy && slot == 1 { DType::I32 } else { DType::F32 };
    let desc = OpDesc::new(
        op,
        inputs.iter().zip(0..).map(|(&shape, slot)| Some(describe(dtype(slot), shape?))).collect(),
        outputs.iter().map(|shape| describe(DType::F32, shape)).collect(),
    );
    let inputs: Vec<_> =
        (0..inputs.len()).map(|slot| Some(upload(desc.input(slot)?, slot))).collect();
    let outputs: Vec<_> = desc.outputs().iter().map(|it| upload(it, 0)).collect();
    let Offer::Kernel(kernel) = device.prepare(&desc).unwrap() else {
        panic!("{op:?} is declined")
    };
    // SAFETY: The regions are live and apart, and fit their descriptors.
    unsafe { kernel.launch(&mut Launch::new(&inputs, &outputs, &mut { alloc })) }.unwrap();

    let download = |(desc, region): (&TensorDesc, Region)| {
        let mut values = vec![0.0; region.bytes() / size_of::<f32>()];
        // SAFETY: As for the upload.
        unsafe { device.download(region, bytemuck::cast_slice_mut(&mut values)) }.unwrap();
        assert_eq!(values.iter().filter(|&&it| it != GAP).count(), desc.elements());
        offsets(desc).into_iter().map(move |offset| values[offset])
    };
    desc.outputs().iter().zip(outputs).flat_map(download).collect()
}

#[test]
fn gradients_are_the_same_in_operands_of_any_strides() {
    let [x, width, height]: [&[usize]; 3] = [&[37, 70], &[70], &[37]];
    let [q, k]: [&[usize]; 2] = [&[2, 4, 50, 19], &[2, 2, 270, 19]];
    let check = |op, inputs: &[_], outputs: &[_]| {
        let [scattered, contiguous] = [Strides::Scattered, Strides::Contiguous]
            .map(|strides| run(op, inputs, outputs, strides));
        assert!(scattered == contiguous, "{op:?}");
    };
    check(Op::ActivationGradient(Activation::Silu), &[Some(x); 3], &[x; 2]);
    check(Op::layer_norm_gradient(0.1), &[x, width, x, x].map(Some), &[x]);
    check(Op::CrossEntropy, &[x, height].map(Some), &[height, x]);
    let op = Op::attention_gradient(0.5, Causal::BottomRight, Probability::ZERO, None, None);
    check(op, &[Some(q), Some(k), Some(k), None, None, None, None, Some(q)], &[q, k, k]);
}
