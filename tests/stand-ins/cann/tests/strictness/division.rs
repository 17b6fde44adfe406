//! Division rounded down, and its remainder.

use crate::support::*;

fn divide(cann: &Cann, operator: &'static str, dtype: i32, a: f64, b: f64) -> Result<f64, i32> {
    let a = cann.tensor(dtype, &[1], &[a]);
    let b = cann.input(dtype, &[], &[b]);
    let code = run!(cann, operator, a.handle, b, a.handle);
    if code == 0 { Ok(cann.read(a)[0]) } else { Err(code) }
}

#[test]
fn only_sixty_four_bits_divide_exactly() {
    let cann = Cann::start();
    let beyond_f32 = 33_554_435.0;
    for (operator, dtype, a, b, expected) in [
        ("FloorDivide", I32, -7.0, 2.0, -4.0),
        ("FloorDivide", I32, beyond_f32, 1.0, beyond_f32 + 1.0),
        ("FloorDivide", I64, beyond_f32, -2.0, -16_777_218.0),
        ("RemainderTensorTensor", I32, 7.0, -2.0, -1.0),
        ("RemainderTensorTensor", I32, beyond_f32, 2.0, -1.0),
        ("RemainderTensorTensor", I64, beyond_f32, 2.0, 1.0),
        ("RemainderTensorTensor", F32, 2_f64.powi(40), -3.0, 0.0),
        ("RemainderTensorTensor", F64, 2_f64.powi(40), -3.0, -2.0),
    ] {
        assert_eq!(divide(&cann, operator, dtype, a, b), Ok(expected), "{operator} of {a}, {b}");
    }
}

#[test]
fn without_a_quotient_division_faults_and_a_remainder_is_the_dividend() {
    for (a, b) in [(5.0, 0.0), (i64::MIN as f64, -1.0)] {
        let cann = Cann::start();
        assert_eq!(divide(&cann, "RemainderTensorTensor", I64, a, b), Ok(a));
        assert_eq!(divide(&cann, "FloorDivide", I64, a, b), Err(507018));
    }
}
