//! What `quantize` makes of floats, as the kit's decoder reads it.

use tensorhal::Quantization::*;

use super::*;

const WIDTH: usize = 256;

/// The steps between the least and the greatest value, and whether a group has its own minimum.
fn steps(scheme: Quantization) -> (f64, bool) {
    match scheme {
        Q8_0 => (254.0, false),
        Q4_0 => (16.0, false),
        Q5_0 => (32.0, false),
        Q6K => (64.0, false),
        Q4_1 | Q4K => (15.0, true),
        Q5_1 | Q5K => (31.0, true),
        _ => panic!("{scheme} is new"),
    }
}

fn round_trip(cpu: &Context, values: &Array, scheme: Quantization) -> Array {
    download(&cpu.quantize(&values.upload(cpu).unwrap(), scheme).unwrap())
}

#[test]
fn the_error_is_within_what_the_bits_allow() {
    let cpu = cpu();
    for &scheme in Quantization::ALL {
        for (scale, shift) in [(1.0, 0.0), (0.05, 0.0), (3e4, 0.0), (1.0, 1.0), (1.0, -1.0)] {
            let values = array(DType::F32, &[16, WIDTH], noise(3).map(|it| scale * it + shift));
            let (steps, has_minimum) = steps(scheme);
            let step = 2.0 * if has_minimum { scale } else { scale + f64::abs(shift) } / steps;
            let decoded = round_trip(&cpu, &values, scheme);
            let errors =
                decoded.values().zip(values.values()).map(|(got, want)| (got - want) / step);
            let largest = errors.clone().fold(0.0, |largest, error| error.abs().max(largest));
            let rms = (errors.map(|error| error * error).sum::<f64>() / (16 * WIDTH) as f64).sqrt();
            // Rounding to the nearest step gives an RMS of 0.29. The far end of a range may be a step
            // short, and the K schemes then round each group's scale to six or eight bits.
            let allowed = if scheme.block_elements() == 256 { 1.5 } else { 1.02 };
            assert!(
                largest <= allowed && rms <= 0.33,
                "{scheme} at {scale}, {shift}: {largest} {rms}"
            );
        }
    }
}

#[test]
fn zeros_constants_and_the_ends_of_the_range_stay_finite_and_near() {
    let cpu = cpu();
    let largest = tensorhal::f16::MAX.to_f64();
    for &scheme in Quantization::ALL {
        for pair in [[0.0, -0.0], [0.75; 2], [-3.0; 2], [largest, -largest], [1e-40, -1e-39]] {
            let values = array(DType::F32, &[1, WIDTH], pair.into_iter().cycle());
            let allowed = 2.1 * pair[0].abs() / steps(scheme).0 + 1e-38;
            for (got, want) in round_trip(&cpu, &values, scheme).values().zip(values.values()) {
                assert!((got - want).abs() <= allowed, "{scheme}: {got} for {want}");
            }
        }
    }
}

/// The other schemes round a second scale, which may then come out differently.
#[test]
fn a_scheme_with_one_scale_encodes_its_own_values_as_they_were() {
    let cpu = cpu();
    for scheme in [Q8_0, Q4_0, Q5_0] {
        let weight = quantized(&cpu, DType::F32, &[16, WIDTH], scheme);
        let again = cpu.quantize(&cpu.contiguous(&weight).unwrap(), scheme).unwrap();
        assert_eq!(download(&again), download(&weight));
    }
}

#[test]
fn the_blocks_depend_on_the_values_alone() {
    let cpu = cpu();
    let values = random(DType::BF16, &[9, WIDTH], 4);
    for &scheme in Quantization::ALL {
        let want = round_trip(&cpu, &values, scheme);
        for device in devices() {
            let plain = values.upload(device).unwrap();
            let wide = device.cast(&plain, DType::F32).unwrap();
            let columns = device.contiguous(&plain.transpose(0, 1).unwrap()).unwrap();
            let nz = device.to_format(&plain, tensorhal::Format::Nz).unwrap();
            for source in [wide, columns.transpose(0, 1).unwrap(), nz, device.pack(&plain).unwrap()]
            {
                let blocks = device.quantize(&source, scheme).unwrap();
                assert!(
                    blocks.to_quantized_bytes().unwrap() == want.bytes(),
                    "{scheme} {source:?}"
                );
            }
        }
    }
}

/// The host works on a weight in bands of about a million elements.
#[test]
fn a_large_weight_is_encoded_and_decoded_as_its_rows_are() {
    let cpu = cpu();
    let copies = 1500;
    let rows = random_on(&cpu, DType::F16, &[3, WIDTH], 5);
    let whole = cpu.tensor_from_bytes(
        &[3 * copies, WIDTH],
        DType::F16,
        &rows.to_bytes().unwrap().repeat(copies),
    );
    let [mut few, mut all] = [rows, whole.unwrap()];
    // From one scheme to another, it is decoded first.
    for scheme in [Q8_0, Q4_1] {
        [few, all] = [few, all].map(|weight| cpu.quantize(&weight, scheme).unwrap());
        assert!(
            all.to_quantized_bytes().unwrap() == few.to_quantized_bytes().unwrap().repeat(copies)
        );
    }
}
