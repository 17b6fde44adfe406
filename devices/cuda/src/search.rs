//! Where cuBLASLt and NCCL may be. They are no part of the driver, and come with a toolkit, conda
//! or pip.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files to try for a library that has one of these `names`, in order.
pub(crate) fn candidates(names: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    let in_folders = prefixes().flat_map(|prefix| library_folders(&prefix)).flat_map({
        let names = names.clone();
        move |folder| Vec::from_iter(names.iter().map(|name| folder.join(name)))
    });
    // The system's loader looks for a bare name.
    names.into_iter().chain(in_folders.filter(|file| file.exists()))
}

/// The roots of toolkits and of Python environments.
fn prefixes() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"].map(variable);
    let usual = [Some("/usr/local/cuda".into()), variable("HOME").map(|home| home.join(".local"))];
    // An environment is often put on the path without being activated.
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = Vec::from_iter(env::split_paths(&path).map(|bin| Some(bin.parent()?.to_owned())));
    // A relative one would load code from wherever the program happens to be run.
    named.into_iter().chain(usual).chain(on_path).flatten().filter(|prefix| prefix.is_absolute())
}

fn library_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut folders = vec![prefix.join("lib64"), prefix.join("lib")];
    let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let pythons =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    let mut pythons: Vec<_> = pythons.map(|entry| entry.path()).collect();
    pythons.sort();
    for python in pythons {
        for packages in ["site-packages", "dist-packages"] {
            // The wheels of CUDA 13, and those of 12.
            let wheels = ["nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/nccl/lib"];
            folders.extend(wheels.map(|wheel| python.join(packages).join(wheel)));
        }
    }
    folders
}
