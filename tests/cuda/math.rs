//! Divisions at the ends of their types, which the kit's `f64` reference cannot reach.

use tensorhal::hal::{Driver, Launch, MathOp, Offer, Op, OpDesc, Region, TensorDesc};
use tensorhal::{Context, DType, Result, Tensor};
use tensorhal_cuda::CudaDriver;

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::Family;
use crate::{FLOATS, from_integers, gpu, on_stand_ins};

/// Each value against each, by broadcasting a column and a row.
fn check_division(gpu: &Context, dtype: DType, [least, most]: [i64; 2]) {
    let values = [least, least + 1, -7, -2, -1, 1, 2, 7, most / 3, most];
    let row = from_integers(gpu, dtype, &[values.len()], &values);
    let column = row.unsqueeze(1).unwrap();
    let read =
        |y: Result<Tensor>| gpu.cast(&y.unwrap(), DType::I64).unwrap().to_vec::<i64>().unwrap();
    let quotients = read(gpu.floor_div(&column, &row));
    let remainders = read(gpu.remainder(&column, &row));
    let pairs = values.iter().flat_map(|&a| values.map(|b| (i128::from(a), i128::from(b))));
    for ((a, b), found) in pairs.zip(quotients.into_iter().zip(remainders)) {
        let quotient = (a * b.signum()).div_euclid(b.abs());
        let wrapped = if quotient > most.into() { least } else { quotient as i64 };
        assert_eq!(found, (wrapped, (a - quotient * b) as i64), "{a} by {b}");
    }
}

#[test]
fn every_function_runs_on_strided_operands_and_integers_divide_exactly() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::MATH.assert_all_launched_by(|| {
            check_division(&gpu, DType::I32, [i32::MIN.into(), i32::MAX.into()]);
            check_division(&gpu, DType::I64, [i64::MIN, i64::MAX]);
            for dtype in FLOATS {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    let x = random(on, dtype, &[21, 9]).transpose(0, 1)?;
                    on.pow(&on.sigmoid(&x)?, &on.floor(&x.slice(0, ..1)?)?)
                });
            }
        });
        assert_eq!((gpu.routes().converted, gpu.routes().decomposed), (0, 0));
    });
}

#[test]
fn a_remainder_of_floats_is_exact_however_large_the_quotient() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let values = [f32::MAX, -1e30, 16_777_215.0, -7.0, 0.1, -3e-20, 1e-44, 0.0, f32::INFINITY];
        let row = gpu.tensor(&[values.len()], &values).unwrap();
        let remainders = gpu.remainder(&row.unsqueeze(1).unwrap(), &row).unwrap();
        let pairs = values.iter().flat_map(|&a| values.map(|b| (a, b)));
        for ((a, b), found) in pairs.zip(remainders.to_vec::<f32>().unwrap()) {
            let remainder = a % b;
            let expected = if remainder != 0.0 && (remainder < 0.0) != (b < 0.0) {
                remainder + b
            } else {
                remainder
            };
            assert!(
                found == expected || found.is_nan() && expected.is_nan(),
                "{a} by {b}: {found}"
            );
        }
    });
}

/// The runtime refuses such a divisor, so this goes to the device directly.
#[test]
fn an_integer_divisor_of_zero_gives_zero() {
    on_stand_ins(&[], |_| {
        let device = CudaDriver::new().open(0).unwrap();
        let desc = TensorDesc::contiguous(DType::I64, &[1]).unwrap();
        let [a, b, y] = [(); 3].map(|()| Region::new(device.alloc(8).unwrap(), 0, 8));
        for function in [MathOp::FloorDiv, MathOp::Remainder] {
            let op =
                OpDesc::new(Op::Math(function), vec![Some(desc.clone()); 2], vec![desc.clone()]);
            let Ok(Offer::Kernel(kernel)) = device.prepare(&op) else { panic!("declined") };
            let mut bytes = [1; 8];
            let mut no_scratch = |_| panic!("it asked for scratch");
            // SAFETY: The regions are live and as described.
            unsafe {
                for (region, value) in [(a, -5i64), (b, 0), (y, 1)] {
                    device.upload(region, &value.to_le_bytes()).unwrap();
                }
                kernel
                    .launch(&mut Launch::new(&[Some(a), Some(b)], &[y], &mut no_scratch))
                    .unwrap();
                device.download(y, &mut bytes).unwrap();
            }
            assert_eq!(bytes, [0; 8], "{function}");
        }
        // SAFETY: The last download has waited for all the work.
        [a, b, y].into_iter().for_each(|region| unsafe { device.free(region.memory()) });
    });
}
