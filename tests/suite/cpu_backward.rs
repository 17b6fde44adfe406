//! The CPU's products in a backward pass: `dy · W` by a packed weight, and the thin ones of LoRA.

use tensorhal::{Context, CpuDriver, DType, InstructionSet, Precision, Quantization, Seed, Tensor};
use tensorhal_conformance::{Array, Case, default_tolerance, relative_error};

use crate::cpu_edges::CPUS;
use crate::support::warnings::with_warnings;
use crate::support::*;

/// Rows, depth and columns. Between them they cross blocks, bands and tiles on every axis.
const SIZES: [[usize; 3]; 5] =
    [[1, 33, 1025], [7, 1100, 161], [23, 515, 7], [77, 70, 288], [535, 40, 33]];

fn download(tensor: &Tensor) -> Array {
    Array::download(tensor).unwrap()
}

fn reference(a: &Array, b: &Array) -> Array {
    let case = Case::new("matmul", "{}", [("a", a.clone()), ("b", b.clone())]).unwrap();
    case.with_reference().unwrap().tensor("expected.y").unwrap().clone()
}

/// Checks that the device did it in one kernel.
fn product(cpu: &Context, a: &Tensor, b: &Tensor) -> Array {
    let counted = cpu.with_new_counts();
    let (y, warnings) = with_warnings(|| counted.matmul(a, b).unwrap());
    assert_eq!((counted.routes().to_string(), warnings), ("1 native".into(), vec![]));
    download(&y)
}

/// A weight in blocks, and the `f32`s that it stands for.
fn quantized(floats: &Tensor, scheme: Quantization) -> [Array; 2] {
    let cpu = cpu();
    let floats = download(floats);
    let weight = cpu.quantize(&floats.upload(&cpu).unwrap(), scheme).unwrap();
    [download(&weight), download(&cpu.contiguous(&weight).unwrap())]
}

#[test]
fn a_packed_weight_is_multiplied_untransposed() {
    for [rows, depth, columns] in SIZES {
        for dtype in FLOATS {
            let dy = random(dtype, &[rows, depth], 1);
            let weight = random(dtype, &[depth, columns], 2);
            let want = reference(&dy, &weight);
            for cpu in CPUS.iter() {
                let weight = cpu.pack(&weight.upload(cpu).unwrap()).unwrap();
                let error = relative_error(&product(cpu, &dy.upload(cpu).unwrap(), &weight), &want);
                assert!(error <= default_tolerance(dtype), "{error} for {weight:?}, {rows} rows");
            }
        }
    }
}

#[test]
fn a_quantised_weight_is_multiplied_untransposed() {
    // Rounding both factors to eight bits gives a standard deviation of about 0.6%.
    const REDUCED_TOLERANCE: f64 = 0.04;
    let sizes = [[1, 33, 1056], [6, 1100, 160], [70, 70, 288], [531, 9, 32]];
    for (turn, &scheme) in Quantization::ALL.iter().enumerate() {
        for [rows, depth, columns] in [sizes[turn % 4], sizes[(turn + 1) % 4]] {
            let shape = [depth, usize::next_multiple_of(columns, scheme.block_elements())];
            let floats = cpu().uniform(&shape, DType::F32, -1.0..1.0, Seed::new(2));
            let [weight, decoded] = quantized(&floats.unwrap(), scheme);
            let dy = random(DType::F32, &[rows, depth], 1);
            let want = reference(&dy, &decoded);
            for cpu in CPUS.iter() {
                let [dy, plain] = [&dy, &weight].map(|it| it.upload(cpu).unwrap());
                let packed = cpu.pack(&plain).unwrap();
                for (precision, tolerance) in [
                    (Precision::Full, default_tolerance(DType::F32)),
                    (Precision::Reduced, REDUCED_TOLERANCE),
                ] {
                    let cpu = cpu.with_precision(precision);
                    let got = product(&cpu, &dy, &packed);
                    let place =
                        format!("{packed:?}, {rows} rows, {precision}, {}", cpu.info().name);
                    let error = relative_error(&got, &want);
                    assert!(error <= tolerance, "{error} for {place}");
                    assert!(product(&cpu, &dy, &plain) == got, "not packed: {place}");
                }
            }
        }
    }
}

/// The identity picks out each element as it was rounded. Squares of 32 × 32 elements differ in
/// magnitude by powers of ten, and some rows within them are small, or all of one sign.
#[test]
fn reduced_precision_moves_an_element_by_less_than_a_step_of_its_square() {
    let depth = 40;
    let columns = 256;
    let square = |at: usize| (at / columns / 32, at % columns / 32);
    let values = noise(1).enumerate().map(|(at, value)| {
        let in_row = [value, value / 30.0, value.abs(), -0.5 - value.abs() / 2.0][at / columns % 4];
        in_row * [1.0, 0.1][square(at).0 % 2] * [1.0, 10.0][square(at).1 % 2]
    });
    let floats = array(DType::F32, &[depth, columns], values).upload(&cpu()).unwrap();
    let identity = array(DType::F32, &[depth; 2], (0..).map(|at| f64::from(at % (depth + 1) == 0)));
    for &scheme in Quantization::ALL {
        let [weight, decoded] = quantized(&floats, scheme);
        let mut largest = [[0.0f64; 8]; 2];
        for (at, value) in decoded.values().enumerate() {
            let (down, across) = square(at);
            largest[down][across] = largest[down][across].max(value.abs());
        }
        for cpu in CPUS.iter().map(|cpu| cpu.with_precision(Precision::Reduced)) {
            let [identity, weight] = [&identity, &weight].map(|it| it.upload(&cpu).unwrap());
            let got = product(&cpu, &identity, &weight);
            for (at, (got, want)) in got.values().zip(decoded.values()).enumerate() {
                let step = largest[square(at).0][square(at).1] / 127.0;
                assert!((got - want).abs() <= step, "{got} for {want} at {at} of {scheme}");
            }
        }
    }
}

