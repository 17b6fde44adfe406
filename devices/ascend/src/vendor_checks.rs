//! Checks the declarations against outside sources: the vendor's real runtime and HCCL headers, a
//! list of the prototypes that no downloadable header has, and the names in torch_npu's library.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::operators;
use crate::sys::declaration::{CType, Declaration};
use crate::sys::functions::{Aborts, Descriptors, Graphs, Hccl, Runtime};
use crate::sys::{CONSTANTS, HcclRootInfo, Status};

/// Drops what differs between two spellings of one prototype: constness, case and underscores.
fn normalised(prototype: &str) -> String {
    let renamed = prototype.replace("selfRef", "this").replace("self", "this");
    renamed.replace("const ", "").replace('_', "").to_lowercase()
}

/// torch_npu's copies leave these out, so they are listed with the operators.
const NOT_IN_THE_HEADERS: [&str; 2] = ["aclrtStreamAbort", "HcclGetErrorString"];

fn runtime_and_hccl() -> impl Iterator<Item = Declaration> {
    let tables =
        [Runtime::declarations, Graphs::declarations, Aborts::declarations, Hccl::declarations];
    tables.into_iter().flat_map(|declarations| declarations())
}

#[test]
fn operators_and_descriptors_have_the_vendors_parameters() {
    let listed = include_str!("sys/prototypes.txt").lines();
    let listed = listed.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let declared = Descriptors::declarations().into_iter().chain(operators::declarations());
    let declared =
        declared.chain(runtime_and_hccl().filter(|it| NOT_IN_THE_HEADERS.contains(&it.name)));
    let mut listed: Vec<_> = listed.map(normalised).collect();
    let mut declared: Vec<_> = declared.map(|each| normalised(&each.prototype())).collect();
    listed.sort();
    declared.sort();
    assert_eq!(declared.len(), listed.len());
    for (declared, listed) in declared.iter().zip(&listed) {
        assert_eq!(declared, listed);
    }
}

fn compile_against_header(assertions: &str) -> Result<(), String> {
    let folder = std::env::var("ACL_INCLUDE").expect("ACL_INCLUDE names the folder above acl/");
    // HCCL's header names the others from the top of torch_npu's.
    let top = format!("{folder}/../../..");
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-I", &folder, "-I", &top, "-x", "c++", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let headers = ["type_traits", "acl/acl.h", "third_party/hccl/inc/hccl/hccl.h"];
    let source = headers.map(|header| format!("#include <{header}>\n")).concat() + assertions;
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
#[ignore = "needs the vendor's headers: run scripts/check-cann-headers"]
fn the_runtime_matches_the_vendors_header() {
    let constants = CONSTANTS.iter().map(|(c_type, name, value)| {
        format!("static_assert({name} == {value} && sizeof({c_type}) == 4, \"{name}\");\n")
    });
    let functions = runtime_and_hccl().filter(|it| !NOT_IN_THE_HEADERS.contains(&it.name));
    let functions = functions.map(|declaration| declaration.static_assertion());
    let root_info =
        format!("static_assert(sizeof(HcclRootInfo) == {});", size_of::<HcclRootInfo>());
    let assertions: String = constants.chain(functions).chain([root_info]).collect();
    compile_against_header(&assertions).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
#[ignore = "needs the vendor's headers: run scripts/check-cann-headers"]
fn the_header_refuses_a_parameter_of_the_wrong_width() {
    let parameters = vec![("device", i64::C_TYPE)];
    let wrong = Declaration { name: "aclrtSetDevice", parameters, result: Status::C_TYPE };
    let errors = compile_against_header(&wrong.static_assertion()).unwrap_err();
    assert!(errors.contains("assertion failed"), "{errors}");
}

/// torch_npu looks its operators up by name too, so its library shows how each is spelt.
#[test]
#[ignore = "needs torch_npu's library: run scripts/check-cann-headers"]
fn torch_npu_names_every_operator_but_one() {
    let path = std::env::var("TORCH_NPU_LIBRARY").expect("TORCH_NPU_LIBRARY names libtorch_npu.so");
    let library = std::fs::read(path).unwrap();
    let strings = library.split(|&byte| byte == 0);
    let known: Vec<_> = strings.filter(|string| string.starts_with(b"aclnn")).collect();
    let names = operators::declarations().into_iter().map(|operator| operator.name);
    let is_known = |name| known.contains(&format!("aclnn{name}GetWorkspaceSize").as_bytes());
    assert_eq!(names.filter(|&name| !is_known(name)).collect::<Vec<_>>(), ["CumsumV2"]);
}
