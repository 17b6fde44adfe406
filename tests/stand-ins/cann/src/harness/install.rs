//! Laying out a folder like a CANN installation.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::facade::{self, Arrangement, Facade, HCCL_LIBRARY};
use crate::exports::{HCCL, RUNTIME, UNCOUNTED_HCCL};
use crate::operators::table::all_operators;

/// The Rust library, which holds all code and state.
pub(super) const CORE: &str = "libstand_in_cann.so";

/// Lays out `<root>/lib64` under the vendor's file names.
///
/// Each root gets its own copy of the library, and so its own state within a process. The files
/// name that copy by absolute path: they need no search path, and cannot be moved.
#[derive(Clone, Debug)]
#[must_use]
pub struct Installer {
    arrangement: Arrangement,
    omitted: Vec<String>,
    library: Option<PathBuf>,
    compiler: Option<OsString>,
}

impl Installer {
    /// An installer of every operator that `arrangement` has.
    pub fn new(arrangement: Arrangement) -> Self {
        let compiler = env::var_os("STAND_IN_CANN_CC");
        Self { arrangement, omitted: Vec::new(), library: None, compiler }
    }

    /// Leaves an operator, such as `"RmsNorm"` or `"aclnnRmsNorm"`, out of every library; or a
    /// function of the runtime or of HCCL, such as `"aclmdlRICaptureBegin"`; or `"libhccl.so"`.
    pub fn without(mut self, operator: &str) -> Self {
        self.omitted.push(operator.trim_start_matches("aclnn").to_owned());
        self
    }

    /// Uses this build of the library, not the one beside the running executable or in its `deps`.
    pub fn library(self, path: impl Into<PathBuf>) -> Self {
        Self { library: Some(path.into()), ..self }
    }

    /// Uses this C compiler. The default is `STAND_IN_CANN_CC`, then `<arch>-linux-gnu-gcc` for
    /// the library's architecture, then `cc`.
    pub fn compiler(self, program: impl Into<OsString>) -> Self {
        Self { compiler: Some(program.into()), ..self }
    }

    /// Installs into `root`, unless it is up to date. Any number of processes may do so at once.
    pub fn install(&self, root: impl AsRef<Path>) -> io::Result<()> {
        let known = [&all_operators(), RUNTIME, HCCL, UNCOUNTED_HCCL, &[HCCL_LIBRARY]].concat();
        if let Some(name) = self.omitted.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(io::Error::new(ErrorKind::InvalidInput, format!("no operator {name}")));
        }
        let library = self.library.clone().map_or_else(built_library, Ok)?;
        let facades = facade::facades(self.arrangement, &self.omitted);
        fs::create_dir_all(root.as_ref().join("lib64"))?;
        let root = root.as_ref().canonicalize()?;
        let folder = root.join("lib64");
        let stamp = root.join("stand-in.stamp");
        let lock = File::create(root.join("stand-in.lock"))?;
        lock.lock()?;

        let fingerprint = fingerprint(&folder, &library, &facades)?;
        let mut files = facades.iter().map(|facade| facade.file).chain([CORE]);
        let is_complete = files.all(|file| folder.join(file).exists());
        if is_complete && fs::read_to_string(&stamp).is_ok_and(|found| found == fingerprint) {
            return Ok(());
        }
        let is_ours = stamp.exists() || fs::read_dir(&folder)?.next().is_none();
        if !is_ours {
            let message = format!("{} holds something other than a stand-in", folder.display());
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        fs::write(&stamp, "incomplete")?;
        self.build(&folder, &library, &facades)?;
        fs::write(&stamp, fingerprint)
    }

    /// Each file is renamed into place, so a process that has the old one mapped is unharmed.
    fn build(&self, folder: &Path, library: &Path, facades: &[Facade]) -> io::Result<()> {
        let compiler = self.compiler.clone().map_or_else(|| compiler_for(library), Ok)?;
        let source = folder.join("facade.c");
        let draft = folder.join("draft");
        fs::copy(library, &draft)?;
        fs::rename(&draft, folder.join(CORE))?;
        for facade in facades {
            fs::write(&source, &facade.source)?;
            let mut command = Command::new(&compiler);
            command.args(["-shared", "-fPIC", "-nostdlib", "-o"]);
            run(command.args([&draft, &source, &folder.join(CORE)]))?;
            fs::rename(&draft, folder.join(facade.file))?;
        }
        for other in facade::facades(Arrangement::Split, &[]) {
            let path = folder.join(other.file);
            if path.exists() && facades.iter().all(|facade| facade.file != other.file) {
                fs::remove_file(path)?;
            }
        }
        fs::remove_file(source)
    }
}

fn fingerprint(folder: &Path, library: &Path, facades: &[Facade]) -> io::Result<String> {
    let built = fs::metadata(library)
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", library.display())))?;
    let mut hasher = DefaultHasher::new();
    (folder, built.len(), built.modified()?).hash(&mut hasher);
    facades.iter().for_each(|facade| (facade.file, &facade.source).hash(&mut hasher));
    Ok(format!("{:016x}", hasher.finish()))
}

/// Prefers `deps`, as Cargo refreshes the copy above it only when the package is built by name.
fn built_library() -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    let places = [executable.with_file_name("deps").join(CORE), executable.with_file_name(CORE)];
    places.into_iter().find(|path| path.exists()).ok_or_else(|| {
        io::Error::new(ErrorKind::NotFound, format!("no {CORE} near {}", executable.display()))
    })
}

/// Goes by the library's ELF header: under emulation, `cc` is not for the running architecture.
fn compiler_for(library: &Path) -> io::Result<OsString> {
    const MACHINE: usize = 18;
    const AARCH64: u8 = 183;
    let mut header = [0; MACHINE + 1];
    File::open(library)?.read_exact(&mut header)?;
    let architecture = if header[MACHINE] == AARCH64 { "aarch64" } else { "x86_64" };
    let specific = format!("{architecture}-linux-gnu-gcc");
    let exists = run(Command::new(&specific).arg("--version")).is_ok();
    Ok(if exists { specific.into() } else { "cc".into() })
}

fn run(command: &mut Command) -> io::Result<()> {
    let reason = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!("{command:?} failed: {reason}")))
}