#[test]
fn nan_reaches_only_its_own_row_of_dy_or_its_own_columns_of_the_weight() {
    let dy = array(DType::F32, &[3, 40], (0..).map(|at| if at == 79 { f64::NAN } else { 1.0 }));
    for scheme in [Quantization::Q4_0, Quantization::Q5_1, Quantization::Q8_0] {
        let mut blocks = vec![0x11; scheme.bytes_for(40 * 64)];
        // The scale of the last row's second block.
        let last = blocks.len() - scheme.block_bytes();
        blocks[last..last + 2].fill(0xff);
        for (cpu, &precision) in
            CPUS.iter().flat_map(|cpu| Precision::ALL.iter().map(move |precision| (cpu, precision)))
        {
            let weight = cpu.quantized_from_bytes(&[40, 64], DType::F32, scheme, &blocks).unwrap();
            let dx = product(&cpu.with_precision(precision), &dy.upload(cpu).unwrap(), &weight);
            let is_nan_expected = |at: usize| at / 64 == 1 || at % 64 >= 32;
            assert!(
                dx.values().enumerate().all(|(at, value)| value.is_nan() == is_nan_expected(at))
            );
        }
    }
}

/// Every term is as large as it can be and of one sign, which would overflow a narrow sum first.
#[test]
fn the_extreme_quants_of_a_scheme_do_not_overflow_the_accumulator() {
    let dy = array(DType::F32, &[2, 64], (0..).map(|at| if at < 64 { 1.0 } else { -1.0 }));
    for (scheme, byte, value) in [
        (Quantization::Q4_0, 0x00, -8.0),
        (Quantization::Q4_0, 0xff, 7.0),
        (Quantization::Q5_0, 0x00, -16.0),
        (Quantization::Q5_0, 0xff, 15.0),
    ] {
        let mut block = vec![byte; scheme.block_bytes()];
        block[..2].copy_from_slice(&tensorhal::f16::ONE.to_le_bytes());
        for cpu in CPUS.iter().map(|cpu| cpu.with_precision(Precision::Reduced)) {
            let weight = cpu.quantized_from_bytes(&[64, 32], DType::F32, scheme, &block.repeat(64));
            let dx = product(&cpu, &dy.upload(&cpu).unwrap(), &weight.unwrap());
            for (at, got) in dx.values().enumerate() {
                let want = if at < 32 { 64.0 * value } else { -64.0 * value };
                assert!((got / want - 1.0).abs() < 0.01, "{got} for {want} in {scheme}");
            }
        }
    }
}

#[test]
fn neither_threads_nor_the_layout_of_dy_change_a_bit() {
    let batch = 2;
    let rows = 13;
    let depth = 1090;
    let columns = 416;
    for set in InstructionSet::available() {
        let results = [1, 2, 7].map(|threads| {
            let cpu = cpu_with(CpuDriver::new().with_instruction_set(set).with_threads(threads));
            let draw =
                |shape: &[usize]| cpu.uniform(shape, DType::F32, -1.0..1.0, Seed::new(1)).unwrap();
            let transposed = draw(&[batch, depth, rows]).transpose(1, 2).unwrap();
            let dy = if threads == 2 { transposed } else { cpu.contiguous(&transposed).unwrap() };
            let floats = draw(&[depth, columns]);
            let [bytes, nibbles] = [Quantization::Q8_0, Quantization::Q4_1]
                .map(|scheme| cpu.quantize(&floats, scheme).unwrap());
            let reduced = cpu.with_precision(Precision::Reduced);
            [(&cpu, &floats), (&cpu, &bytes), (&reduced, &bytes), (&reduced, &nibbles)]
                .map(|(cpu, weight)| product(cpu, &dy, &cpu.pack(weight).unwrap()))
        });
        assert!(results.iter().all(|result| *result == results[0]), "{set}");
    }
}

#[test]
fn thin_products_take_slices_and_transposes_of_wider_tensors() {
    for (rank, tokens, width) in [(8, 37, 150), (16, 531, 133), (13, 9, 600), (48, 130, 131)] {
        // Each factor's shape as it is stored, and whether it is transposed.
        let factors = [
            [([tokens, width], false), ([rank, width], true)],
            [([tokens, rank], false), ([width, rank], true)],
            [([tokens, width], false), ([width, rank], false)],
            [([tokens, rank], false), ([rank, width], false)],
            [([tokens, width], true), ([tokens, rank], false)],
            [([tokens, rank], true), ([tokens, width], false)],
        ];
        for pair in factors {
            let on = |cpu: &Context| {
                pair.map(|([rows, columns], is_transposed)| {
                    let seed = Seed::new(columns as u64);
                    let wide = cpu.uniform(&[rows, columns + 21], DType::F32, -1.0..1.0, seed);
                    let part = wide.unwrap().slice(1, 5..5 + columns).unwrap();
                    if is_transposed { part.transpose(0, 1).unwrap() } else { part }
                })
            };
            let [a, b] = on(&cpu());
            let want = reference(&download(&a), &download(&b));
            for cpu in CPUS.iter() {
                let [a, b] = on(cpu);
                let error = relative_error(&product(cpu, &a, &b), &want);
                assert!(error <= default_tolerance(DType::F32), "{error} for {pair:?} on {cpu:?}");
            }
        }
    }
}
