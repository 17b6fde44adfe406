//! Weights that are too large for the dtype that is asked for.

use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_models::{Affine, ModelSetter, TensorFile};

use crate::support::*;

/// For each cast, the largest magnitude that stays finite and the next one.
const EDGES: [(DType, DType, f32, f32); 3] = [
    (DType::F32, DType::F16, 65519.996, 65520.0),
    (DType::BF16, DType::F16, 65280.0, 65536.0),
    (DType::F32, DType::BF16, f32::from_bits(0x7f7f_7fff), f32::from_bits(0x7f7f_8000)),
];

#[test]
fn a_stored_weight_that_overflows_is_refused_by_its_name() {
    let name = "transformer.h.1.mlp.c_fc.weight";
    for (stored, asked, fitting, overflowing) in EDGES {
        let load_with = |value: f32| {
            let altered = Altered::of("gpt2").with_weights(|all| {
                let weight = CPU.cast(&all[name], stored).unwrap();
                CPU.fill(&weight.slice(0, 23..).unwrap(), (-value).into()).unwrap();
                // A stored NaN or infinity is no overflow, and must not hide one.
                CPU.fill(&weight.slice(0, 0..1).unwrap(), f64::NAN).unwrap();
                CPU.fill(&weight.slice(0, 1..2).unwrap(), f64::INFINITY).unwrap();
                all.insert(name.to_owned(), weight);
            });
            altered.open().unwrap().loader(&CPU).dtype(asked).run()
        };
        assert!(load_with(fitting).is_ok());
        assert_refused(load_with(overflowing), &[name, &format!("overflows {asked}")]);
    }
}

#[test]
fn a_setter_refuses_an_argument_that_overflows() {
    for device in DEVICES.iter() {
        for (given, asked, fitting, overflowing) in EDGES {
            let mut model = load_as("gpt2", device, asked);
            let filled = |value: f32| CPU.full(&[24], given, value.into()).unwrap();
            assert!(model.set_final_norm(Affine::new(None, filled(fitting))).is_ok());
            let refused = model.set_final_norm(Affine::new(None, filled(overflowing)));
            assert_refused(refused, &["final_norm.bias", "overflows"]);
            let destination = device.zeros(&[24], asked).unwrap();
            assert_refused(
                model.set_tensor(&destination, Some(&filled(overflowing))),
                &["overflows"],
            );
        }
    }
}

#[test]
fn a_double_that_f32_cannot_hold_is_refused() {
    let header = br#"{"huge":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}}"#;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("x.safetensors");
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header, &1e39f64.to_le_bytes()];
    std::fs::write(&path, bytes.concat()).unwrap();
    assert_refused(TensorFile::open(&path).unwrap().load(&CPU, "huge"), &["huge", "overflows f32"]);
}
