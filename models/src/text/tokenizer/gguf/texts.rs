//! The texts of a vocabulary's tokens, all in one string.

use ahash::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::keys;

/// In bytes. Work on a token can grow with the square of its length.
const MAX_TOKEN_BYTES: usize = 8 << 10;

pub(in crate::text::tokenizer) struct Texts {
    joined: String,
    /// Where each token starts, and then where the last ends.
    bounds: Vec<u32>,
    ids: HashTable<u32>,
    hasher: RandomState,
}

fn slice<'a>(joined: &'a str, bounds: &[u32], id: u32) -> &'a str {
    &joined[bounds[id as usize] as usize..bounds[id as usize + 1] as usize]
}

/// What a row of the embedding is called when it has no token.
pub(super) fn padding_token_name(id: u32) -> String {
    format!("[PAD{id}]")
}

impl Texts {
    pub(super) fn new(tokens: &[&[u8]]) -> Result<Self, String> {
        let mut joined = String::with_capacity(tokens.iter().map(|text| text.len()).sum());
        let mut bounds = Vec::with_capacity(tokens.len() + 1);
        let mut ids = HashTable::with_capacity(tokens.len());
        let hasher = RandomState::new();
        bounds.push(0);
        for (id, &bytes) in (0..).zip(tokens) {
            let refuse = |problem: &str| format!("{}[{id}] {problem}", keys::TOKENS);
            if bytes.len() > MAX_TOKEN_BYTES {
                return Err(refuse(&format!("is beyond the limit of {MAX_TOKEN_BYTES} bytes")));
            }
            match str::from_utf8(bytes).map_err(|_| refuse("is not UTF-8"))? {
                "" => joined += &padding_token_name(id),
                text => joined += text,
            }
            bounds.push(joined.len().try_into().map_err(|_| refuse("takes them beyond 4 GiB"))?);

            let text_of = |&id: &u32| slice(&joined, &bounds, id);
            let text = text_of(&id);
            let hash_of = |id: &u32| hasher.hash_one(text_of(id));
            match ids.entry(hash_of(&id), |other| text_of(other) == text, hash_of) {
                Entry::Vacant(place) => _ = place.insert(id),
                Entry::Occupied(first) => {
                    return Err(refuse(&format!("repeats token {}, \"{text:.80}\"", first.get())));
                }
            }
        }
        Ok(Self { joined, bounds, ids, hasher })
    }

    /// `id` is that of a token.
    pub(super) fn get(&self, id: u32) -> &str {
        slice(&self.joined, &self.bounds, id)
    }

    pub(in crate::text::tokenizer) fn id_of(&self, text: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(text), |&id| self.get(id) == text).copied()
    }

    pub(in crate::text::tokenizer) fn iter(&self) -> impl Iterator<Item = (u32, &str)> {
        (0..self.ids.len() as u32).map(|id| (id, self.get(id)))
    }
}
