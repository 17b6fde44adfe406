//! Views, and the copies that read and write through them.

use tensorhal::{DType, ErrorKind, Format};
use tensorhal_conformance::Array;

use crate::support::*;

#[test]
fn views_rearrange_without_launching_anything() {
    let cpu = cpu();
    let x = counting(&cpu, &[2, 3]);
    let cases = [
        (x.transpose(0, -1), vec![3, 2], vec![0, 3, 1, 4, 2, 5]),
        (x.slice(1, 1..), vec![2, 2], vec![1, 2, 4, 5]),
        (x.slice(0, 2..2), vec![0, 3], vec![]),
        (x.step_by(1, 2), vec![2, 2], vec![0, 2, 3, 5]),
        (x.unsqueeze(1).unwrap().permute(&[2, 0, 1]), vec![3, 2, 1], vec![0, 3, 1, 4, 2, 5]),
        (x.slice(0, 1..=1).unwrap().squeeze(0), vec![3], vec![3, 4, 5]),
        (x.slice(1, ..1).unwrap().broadcast_to(&[1, 2, 2]), vec![1, 2, 2], vec![0, 0, 3, 3]),
    ];
    for (view, shape, values) in cases {
        let view = view.unwrap();
        assert_eq!(view.shape(), shape);
        assert_eq!(
            floats(&view),
            values.into_iter().map(|value: u8| f32::from(value)).collect::<Vec<_>>()
        );
    }
    assert_eq!(cpu.routes().to_string(), "none");
}

#[test]
fn reshape_keeps_the_order_or_says_that_it_needs_a_copy() {
    let cpu = cpu();
    let sliced = counting(&cpu, &[4, 6, 5]).slice(2, 1..).unwrap();
    for shape in [&[24, 4][..], &[2, 2, 3, 2, 2, 2], &[1, 8, 3, 1, 4, 1]] {
        assert_eq!(floats(&sliced.reshape(shape).unwrap()), floats(&sliced));
    }
    for shape in [&[96][..], &[4, 24], &[32, 3]] {
        let error = sliced.reshape(shape).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidLayout && error.to_string().contains("contiguous"),
            "{error}"
        );
    }
}

#[test]
fn a_view_of_another_format_names_the_conversion() {
    let cpu = cpu();
    let x = counting(&cpu, &[64, 3]);
    for tensor in [cpu.to_format(&x, Format::Nz).unwrap(), cpu.pack(&x).unwrap()] {
        let error = tensor.transpose(0, 1).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidLayout && error.to_string().contains("to_format"),
            "{error}"
        );
    }
}

#[test]
fn a_write_shows_through_every_alias_and_no_copy() {
    for context in devices() {
        let x = counting(context, &[2, 3]);
        let alias = x.clone();
        let copy = context.duplicate(&x).unwrap();
        context.fill(&x.slice(1, 1..2).unwrap(), 9.0).unwrap();
        assert_eq!(floats(&alias), [0.0, 9.0, 2.0, 3.0, 9.0, 5.0]);
        assert_eq!(floats(&copy), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    }
}

#[test]
fn an_overlapping_copy_reads_the_old_values() {
    for context in devices() {
        let x = counting(context, &[10_000]);
        context.assign(&x.slice(0, 1..).unwrap(), &x.slice(0, ..9999).unwrap()).unwrap();
        assert!((0u16..).zip(&floats(&x)[1..]).all(|(index, &value)| f32::from(index) == value));

        let square = counting(context, &[70, 70]);
        let want = floats(&square.transpose(0, 1).unwrap());
        context.assign(&square, &square.transpose(0, 1).unwrap()).unwrap();
        assert_eq!(floats(&square), want);
    }
}

#[test]
fn every_bit_survives_every_layout() {
    for context in devices() {
        for &dtype in DType::ALL {
            // Random bytes include NaNs with payloads, which a trip through f32 would change.
            let highest = if dtype == DType::Bool { 1 } else { 255 };
            let bytes: Vec<_> = noise(1)
                .map(|unit| (unit.abs() * 256.0) as u8 & highest)
                .take(dtype.bytes_for(70 * 45))
                .collect();
            let x = context.tensor_from_bytes(&[70, 45], dtype, &bytes).unwrap();
            let mut layouts = vec![
                context.to_format(&x, Format::Nz).unwrap(),
                context.zeros(&[45, 70], dtype).unwrap().transpose(0, 1).unwrap(),
                context.zeros(&[70, 135], dtype).unwrap().step_by(1, 3).unwrap(),
            ];
            layouts.extend(dtype.is_float().then(|| context.pack(&x).unwrap()));
            for from in 0..layouts.len() {
                let to = &layouts[(from + 1) % layouts.len()];
                context.fill(to, 0.0).unwrap();
                context.assign(to, &layouts[from]).unwrap();
                assert!(to.to_bytes().unwrap() == bytes, "{dtype} into {to:?}");
            }
        }
    }
}

#[test]
fn operations_give_the_same_answer_on_views_and_on_packed_weights() {
    for context in contexts() {
        let plain = random_on(&context, DType::F32, &[70, 37], 1);
        let strided = context
            .zeros(&[40, 150], DType::F32)
            .unwrap()
            .slice(0, 3..)
            .unwrap()
            .slice(1, 1..141)
            .unwrap();
        let strided = strided.step_by(1, 2).unwrap().transpose(0, 1).unwrap();
        context.assign(&strided, &plain).unwrap();
        let gamma = random_on(&context, DType::F32, &[74], 2).step_by(0, 2).unwrap();
        let indices = context.tensor(&[3], &[36, 0, 5]).unwrap();
        let results = |x| {
            [
                context.linear(x, x).run(),
                context.matmul(&plain.transpose(0, 1).unwrap(), x),
                context.layer_norm(x, &gamma, 1e-5).residual(x).run(),
                context.softmax(x, 0),
                context.mul(x, &gamma),
                context.sum(x, 0),
                context.gather(x, 0, &indices),
                context.gather(x, 1, &indices),
                context.concatenate(&[x, &plain], 1),
            ]
            .map(Result::unwrap)
        };
        let want = results(&plain);
        let packed = context.pack(&plain).unwrap();
        for x in [&strided, &packed] {
            results(x).iter().zip(&want).for_each(|(got, want)| assert_close(got, want));
        }
    }
}

#[test]
fn transfer_keeps_values_and_format() {
    let first = cpu();
    let second = cpu();
    let x = random_on(&first, DType::BF16, &[64, 5], 1);
    for tensor in [
        x.transpose(0, 1).unwrap(),
        first.to_format(&x, Format::Nz).unwrap(),
        first.pack(&x).unwrap(),
    ] {
        assert_eq!(second.neg(&tensor).unwrap_err().kind(), ErrorKind::WrongDevice);
        let moved = second.transfer(&tensor).unwrap();
        assert_eq!(moved.format(), tensor.format());
        assert_eq!(
            Array::download(&second.duplicate(&moved).unwrap()).unwrap(),
            Array::download(&tensor).unwrap()
        );
    }
}
