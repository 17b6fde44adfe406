//! Which examples a step takes, and in which passes.

use std::cmp::Reverse;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::Examples;
use crate::Batch;
use crate::transformer::{LabelledBatch, Sequence};

/// What random numbers are for. No two purposes share any.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Initialisation = 0,
    Shuffling = 1,
    Dropout = 2,
}

/// An independent random stream for the epoch or step numbered `index`.
pub(super) fn random(seed: u64, purpose: Purpose, index: u64) -> ChaCha8Rng {
    let mut key = [0; 32];
    for (bytes, word) in key.chunks_mut(8).zip([seed, purpose as u64, index]) {
        bytes.copy_from_slice(&word.to_le_bytes());
    }
    ChaCha8Rng::from_seed(key)
}

/// Steps take consecutive examples from a stream of epochs, each shuffled anew. A batch may span
/// two epochs.
#[derive(Debug)]
pub(super) struct Order<'a> {
    examples: &'a Examples,
    seed: u64,
    batch: usize,
    /// The epoch that was last asked for, and its order.
    shuffled: Option<(u64, Vec<usize>)>,
}

impl<'a> Order<'a> {
    pub(super) fn new(examples: &'a Examples, seed: u64, batch: usize) -> Self {
        Self { examples, seed, batch, shuffled: None }
    }

    /// The passes of the step after `done` steps. Each has at most `limit` tokens, or else one
    /// sequence.
    pub(super) fn passes(&mut self, done: usize, limit: usize) -> Vec<LabelledBatch> {
        let first = done as u128 * self.batch as u128;
        let examples = self.examples;
        let mut chosen: Vec<_> = (first..).take(self.batch).map(|at| self.example_at(at)).collect();
        chosen.sort_unstable();
        let mut sequences: Vec<_> = chosen.iter().flat_map(|&it| &examples.each[it]).collect();
        // Longest first. This also puts sequences of equal length side by side, and attention
        // handles those in one launch.
        sequences.sort_by_key(|sequence| Reverse(sequence.tokens.len()));
        let mut passes = Vec::<(usize, Vec<&Sequence>)>::new();
        for sequence in sequences {
            let length = sequence.tokens.len();
            match passes.iter_mut().find(|(tokens, _)| tokens + length <= limit) {
                Some((tokens, pass)) => {
                    *tokens += length;
                    pass.push(sequence);
                }
                None => passes.push((length, vec![sequence])),
            }
        }
        passes.iter().map(|(_, pass)| pack(pass)).collect()
    }

    fn example_at(&mut self, position: u128) -> usize {
        let count = self.examples.count();
        let epoch = (position / count as u128) as u64;
        self.shuffled.take_if(|(shuffled, _)| *shuffled != epoch);
        let (_, order) = self.shuffled.get_or_insert_with(|| {
            let mut random = random(self.seed, Purpose::Shuffling, epoch);
            let mut order = Vec::from_iter(0..count);
            for last in 1..count {
                order.swap(last, (random.next_u64() % (last as u64 + 1)) as usize);
            }
            (epoch, order)
        });
        order[(position % count as u128) as usize]
    }
}

fn pack(sequences: &[&Sequence]) -> LabelledBatch {
    let batch = Batch::new(&Vec::from_iter(sequences.iter().map(|sequence| &sequence.tokens)));
    let labels = sequences.iter().zip(batch.spans()).flat_map(|(sequence, span)| {
        sequence.labels.iter().map(move |&(place, label)| (span.start + place, label))
    });
    LabelledBatch { labels: labels.collect(), batch }
}
