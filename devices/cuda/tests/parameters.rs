//! Keeps `kernels/parameters.h` equal to the structs that the host passes.
//!
//! After changing them, run `UPDATE_HEADER=1 cargo test -p tensorhal-cuda --test parameters` and
//! then `scripts/compile-ptx.py`.

use std::path::Path;

const PREAMBLE: &str = "\
// Generated from src/parameters by tests/parameters.rs; do not edit.
#pragma once

using int32_t = int;
using int64_t = long long;
using uint64_t = unsigned long long;
// Only constants have this type, and they should not widen the arithmetic that they are used in.
using uintptr_t = int;";

#[test]
fn the_kernels_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = root.join("src/parameters/mod.rs");
    let mut config = cbindgen::Config::default();
    // No function takes them, so each call has to be asked for.
    let files = std::fs::read_dir(root.join("src/parameters")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    let text: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let structs =
        text.lines().filter_map(|line| line.strip_prefix("pub struct ")?.strip_suffix(" {"));
    config.export.include = structs.map(str::to_owned).collect();
    let builder = cbindgen::Builder::new().with_config(config).with_src(&source);
    let mut generated = Vec::new();
    builder.with_header(PREAMBLE).with_no_includes().generate().unwrap().write(&mut generated);

    let header = root.join("kernels/parameters.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(
        std::fs::read(&header).unwrap() == generated,
        "the header is stale; see this file's first lines"
    );
}
