//! Keeps `include/tensorhal.h` equal to the Rust source, and both equal to the released layout.
//!
//! cbindgen writes the records. The constants are written here, each with the doc comment of its
//! Rust value, so that an operation is described once for both languages.
//!
//! After changing either, run `UPDATE_HEADER=1 cargo test -p tensorhal-hal --test header` and pin
//! any additions in `pinned_abi.c`.

mod doc_comments;

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::path::Path;
use std::process::Command;

use doc_comments::{Declaration, Item, Translator};
use tensorhal_hal::signature::OpKind;
use tensorhal_hal::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const PREAMBLE: &str = "\
/* The plugin interface of tensorhal. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Generated from hal/src by hal/tests/header.rs; do not edit.
 *
 * Start at ThPlugin, near the end: it is the table that a plugin exports. The records that its
 * functions take come before it. The constants come first, and the comment on each TH_OP_x defines
 * that operation. Every record starts with its size and grows only at its end.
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

/// A Rust type whose values become one C enum.
struct Enum {
    rust_name: &'static str,
    docs: String,
    constants: Vec<Constant>,
}

struct Constant {
    rust_name: String,
    c_name: String,
    code: usize,
    docs: String,
}

impl Enum {
    /// A value's code is its position in `values`.
    fn of<T: Debug + Display>(
        file: &str,
        rust_name: &'static str,
        prefix: &str,
        values: &[T],
    ) -> Self {
        let source = Declaration::read(file, &format!("pub enum {rust_name} {{"));
        let constant = |(code, value): (usize, &T)| {
            let rust_name = format!("{value:?}");
            let docs = source.variant(&rust_name).0.docs.clone();
            let c_name = format!("TH_{prefix}_{}", value.to_string().to_uppercase());
            Constant { rust_name, c_name, code, docs }
        };
        let constants = values.iter().enumerate().map(constant).collect();
        Self { rust_name, docs: source.docs().to_owned(), constants }
    }

    fn revisions() -> Self {
        let constant = |item: &Item| {
            let (name, value) =
                item.code.strip_prefix("pub const ")?.split_once(": Self = Self(")?;
            Some(Constant {
                rust_name: name.to_owned(),
                c_name: format!("TH_REVISION_{name}"),
                code: value.trim_end_matches(");").parse().unwrap(),
                docs: item.docs.clone(),
            })
        };
        let values = Declaration::read("revision.rs", "impl Revision {");
        let docs = Declaration::read("revision.rs", "pub struct Revision").docs().to_owned();
        let constants = values.members().iter().filter_map(constant).collect();
        Self { rust_name: "Revision", docs, constants }
    }

    fn operations() -> Self {
        let source = Declaration::read("op.rs", "pub enum Op {");
        let constant = |(code, &kind): (usize, &OpKind)| {
            let rust_name = format!("{kind:?}");
            let (variant, fields) = source.variant(&rust_name);
            assert_names_each_slot(kind, &variant.docs);
            let docs = format!("{}\n{}", variant.docs, options(variant, fields));
            let c_name = format!("TH_OP_{}", kind.name().to_uppercase());
            Constant { rust_name, c_name, code, docs }
        };
        let constants = OpKind::ALL.iter().enumerate().map(constant).collect();
        Self { rust_name: "Op", docs: source.docs().to_owned(), constants }
    }

    fn to_c(&self, constants: &HashMap<String, String>) -> String {
        let translator = Translator { constants, own_type: self.rust_name };
        let entries = self.constants.iter().map(|Constant { c_name, code, docs, .. }| {
            format!("{}  {c_name} = {code},\n", translator.comment(docs, "  "))
        });
        let has_paragraphs = self.constants.iter().any(|it| it.docs.trim().contains("\n\n"));
        let entries = entries.collect::<Vec<_>>().join(if has_paragraphs { "\n" } else { "" });
        format!("\n{}enum {{\n{entries}}};\n", translator.comment(&self.docs, ""))
    }
}

