//! Hashes that let a resumed run check its data and its model. Saved runs hold them, so their
//! inputs must never change.

use ring::digest::{Context, SHA256};

use crate::digest::finish_as_hex;
use crate::files::Stored;
use crate::{Adapter, Checkpoint, Config, Result};

/// A tensor of up to three times this is read whole, and a larger one at its ends and its middle.
const SAMPLE_BYTES: usize = 128 << 10;

pub(super) struct Fingerprint(Context);

impl Default for Fingerprint {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Fingerprint {
    pub(super) fn of(bytes: &[u8]) -> String {
        let mut fingerprint = Self::default();
        fingerprint.add(bytes);
        fingerprint.finish()
    }

    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    pub(super) fn add_numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.add(&Vec::from_iter(numbers.into_iter().flat_map(u64::to_le_bytes)));
    }

    pub(super) fn finish(self) -> String {
        finish_as_hex(self.0)
    }

    /// The order of `tensors` does not matter.
    fn of_tensors<'a>(tensors: impl Iterator<Item = &'a Stored>) -> Result<Self> {
        let mut each = tensors.map(Self::of_tensor).collect::<Result<Vec<_>>>()?;
        each.sort_unstable();
        let mut all = Self::default();
        all.add(each.concat().as_bytes());
        Ok(all)
    }

    fn of_tensor(stored: &Stored) -> Result<String> {
        let rows = stored.shape().first().copied().unwrap_or(0);
        let sample = (SAMPLE_BYTES * rows).div_ceil(stored.bytes().max(1));
        let samples = match rows.checked_sub(3 * sample) {
            Some(unread @ 1..) => [0, sample + unread / 2, rows - sample]
                .map(|first| stored.rows(first..first + sample))
                .to_vec(),
            _ => vec![stored.clone()],
        };
        let mut fingerprint = Self::default();
        for sample in samples {
            let mut bytes = vec![0; sample.bytes()];
            sample.read_into(&mut bytes)?;
            fingerprint.add(&bytes);
        }
        Ok(fingerprint.finish())
    }
}

impl Checkpoint {
    /// A hash of its weights, and of the settings that their shapes do not show.
    pub(super) fn fingerprint(&self) -> Result<String> {
        let config @ &Config { heads, window, eps, embedding_scale, score_scale, .. } =
            self.config();
        let mut all = Fingerprint::of_tensors(self.recipes.values().flat_map(|it| &it.pieces))?;
        all.add_numbers([heads, window].iter().chain(&config.windowed_layers).map(|&it| it as u64));
        let cap = config.logit_cap.unwrap_or(0.0);
        let bases = config.rope.iter().chain(&config.windowed_rope).map(|rope| rope.base);
        all.add_numbers(
            [eps, embedding_scale, score_scale, cap].into_iter().chain(bases).map(f64::to_bits),
        );
        Ok(all.finish())
    }
}

impl Adapter {
    pub(super) fn fingerprint(&self) -> Result<String> {
        Ok(Fingerprint::of_tensors(self.factors().map(|(_, stored)| stored))?.finish())
    }
}
