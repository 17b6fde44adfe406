//! The folder that a run saves to, which holds one whole save at every moment.
//!
//! The first save is atomic. A later one writes its state beside the old one, replaces the
//! adapter's weights, and then renames its state over the old one. Each state holds the fingerprint
//! of its weights, so after a crash the matching state can be found.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tensorhal::{Context, DType};
use tensorhal_files::{FileDraft, FolderDraft, claim_place, write_whole};

use super::factors::Factors;
use super::fingerprint::Fingerprint;
use super::state::{MOMENT_SUFFIXES, Record, Run, Snapshot, WEIGHT_SUFFIXES};
use crate::checkpoint::Destination;
use crate::error::InFile;
use crate::files::{PYTORCH_FORMAT, Settings};
use crate::text::SideFiles;
use crate::{Error, Result, adapter};

const WEIGHTS: &str = adapter::WEIGHTS[0];
const STATE: &str = "training_state.safetensors";
const NEXT_STATE: &str = "training_state.next.safetensors";

#[derive(Debug)]
pub(super) struct RunFolder {
    destination: Destination,
    /// The paths that the run reads, which a save must not replace.
    sources: Vec<PathBuf>,
    /// The tokenizer and chat template of the adapter that it started from.
    side_files: SideFiles,
    /// This run's last save.
    saved: Option<SaveId>,
}

#[derive(Debug, PartialEq)]
struct SaveId {
    steps_done: usize,
    weights_fingerprint: String,
}

impl SaveId {
    fn of(record: &Record) -> Self {
        Self { steps_done: record.steps_done, weights_fingerprint: record.weights.clone() }
    }
}

impl RunFolder {
    pub(super) fn new(
        destination: Destination,
        sources: Vec<PathBuf>,
        side_files: SideFiles,
    ) -> Self {
        Self { destination, sources, side_files, saved: None }
    }

    pub(super) fn path(&self) -> &Path {
        &self.destination.folder
    }

    pub(super) fn saved_step(&self) -> Option<usize> {
        self.saved.as_ref().map(|save| save.steps_done)
    }

    /// Reserves the folder, so that no other output of the command can be written there. Returns
    /// the record of the save to resume from, or else checks that a first save could be made.
    pub(super) fn open(&mut self, resumes: bool) -> Result<Option<Record>> {
        let folder = self.path();
        let name = format!("the adapter in {}", folder.display());
        let files = [adapter::CONFIG, WEIGHTS, STATE].map(|file| folder.join(file));
        for path in files.iter().map(PathBuf::as_path).chain([folder]) {
            claim_place(&name, path).in_file(path)?;
        }
        let has_run = folder.join(STATE).exists();
        if has_run && resumes {
            let (_, record) = self.last_save()?;
            self.check_settings(&record.run)?;
            self.saved = Some(SaveId::of(&record));
            return Ok(Some(record));
        }
        if !self.destination.overwrites {
            if has_run {
                let problem = "it holds a run; ask to resume it or to overwrite it";
                return Err(Error::in_file(folder, problem));
            } else if resumes && folder.join(adapter::CONFIG).exists() {
                let problem = format!("its adapter has no {STATE}, so it cannot be resumed");
                return Err(Error::in_file(folder, problem));
            }
        }
        self.destination.draft(&self.sources).map(|_| None)
    }

    /// The state that goes with the adapter's weights.
    fn last_save(&self) -> Result<(PathBuf, Record)> {
        let path = self.path().join(WEIGHTS);
        let weights = Fingerprint::of(&fs::read(&path).in_file(&path)?);
        for state in [NEXT_STATE, STATE].map(|name| self.path().join(name)) {
            let record = state.exists().then(|| Record::read(&state)).transpose()?;
            if let Some(record) = record.filter(|record| record.weights == weights) {
                return Ok((state, record));
            }
        }
        Err(Error::in_file(
            &path,
            "it has changed since the run saved it, so the run cannot be resumed",
        ))
    }

