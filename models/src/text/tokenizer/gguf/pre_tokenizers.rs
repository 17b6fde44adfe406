//! The pre-tokenizers of byte-level vocabularies, which a file only names.
//!
//! The patterns are spelt as in the models' own `tokenizer.json`, so that an export can recognise
//! them. llama.cpp has near equivalents, which its regular expressions can run.

use crate::text::tokenizer::steps::{MISTRAL_WORD, QWEN2_WORD};

pub(super) struct PreTokenizer {
    /// An export gets the first.
    pub(super) names: &'static [&'static str],
    /// Each splits what the one before has left, at both ends of every match.
    pub(super) patterns: &'static [&'static str],
    /// A word that is a token stays whole.
    pub(super) ignores_merges: bool,
    /// These two hold unless the file says otherwise.
    pub(super) adds_bos: bool,
    pub(super) is_nfc: bool,
}

pub(super) const DIGIT: &str = r"\p{N}";

pub(super) const GPT2_WORD: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3_WORD: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const SEED_WORD: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const BLOOM_WORD: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";

const LINE_END: &str = r"[\r\n]";
const DEEPSEEK_PUNCTUATION: &str = "\\s?[!-/:-~！-／：-～‘-‟\u{3000}-。]+";
const DEEPSEEK_IDEOGRAPHS: &str = "[\u{4e00}-\u{9fa5}\u{800}-\u{4e00}\u{ac00}-\u{d7ff}]+";

/// Most of the letters that have a case.
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[",
    "A-Za-z\u{b5}\u{c0}-\u{d6}\u{d8}-\u{f6}\u{f8}-\u{1ba}\u{1bc}-\u{1bf}\u{1c4}-\u{293}",
    "\u{295}-\u{2af}\u{370}-\u{373}\u{376}\u{377}\u{37b}-\u{37d}\u{37f}\u{386}\u{388}-\u{38a}",
    "\u{38c}\u{38e}-\u{3a1}\u{3a3}-\u{3f5}\u{3f7}-\u{481}\u{48a}-\u{52f}\u{531}-\u{556}",
    "\u{10a0}-\u{10c5}\u{13a0}-\u{13f5}\u{13f8}-\u{13fd}\u{1c90}-\u{1cba}\u{1cbd}-\u{1cbf}",
    "\u{1d00}-\u{1d2b}\u{1d6b}-\u{1d77}\u{1d79}-\u{1d9a}\u{1e00}-\u{1f15}\u{1f18}-\u{1f1d}",
    "\u{1f20}-\u{1f45}\u{1f48}-\u{1f4d}\u{1f50}-\u{1f57}\u{1f59}\u{1f5b}\u{1f5d}\u{1f5f}-\u{1f7d}",
    "\u{1f80}-\u{1fb4}\u{1fb6}-\u{1fbc}\u{1fbe}\u{1fc2}-\u{1fc4}\u{1fc6}-\u{1fcc}\u{1fd0}-\u{1fd3}",
    "\u{1fd6}-\u{1fdb}\u{1fe0}-\u{1fec}\u{1ff2}-\u{1ff4}\u{1ff6}-\u{1ffc}\u{2102}\u{2107}",
    "\u{210a}-\u{2113}\u{2115}\u{2119}-\u{211d}\u{2124}\u{2126}\u{2128}\u{212a}-\u{212d}",
    "\u{212f}-\u{2134}\u{2139}\u{213c}-\u{213f}\u{2145}-\u{2149}\u{214e}\u{2183}\u{2184}",
    "\u{2c00}-\u{2c7b}\u{2c7e}-\u{2ce4}\u{2ceb}-\u{2cee}\u{2cf2}\u{2cf3}\u{a640}-\u{a66d}",
    "\u{a680}-\u{a69b}\u{a722}-\u{a76f}\u{a771}-\u{a787}\u{a78b}-\u{a78e}\u{ab70}-\u{abbf}",
    "\u{fb00}-\u{fb06}\u{fb13}-\u{fb17}\u{ff21}-\u{ff3a}\u{ff41}-\u{ff5a}\u{10400}-\u{1044f}",
    "\u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\u{10cc0}-\u{10cf2}",
    "\u{118a0}-\u{118df}\u{1e900}-\u{1e943}",
    "]+",
);

const fn row(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, ignores_merges: false, adds_bos: false, is_nfc: false }
}

pub(super) const TABLE: [PreTokenizer; 12] = [
    row(&["gpt-2", "phi-2", "mpt", "olmo", "mellum", "trillion"], &[GPT2_WORD]),
    row(&["smollm", "starcoder", "refact", "command-r", "minerva-7b"], &[DIGIT, GPT2_WORD]),
    PreTokenizer {
        ignores_merges: true,
        adds_bos: true,
        ..row(&["llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"], &[LLAMA3_WORD])
    },
    row(&["smaug-bpe", "dbrx"], &[LLAMA3_WORD]),
    PreTokenizer { is_nfc: true, ..row(&["qwen2", "deepseek-r1-qwen"], &[QWEN2_WORD]) },
    row(&["stablelm2", "megrez"], &[QWEN2_WORD]),
    PreTokenizer {
        ignores_merges: true,
        adds_bos: true,
        ..row(&["tekken", "pixtral"], &[MISTRAL_WORD])
    },
    row(&["seed-coder"], &[SEED_WORD]),
    row(
        &["deepseek-llm"],
        &[LINE_END, DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_IDEOGRAPHS, DIGIT],
    ),
    row(&["deepseek-coder"], &[LINE_END, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_IDEOGRAPHS, DIGIT]),
    row(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM_WORD]),
    row(&["viking"], &[BLOOM_WORD, DIGIT]),
];

impl PreTokenizer {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        TABLE.iter().find(|words| words.names.contains(&name))
    }
}
