//! Where CANN's libraries are on this machine.

use std::env;
use std::path::{Path, PathBuf};

use tensorhal_hal::Result;

use crate::status::absent;

/// `set_env.sh` puts the root of the installation in both.
const ROOT_VARIABLES: [&str; 2] = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"];
/// Under `/usr/local` or the user's home, newest convention first.
const USUAL_ROOTS: [&str; 2] = ["Ascend/cann", "Ascend/ascend-toolkit/latest"];

/// The second is all that 8.1 has, and is to be retired.
const RUNTIME: [&str; 2] = ["libacl_rt.so", "libascendcl.so"];
const DESCRIPTORS: &str = "libnnopbase.so";
const HCCL: &str = "libhccl.so";
/// From 8.5 on, in the order in which they are searched for an operator.
const SPLIT_OPERATORS: [&str; 2] = ["libopapi_math.so", "libopapi_nn.so"];
/// These follow if they are there. The first can also be installed into an earlier release, so they
/// do not show that the libraries are split.
const EXTRA_OPERATORS: [&str; 2] = ["libopapi_transformer.so", "libopapi_legacy.so"];
/// Later releases keep it too, but it must not be used beside the split libraries.
const SINGLE_OPERATORS: &str = "libopapi.so";

pub(crate) const INSTALL_OPERATORS: &str = "install CANN's ops package for this part";

pub(crate) struct Installation {
    pub(crate) runtime: PathBuf,
    pub(crate) descriptors: PathBuf,
    /// It need not exist.
    pub(crate) hccl: PathBuf,
    pub(crate) operators: Vec<PathBuf>,
    /// Libraries of operators that the device can do without.
    pub(crate) extra_operators: Vec<PathBuf>,
}

impl Installation {
    /// A root that a variable names is the only one tried, so that no other installation is used by
    /// mistake.
    pub(crate) fn find() -> Result<Self> {
        let is_set = |name| Some((name, env::var_os(name).filter(|root| !root.is_empty())?));
        if let Some((variable, root)) = ROOT_VARIABLES.into_iter().find_map(is_set) {
            let folder = Path::new(&root).join("lib64");
            return Self::within(&folder).unwrap_or_else(|| {
                let folder = folder.display();
                let names = RUNTIME.join(" nor ");
                Err(absent(format!("{variable} is set, but {folder} has neither {names}")))
            });
        }
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let searched = env::split_paths(&search_path).filter(|folder| folder.is_absolute());
        let prefixes = [PathBuf::from("/usr/local")].into_iter().chain(env::home_dir());
        let usual = prefixes.flat_map(|at| USUAL_ROOTS.map(|root| at.join(root).join("lib64")));
        searched.chain(usual).find_map(|folder| Self::within(&folder)).unwrap_or_else(|| {
            Err(absent(
                "no NPU was found, because CANN is not in ASCEND_HOME_PATH, LD_LIBRARY_PATH, \
                 /usr/local/Ascend or ~/Ascend; if it is installed, source its set_env.sh",
            ))
        })
    }

    /// `None` if `folder` has no runtime.
    fn within(folder: &Path) -> Option<Result<Self>> {
        let existing = |name| Some(folder.join(name)).filter(|path| path.exists());
        let runtime = RUNTIME.into_iter().find_map(existing)?;
        let descriptors = folder.join(DESCRIPTORS);
        let hccl = folder.join(HCCL);
        let split: Option<Vec<_>> = SPLIT_OPERATORS.into_iter().map(existing).collect();
        Some(if let Some(operators) = split {
            let extra_operators = EXTRA_OPERATORS.into_iter().filter_map(existing).collect();
            Ok(Self { runtime, descriptors, hccl, operators, extra_operators })
        } else if let Some(single) = existing(SINGLE_OPERATORS) {
            Ok(Self {
                runtime,
                descriptors,
                hccl,
                operators: vec![single],
                extra_operators: Vec::new(),
            })
        } else {
            let folder = folder.display();
            let split = SPLIT_OPERATORS.join(" and ");
            Err(absent(format!(
                "{folder} has no operators, in {SINGLE_OPERATORS} or in both {split}; \
                 {INSTALL_OPERATORS}"
            )))
        })
    }
}
