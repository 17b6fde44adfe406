//! What cannot be done with a quantised weight, or be made into one.

use tensorhal::ErrorKind::*;
use tensorhal::Format;
use tensorhal::Quantization::*;
use tensorhal::foreign::Dlpack;

use super::*;
use crate::custom::decomposed_double;

fn plain_and_packed(cpu: &Context) -> [Tensor; 2] {
    let weight = quantized(cpu, DType::F32, &[4, 32], Q4_0);
    [cpu.pack(&weight).unwrap(), weight]
}

#[test]
fn nothing_writes_to_a_quantised_weight() {
    let cpu = cpu();
    let x = counting(&cpu, &[4, 32]);
    let indices = cpu.arange(0..4).unwrap();
    for weight in plain_and_packed(&cpu) {
        let before = download(&weight);
        let writes = [
            cpu.assign(&weight, &x),
            cpu.assign(&weight, &weight),
            cpu.fill(&weight, 0.0),
            cpu.scatter(&weight, 0, &indices, &x),
            cpu.scatter_add(&weight, 0, &indices, &x),
            cpu.residual_add(&x, &weight).run_in_place().map(drop),
            cpu.apply_into(&decomposed_double(), [&x], [&weight]),
        ];
        for write in writes {
            assert_refused(write, InvalidLayout, "a tensor that can be written, got a q4_0 weight");
        }
        assert_eq!(download(&weight), before);
    }
}

#[test]
fn a_quantised_weight_has_no_views_and_is_not_exported() {
    let cpu = cpu();
    for weight in plain_and_packed(&cpu) {
        let views = [
            weight.reshape(&[128]),
            weight.transpose(0, 1),
            weight.slice(0, 1..2),
            weight.step_by(0, 2),
            weight.broadcast_to(&[2, 4, 32]),
            weight.unsqueeze(0),
        ];
        for view in views {
            assert_refused(view, InvalidLayout, weight.format().name());
        }
        // SAFETY: No record is made.
        let exported = unsafe { cpu.export_dlpack(&weight, Dlpack::Versioned, None) };
        assert_refused(exported, InvalidLayout, "to_format");
    }
}

#[test]
fn blocks_must_fill_a_matrix_of_floats() {
    let cpu = cpu();
    let from_bytes = |shape: &[usize], dtype, count| {
        cpu.quantized_from_bytes(shape, dtype, Q4K, &vec![0; count])
    };
    let quantize = |shape: &[usize], dtype| cpu.quantize(&cpu.zeros(shape, dtype).unwrap(), Q4K);
    for count in [0, 287, 289] {
        let words = format!("288 bytes for q4_k [2, 256], got {count}");
        assert_refused(from_bytes(&[2, 256], DType::F32, count), InvalidShape, &words);
    }
    for shape in [&[8, 32][..], &[1, 257], &[256], &[1, 1, 256], &[]] {
        let words = format!("K a multiple of 256, got {shape:?}");
        assert_refused(from_bytes(shape, DType::F32, 144), InvalidShape, &words);
        assert_refused(quantize(shape, DType::F32), InvalidShape, &words);
    }
    for dtype in [DType::I32, DType::I64, DType::Bool] {
        assert_refused(from_bytes(&[1, 256], dtype, 144), InvalidDType, "a float type");
        assert_refused(quantize(&[1, 256], dtype), InvalidDType, "a float type");
    }
    assert_refused(from_bytes(&[1 << 40, 1 << 40], DType::F32, 0), OutOfMemory, "too large");
    let floats = counting(&cpu, &[1, 256]);
    assert_refused(floats.to_quantized_bytes(), InvalidLayout, "a quantised weight");
    assert_refused(cpu.to_format(&floats, Format::Quantized), InvalidOption, "Context::quantize");
    assert_refused(super::cpu().quantize(&floats, Q4K), WrongDevice, "Context::transfer");
}

#[test]
fn a_value_that_no_scale_can_hold_is_refused() {
    let cpu = cpu();
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -7e4] {
        for at in [0, 100, 511] {
            let mut values = [0.5; 512];
            values[at] = value;
            let weight = cpu.tensor(&[2, 256], &values).unwrap();
            assert_refused(
                cpu.quantize(&weight, Q6K),
                InvalidOption,
                "finite values of at most 65504",
            );
        }
    }
}

#[test]
fn a_row_beyond_the_table_is_refused() {
    let cpu = cpu();
    for weight in plain_and_packed(&cpu) {
        let indices = cpu.tensor(&[2], &[0, 4]).unwrap();
        assert_refused(cpu.gather(&weight, 0, &indices), InvalidIndex, "4 at element 1");
    }
}

#[test]
fn the_list_of_formats_is_still_that_of_release_0_1() {
    assert_eq!(Format::ALL, [Format::Nd, Format::Nz, Format::Packed]);
    assert!("quantized".parse::<Format>().is_err());
    assert!(cpu().info().formats.iter().all(|format| Format::ALL.contains(format)));
}

#[test]
fn a_weight_too_large_to_quantise_is_out_of_memory() -> tensorhal::Result<()> {
    let cpu = cpu();
    let weight = cpu.ones(&[1, 32], DType::F32)?.broadcast_to(&[1 << 50, 32])?;
    let quantized = cpu.quantize(&weight, Q8_0);
    assert_refused(quantized, OutOfMemory, "no host memory");
    Ok(())
}
