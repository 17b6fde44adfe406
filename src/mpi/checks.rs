//! Compiles the declarations, as static assertions, against the real `mpi.h` of each ABI.

use std::mem::offset_of;
use std::process::Command;

use super::abi::*;
use super::functions::DECLARATIONS;

/// How C spells a parameter, such as `*mut Comm<A>`.
fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut ") {
        format!("{}*", c_type(target))
    } else if let Some(target) = rust.strip_prefix("*const ") {
        format!("const {}*", c_type(target))
    } else if let Some(object) = rust.strip_suffix("<A>") {
        format!("MPI_{object}")
    } else {
        rust.replace("c_", "")
    }
}

fn claims<A: Abi>(source_offset: usize, handle: fn(Predefined) -> String) -> Vec<String> {
    let mut claims = vec![
        format!("MPI_SUCCESS == {SUCCESS}"),
        format!("MPI_THREAD_SINGLE == 0 && MPI_THREAD_SERIALIZED == {THREAD_SERIALIZED}"),
        format!("MPI_MAX_ERROR_STRING <= {TEXT_BYTES}"),
        format!("MPI_MAX_LIBRARY_VERSION_STRING <= {TEXT_BYTES}"),
        format!("MPI_ANY_SOURCE == {}", A::ANY_SOURCE),
        format!("MPI_COMM_TYPE_SHARED == {}", A::COMM_TYPE_SHARED),
        format!("sizeof(MPI_Status) == {}", size_of::<A::Status>()),
        format!("_Alignof(MPI_Status) == {}", align_of::<A::Status>()),
        format!("__builtin_offsetof(MPI_Status, MPI_SOURCE) == {source_offset}"),
        format!("MPI_COMM_WORLD == {}", handle(COMM_WORLD)),
        format!("MPI_COMM_SELF == {}", handle(COMM_SELF)),
        format!("MPI_BYTE == {}", handle(BYTE)),
        format!("MPI_ERRORS_RETURN == {}", handle(ERRORS_RETURN)),
        format!("MPI_INFO_NULL == {}", handle(INFO_NULL)),
    ];
    for object in ["Comm", "Datatype", "Errhandler", "Info", "Request"] {
        claims.push(format!("sizeof(MPI_{object}) == {}", size_of::<A::Handle>()));
    }
    for (name, parameters) in DECLARATIONS {
        let types = parameters.iter().map(|rust| c_type(rust)).collect::<Vec<_>>().join(", ");
        let types = if types.is_empty() { "void" } else { &types };
        claims.push(format!("__builtin_types_compatible_p(__typeof__({name}), int ({types}))"));
    }
    claims
}

/// The compiler's errors for `claims`, with the header in the folder that `variable` names.
fn compile_errors(variable: &str, claims: &[String]) -> Option<String> {
    let include = std::env::var(variable).expect(variable);
    let assertions = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&source, format!("#include <mpi.h>\n{}", String::from_iter(assertions)))
        .unwrap();
    let mut compiler = Command::new("cc");
    let output = compiler.args(["-fsyntax-only", "-I", &include]).arg(source.path()).output();
    let output = output.unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

#[test]
#[ignore = "needs both headers: run scripts/check-mpi-headers"]
fn each_abi_matches_its_own_header_and_not_the_other() {
    let address = |object: Predefined| format!("(void *)&{}", object.open_mpi_symbol);
    let open_mpi = claims::<OpenMpi>(offset_of!(OpenMpiStatus, source), address);
    let mpich =
        claims::<Mpich>(offset_of!(MpichStatus, source), |object| object.mpich_handle.to_string());
    for (header, own, other) in
        [("OPEN_MPI_INCLUDE", &open_mpi, &mpich), ("MPICH_INCLUDE", &mpich, &open_mpi)]
    {
        if let Some(errors) = compile_errors(header, own) {
            panic!("{errors}");
        }
        let errors = compile_errors(header, other).unwrap();
        assert!(errors.contains("assertion failed: \"MPI_ANY_SOURCE"), "{errors}");
    }
}
