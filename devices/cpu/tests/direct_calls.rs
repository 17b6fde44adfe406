//! Calls that the runtime never makes, but that the traits allow. As unit tests they would have
//! every kernel compiled a second time.

use tensorhal_cpu::CpuDriver;
use tensorhal_hal::{Causal, DType, Driver, ErrorKind, Offer, Op, OpDesc, Probability, TensorDesc};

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