/// The list of operands in `docs` must have each slot of the signature, in order.
fn assert_names_each_slot(kind: OpKind, docs: &str) {
    let signature = kind.signature();
    let mut rest = &docs[docs.find("\n- ").expect(docs)..];
    for slot in signature.inputs.iter().chain(signature.outputs) {
        let name = slot.name.to_lowercase();
        let found = ["`", "?", " "].iter().filter_map(|end| rest.find(&format!("`{name}{end}")));
        rest = &rest[found.min().unwrap_or_else(|| panic!("{kind:?} does not list {name}")) + 1..];
    }
}

/// A list of the fields of `ThOp` that hold the options of `variant`.
fn options<'a>(variant: &Item, fields: impl Iterator<Item = &'a Item>) -> String {
    let unnamed = variant.code.strip_suffix("),").and_then(|code| code.split_once('('));
    let unnamed = unnamed.map(|(_, rust_type)| option("", rust_type, ""));
    let named = fields.map(|field| {
        let (name, rust_type) = field.code.trim_end_matches(',').split_once(": ").unwrap();
        option(name, rust_type, &field.docs)
    });
    let list: String = unnamed.into_iter().chain(named).collect();
    if list.is_empty() { list } else { format!("Options in `ThOp`:\n{list}") }
}

/// Options of one type share a field of `ThOp`. A number or a flag has a field of its own name.
fn option(name: &str, rust_type: &str, docs: &str) -> String {
    let field = match rust_type {
        "UnaryOp" => "`function`, a `TH_UNARY_x`",
        "BinaryOp" => "`function`, a `TH_BINARY_x`",
        "Reduction" => "`function`, a `TH_REDUCTION_x`",
        "MathOp" => "`function`, a `TH_FUNCTION_x`",
        "Activation" => "`activation`, a `TH_ACTIVATION_x`",
        "Causal" => "`causal`, a `TH_CAUSAL_x`",
        "Probability" => "`dropout`, the probability `p` of dropping",
        "[Sweep; 2]" => "`stride`, `padding` (at each end) and `dilation`",
        "Option<usize>" | "Option<Real>" => &format!("`{name}`, or 0 for none"),
        "usize" | "Real" | "bool" => &format!("`{name}`"),
        other => panic!("no field of ThOp is known to hold a {other}"),
    };
    format!("- {field}. {}\n", docs.trim())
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

fn constants() -> String {
    let enums = [
        Enum::revisions(),
        Enum::of("dtype.rs", "DType", "DTYPE", DType::ALL),
        Enum::of("format.rs", "Format", "FORMAT", abi::FORMATS),
        Enum::of("quantization.rs", "Quantization", "QUANTIZATION", Quantization::ALL),
        Enum::of("fusion.rs", "Fusion", "FUSION", Fusion::ALL),
        Enum::operations(),
        Enum::of("options.rs", "UnaryOp", "UNARY", UnaryOp::ALL),
        Enum::of("options.rs", "BinaryOp", "BINARY", BinaryOp::ALL),
        Enum::of("options.rs", "Reduction", "REDUCTION", Reduction::ALL),
        Enum::of("options.rs", "MathOp", "FUNCTION", MathOp::ALL),
        Enum::of("options.rs", "Activation", "ACTIVATION", Activation::ALL),
        Enum::of("options.rs", "Causal", "CAUSAL", Causal::ALL),
        Enum::of("options.rs", "Precision", "PRECISION", Precision::ALL),
    ];
    let mut c_names = HashMap::new();
    for Enum { rust_name, constants, .. } in &enums {
        for constant in constants {
            c_names.insert(format!("{rust_name}::{}", constant.rust_name), constant.c_name.clone());
        }
    }
    let slots = OpKind::ALL.iter().map(|&kind| slot_names(kind));
    enums.iter().map(|it| it.to_c(&c_names)).chain(slots).collect()
}

fn generate() -> String {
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
        .with_after_include(constants().trim_end())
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
    // Not every vendor's compiler reads UTF-8 by default.
    assert_eq!(generated.lines().find(|line| !line.is_ascii()), None);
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
