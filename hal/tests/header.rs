//! Keeps `include/tensorhal.h` equal to the Rust records, and both equal to the released layout.
//!
//! After adding to the records, run `UPDATE_HEADER=1 cargo test -p tensorhal-hal --test header`
//! and pin the additions in `pinned_abi.c`.

use std::fmt::Display;
use std::path::Path;
use std::process::Command;

use tensorhal_hal::signature::OpKind;
use tensorhal_hal::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const PREAMBLE: &str = "\
/* The plugin interface of tensorhal. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Generated from hal/src/abi by hal/tests/header.rs; do not edit. Start at ThPlugin.
 * Every record starts with its size and grows only at its end.
 */";

const ENTRY: &str = r#"
#ifdef __cplusplus
extern "C"
#endif
#if defined(_WIN32)
__declspec(dllexport)
#elif defined(__GNUC__)
__attribute__((visibility("default")))
#endif
const ThPlugin *tensorhal_plugin(ThError *error);

#endif /* TENSORHAL_H */"#;

fn codes(prefix: &str, values: &[impl Display]) -> String {
    let line = |(code, value): (usize, _)| {
        format!("  TH_{prefix}_{} = {code},\n", format!("{value}").to_uppercase())
    };
    format!("\nenum {{\n{}}};\n", values.iter().enumerate().map(line).collect::<String>())
}

/// Such as `TH_ATTENTION_IN_MASK` and `TH_LAYER_NORM_OUT_SUM`.
fn slot_names(kind: OpKind) -> String {
    let operation = kind.name().to_uppercase();
    let mut lines = String::new();
    for (role, slots) in [("IN", kind.signature().inputs), ("OUT", kind.signature().outputs)] {
        for (position, slot) in slots.iter().enumerate() {
            lines += &format!("  TH_{operation}_{role}_{} = {position},\n", slot.name);
        }
    }
    format!("\n// The slots of TH_OP_{operation}.\nenum {{\n{lines}}};\n")
}

fn generate() -> String {
    let revisions = [
        ("FIRST", Revision::FIRST),
        ("REDUCED_PRECISION", Revision::REDUCED_PRECISION),
        ("CONVOLUTION_AND_SORT", Revision::CONVOLUTION_AND_SORT),
        ("QUANTIZED_WEIGHTS", Revision::QUANTIZED_WEIGHTS),
        ("PAGED_CACHE", Revision::PAGED_CACHE),
        ("GRADIENTS", Revision::GRADIENTS),
    ];
    let revisions = revisions.map(|(name, number)| format!("  TH_REVISION_{name} = {number},\n"));
    let enums = [
        format!("\nenum {{\n{}}};\n", revisions.concat()),
        codes("DTYPE", DType::ALL),
        codes("FORMAT", abi::FORMATS),
        codes("QUANTIZATION", Quantization::ALL),
        codes("FUSION", Fusion::ALL),
        codes("OP", &Vec::from_iter(OpKind::ALL.iter().map(|kind| kind.name()))),
        codes("UNARY", UnaryOp::ALL),
        codes("BINARY", BinaryOp::ALL),
        codes("REDUCTION", Reduction::ALL),
        codes("FUNCTION", MathOp::ALL),
        codes("ACTIVATION", Activation::ALL),
        codes("CAUSAL", Causal::ALL),
        codes("PRECISION", Precision::ALL),
        OpKind::ALL.iter().map(|&kind| slot_names(kind)).collect(),
    ];
    let mut config = cbindgen::Config {
        documentation_style: cbindgen::DocumentationStyle::C99,
        ..Default::default()
    };
    config.export.include = vec!["ThEntry".to_owned()];
    let sources = ["codes.rs", "records.rs", "table.rs"]
        .map(|file| Path::new(ROOT).join("src/abi").join(file));
    let builder = sources
        .iter()
        .fold(cbindgen::Builder::new().with_config(config), cbindgen::Builder::with_src);
    let mut header = Vec::new();
    builder
        .with_language(cbindgen::Language::C)
        .with_header(format!("{PREAMBLE}\n\n#ifndef TENSORHAL_H\n#define TENSORHAL_H"))
        .with_no_includes()
        .with_sys_include("stdint.h")
        .with_after_include(enums.concat().trim_end())
        .with_trailer(ENTRY.trim_start())
        .generate()
        .unwrap()
        .write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_current_and_keeps_the_released_layout() {
    let path = Path::new(ROOT).join("include/tensorhal.h");
    let generated = generate();
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == generated,
        "the header is stale; see this file's first lines"
    );

    let arguments = [
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-fsyntax-only",
        "-Iinclude",
        "tests/pinned_abi.c",
    ];
    let compiled = Command::new("cc").args(arguments).current_dir(ROOT).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));

    let pinned = std::fs::read_to_string(Path::new(ROOT).join("tests/pinned_abi.c")).unwrap();
    let constants = generated
        .lines()
        .filter_map(|line| line.strip_prefix("#define TH_").or(line.strip_prefix("  TH_")));
    for name in constants.filter_map(|line| line.split(' ').next()) {
        assert!(pinned.contains(&format!("(TH_{name},")), "TH_{name} is not pinned");
    }
}
