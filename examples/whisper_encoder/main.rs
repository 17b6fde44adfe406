//! A model that tensorhal does not ship, written on its public API: Whisper's encoder. It is run
//! under a profile, and compared with what transformers gives.
//!
//! ```sh
//! python examples/whisper_encoder/prepare.py whisper openai/whisper-tiny
//! cargo run --release -p tensorhal --features cuda,npu --example whisper_encoder -- whisper cpu
//! ```
//!
//! The folder `tiny` beside this file has a small random model that needs no Python.

mod model;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use safetensors::SafeTensors;
use tensorhal::Context;
use tensorhal::observe::Profile;

use model::{Encoder, Result, upload};

/// The largest difference from transformers, as a share of its largest value.
fn difference(context: &Context, folder: &Path) -> Result<f32> {
    let read = |name: &str| {
        let path = folder.join(name);
        fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))
    };
    let config = serde_json::from_slice(&read("config.json")?)?;
    let weights = read("model.safetensors")?;
    let encoder =
        Encoder::load(&context.scope("loading"), &config, &SafeTensors::deserialize(&weights)?)?;

    let io = read("io.safetensors")?;
    let io = SafeTensors::deserialize(&io)?;
    let got = encoder.forward(context, &upload(context, &io, "input_features")?)?.to_f32_vec()?;
    let want = upload(context, &io, "last_hidden_state")?.to_f32_vec()?;
    let differences = got.iter().zip(&want).map(|(got, want)| (got - want).abs());
    let largest = differences.max_by(f32::total_cmp).ok_or("the result is empty")?;
    Ok(largest / want.iter().fold(0.0, |peak, value| value.abs().max(peak)))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, device] = &arguments[..] else {
        return Err("usage: whisper_encoder FOLDER DEVICE".into());
    };
    let profile = Arc::new(Profile::default());
    let context = tensorhal::open(device)?.with_observer(profile.clone());
    let difference = difference(&context, Path::new(folder))?;
    println!("{profile}\n\nIt differs from transformers by {difference:.1e} of the largest value.");
    Ok(())
}

#[test]
fn it_matches_transformers_on_every_device_fused_and_not() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/whisper_encoder/tiny");
    for device in tensorhal_conformance::present_devices(&tensorhal::Drivers::new()).unwrap() {
        for fusions in [tensorhal::Fusions::all(), tensorhal::Fusions::none()] {
            let difference = difference(&device.with_fusions(fusions), &folder).unwrap();
            assert!(difference < 1e-5, "{difference} on {device:?} with {fusions}");
        }
    }
}
