//! Letter case and classes of characters, as Python has them.

use std::sync::LazyLock;

use fancy_regex::Regex;

use super::{Result, unsupported};

/// Python counts four separators of ASCII as space too.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

fn is_cased(character: char) -> bool {
    character.is_uppercase()
        || !character.to_uppercase().eq([character])
        || character.is_lowercase()
}

pub(super) fn capitalize(text: &str) -> String {
    let Some(first) = text.chars().next() else { return String::new() };
    // A sigma's lower case depends on the letters around it, the first among them.
    let lower = text.to_lowercase();
    title_case(first).chars().chain(lower.chars().skip(first.to_lowercase().len())).collect()
}

/// A word starts after anything that has no case.
pub(super) fn title(text: &str) -> String {
    text.split_inclusive(|character| !is_cased(character)).map(capitalize).collect()
}

fn title_case(character: char) -> String {
    match character {
        // These are each two letters, of which only the first becomes a capital.
        'Ǆ'..='ǆ' => 'ǅ'.into(),
        'Ǉ'..='ǉ' => 'ǈ'.into(),
        'Ǌ'..='ǌ' => 'ǋ'.into(),
        'Ǳ'..='ǳ' => 'ǲ'.into(),
        // Georgian has capitals, but starts no word with one.
        'ა'..='ჿ' => character.into(),
        _ => {
            let mut upper = character.to_uppercase();
            upper.next().into_iter().chain(upper.flat_map(char::to_lowercase)).collect()
        }
    }
}

pub(super) fn swap_case(text: &str) -> String {
    let swapped = |c: char| {
        if c.is_uppercase() { c.to_lowercase().to_string() } else { c.to_uppercase().to_string() }
    };
    text.chars().map(swapped).collect()
}

pub(super) fn fold(text: &str) -> String {
    let folded = |character: char| match character {
        'ı' => character.to_string(),
        // Cherokee folds to its capitals.
        'Ꭰ'..='ᏽ' | 'ꭰ'..='ꮿ' => character.to_uppercase().collect(),
        _ => {
            let upper = character.to_lowercase().flat_map(char::to_uppercase);
            upper.flat_map(char::to_lowercase).collect()
        }
    };
    text.chars().map(folded).collect()
}

pub(super) fn is_title(text: &str) -> bool {
    text.chars().any(is_cased) && title(text) == text
}

/// Whether all of `text` is of the class that a method such as `isalpha` names.
pub(super) fn is_of_class(text: &str, method: &str) -> Result<bool> {
    fn all_of(class: &str) -> Regex {
        Regex::new(&format!("^[{class}]+$")).expect("the pattern is valid")
    }
    static LETTERS: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{L}"));
    static LETTERS_OR_NUMBERS: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{L}\p{N}"));
    static DECIMALS: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{Nd}"));
    static DIGITS: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{Nd}²³¹⁰⁴-⁹₀-₉①-⑨"));
    static NUMBERS: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{N}"));
    static NUMBERS_OR_HAN: LazyLock<Regex> = LazyLock::new(|| all_of(r"\p{N}\p{Han}"));

    // Which of the rarer numbers are digits, and which ideographs are numbers, would need Python's
    // own tables. So a text that is in doubt is refused.
    let (certain, possible) = match method {
        "isalpha" => (&LETTERS, &LETTERS),
        "isalnum" => (&LETTERS_OR_NUMBERS, &LETTERS_OR_NUMBERS),
        "isdecimal" => (&DECIMALS, &DECIMALS),
        "isdigit" => (&DIGITS, &NUMBERS),
        _ => (&NUMBERS, &NUMBERS_OR_HAN),
    };
    let is_all = |class: &Regex| class.is_match(text).unwrap_or(false);
    if is_all(possible) && !is_all(certain) {
        return Err(unsupported(format_args!("{method} of rare numerals or of ideographs")));
    }
    Ok(is_all(certain))
}
