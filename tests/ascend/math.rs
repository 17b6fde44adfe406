//! Floors, powers and divisions.

use tensorhal::hal::{Driver, Launch, MathOp, Offer, Op, OpDesc, Region, TensorDesc};
use tensorhal::{Context, DType};
use tensorhal_ascend::AscendDriver;

use crate::accelerator::random;
use crate::{assert_runs_on, npu, on_stand_in};

#[test]
fn each_function_has_its_operator() {
    on_stand_in(|cann| {
        let floats = |on: &Context| [&[3, 4][..], &[4]].map(|shape| random(on, DType::F32, shape));
        assert_runs_on(cann, &["Floor"], floats, |on, [a, _]| on.floor(a));
        assert_runs_on(cann, &["Sigmoid"], floats, |on, [a, _]| on.sigmoid(a));
        assert_runs_on(cann, &["PowTensorTensor"], floats, |on, [a, b]| on.pow(a, b));
        let in_f64 = ["Cast", "Cast", "RemainderTensorTensor", "Cast"];
        assert_runs_on(cann, &in_f64, floats, |on, [a, b]| on.remainder(a, b));

        let integers =
            |on: &Context| [[7i64, -7], [2, 3]].map(|values| on.tensor(&[2], &values).unwrap());
        let guard = ["EqTensor", "EqTensor", "LogicalOr", "SWhere"];
        let quotient = [&guard[..], &["FloorDivide", "SWhere", "Mul"]].concat();
        assert_runs_on(cann, &quotient, integers, |on, [a, b]| on.floor_div(a, b));
        let remainder = [&guard[..], &["RemainderTensorTensor"]].concat();
        assert_runs_on(cann, &remainder, integers, |on, [a, b]| on.remainder(a, b));
    });
}

#[test]
fn results_are_exact_where_the_vendors_narrow_kernels_are_not() {
    on_stand_in(|_| {
        let npu = npu();
        let [a, b] = [[i32::MAX, i32::MIN], [2, -1]].map(|x| npu.tensor(&[2], &x).unwrap());
        let quotients = npu.floor_div(&a, &b).unwrap().to_vec::<i32>().unwrap();
        assert_eq!(quotients, [i32::MAX / 2, i32::MIN]);
        assert_eq!(npu.remainder(&a, &b).unwrap().to_vec::<i32>().unwrap(), [1, 0]);
        let [a, b] = [2f32.powi(40), -3.0].map(|x| npu.tensor(&[], &[x]).unwrap());
        assert_eq!(npu.remainder(&a, &b).unwrap().to_vec::<f32>().unwrap(), [-2.0]);
        let x = npu.full(&[], DType::F16, -12.0).unwrap();
        assert_eq!(npu.sigmoid(&x).unwrap().to_f32_vec().unwrap(), [103.0 * 2f32.powi(-24)]);
    });
}

/// The runtime refuses a divisor of 0, but the device's contract gives it a result.
#[test]
fn division_by_zero_and_overflowing_division_do_not_fault() {
    on_stand_in(|_| {
        let device = AscendDriver::new().open(0).unwrap();
        let pair = TensorDesc::contiguous(DType::I64, &[2]).unwrap();
        let bytes = |values: [i64; 2]| values.map(i64::to_le_bytes).concat();
        for (function, expected) in [(MathOp::FloorDiv, [0, i64::MIN]), (MathOp::Remainder, [0, 0])]
        {
            let inputs = vec![Some(pair.clone()); 2];
            let desc = OpDesc::new(Op::Math(function), inputs, vec![pair.clone()]);
            let Ok(Offer::Kernel(kernel)) = device.prepare(&desc) else {
                panic!("it was declined")
            };
            let mut blocks = Vec::new();
            let mut allocate = |bytes| {
                blocks.push(device.alloc(bytes)?);
                Ok(Region::new(blocks[blocks.len() - 1], 0, bytes))
            };
            let [a, b, y] = [16; 3].map(|bytes| allocate(bytes).unwrap());
            let mut result = [0; 16];
            // SAFETY: The regions are live and as described, and are freed after the download.
            unsafe {
                device.upload(a, &bytes([5, i64::MIN])).unwrap();
                device.upload(b, &bytes([0, -1])).unwrap();
                kernel.launch(&mut Launch::new(&[Some(a), Some(b)], &[y], &mut allocate)).unwrap();
                device.download(y, &mut result).unwrap();
                blocks.into_iter().for_each(|block| device.free(block));
            }
            assert_eq!(result[..], bytes(expected), "{function}");
        }
    });
}