    /// The run uses its saved copy of the settings, so an edited file would not describe the
    /// weights.
    fn check_settings(&self, run: &Run) -> Result<()> {
        let path = self.path().join(adapter::CONFIG);
        let found =
            Settings::read_untracked(&path).ok_or("it is missing or damaged").in_file(&path)?;
        let own = run.adapter.settings.as_object().into_iter().flatten();
        let mut changed = own.filter(|&(key, value)| found.values.get(key) != Some(value));
        match changed.find(|(key, _)| *key != "base_model_name_or_path") {
            Some((key, _)) => {
                Err(found.error(format_args!("{key} has changed since the run saved it")))
            }
            None => Ok(()),
        }
    }

    /// Loads the last save. If the process was killed before it renamed the state, that is done
    /// first.
    pub(super) fn read(&self, context: &Context, factors: &Factors) -> Result<Snapshot> {
        let (found, record) = self.last_save()?;
        let state = self.path().join(STATE);
        if found != state {
            fs::rename(&found, &state).in_file(&found)?;
        }
        let load = |path: &Path, suffixes, shape: &[usize]| -> Result<_> {
            Ok(context.tensor_from_bytes(shape, DType::F32, &factors.values_in(path, suffixes)?)?)
        };
        Ok(Snapshot {
            steps_done: record.steps_done,
            weights: load(&self.path().join(WEIGHTS), WEIGHT_SUFFIXES, &[factors.elements])?,
            moments: load(&state, MOMENT_SUFFIXES, &[2, factors.elements])?,
        })
    }

    pub(super) fn write(
        &mut self,
        run: &Run,
        factors: &Factors,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let folder = self.path();
        let steps_done = snapshot.steps_done;
        let mut weights = Vec::new();
        factors.write(&mut weights, folder, &snapshot.weights, WEIGHT_SUFFIXES, PYTORCH_FORMAT)?;
        let record = Record::new(run.clone(), steps_done, Fingerprint::of(&weights));
        let (key, text) = record.as_metadata()?;
        let write_state = |mut file: &mut dyn Write| {
            factors.write(&mut file, folder, &snapshot.moments, MOMENT_SUFFIXES, (key, &text))
        };
        if self.holds_own_save() {
            let [next, weights_path] = [NEXT_STATE, WEIGHTS].map(|name| folder.join(name));
            let mut draft = FileDraft::create(&next).in_file(&next)?;
            write_state(&mut draft)?;
            draft.commit().in_file(&next)?;
            write_whole(&weights_path, &weights).in_file(&weights_path)?;
            fs::rename(&next, folder.join(STATE)).in_file(&next)?;
        } else {
            let mut draft = self.draft_of_adapter(run, &weights)?;
            write_state(draft.add(STATE).in_file(folder)?)?;
            self.destination.commit(draft, &self.sources)?;
        }
        // Permission to overwrite covered only the folder's original contents.
        self.destination.overwrites = false;
        self.saved = Some(SaveId::of(&record));
        Ok(())
    }

    /// Whether the folder still holds this run's last save. It may have been moved away or
    /// replaced.
    fn holds_own_save(&self) -> bool {
        let found = || Record::read(&self.path().join(STATE)).ok();
        self.saved.is_some() && self.saved == found().as_ref().map(SaveId::of)
    }

    fn draft_of_adapter(&self, run: &Run, weights: &[u8]) -> Result<FolderDraft> {
        let settings = format!("{:#}\n", run.adapter.settings);
        let mut draft = self.destination.draft(&self.sources)?;
        for (name, bytes) in [(adapter::CONFIG, settings.as_bytes()), (WEIGHTS, weights)] {
            draft.add(name).and_then(|file| file.write_all(bytes)).in_file(self.path())?;
        }
        self.side_files.write_to(&mut draft, self.path())?;
        Ok(draft)
    }
}
