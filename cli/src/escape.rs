//! Makes text from files safe to show: a terminal acts on none of it.
//!
//! The escapes are JSON's, so a line of JSON that passes through here keeps its value.

use std::fmt::Display;
use std::path::Path;

/// `text` as one line, with its control characters spelt out.
pub(crate) fn one_line(text: impl Display) -> String {
    escape(&text.to_string(), &[])
}

/// As [`one_line`], but newlines and tabs stay.
pub(crate) fn keeping_layout(text: impl Display) -> String {
    escape(&text.to_string(), &['\n', '\t'])
}

/// `path` as one word of a shell.
pub(crate) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        return text.into_owned();
    }
    if text.contains(needs_escaping) {
        // Within $'…', bash and zsh read the escapes back.
        return format!("$'{}'", one_line(text.replace('\\', r"\\").replace('\'', r"\'")));
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if !needs_escaping(character) || kept.contains(&character) {
            shown.push(character);
            continue;
        }
        match character {
            '\n' | '\r' | '\t' => shown.extend(character.escape_default()),
            other => shown += &format!("\\u{:04x}", u32::from(other)),
        }
    }
    shown
}

/// Whether a terminal would act on it. Joiners and the marks of direction are left alone, as
/// Persian, Hebrew and emoji need them.
fn needs_escaping(character: char) -> bool {
    let separates_lines = matches!(character, '\u{2028}' | '\u{2029}');
    let overrides_direction =
        matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || separates_lines || overrides_direction
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelt_out_and_other_text_stays() {
        let hostile = "a\x1b[2J\r\n\tb\x7f\u{9b}\u{202e}\u{2066}\u{2028}\0";
        assert_eq!(one_line(hostile), r"a\u001b[2J\r\n\tb\u007f\u009b\u202e\u2066\u2028\u0000");
        assert_eq!(keeping_layout("a\n\tb\r\x07"), "a\n\tb\\r\\u0007");
        let ordinary = "猫 e\u{301} می\u{200c}شود\u{200f} 👩\u{200d}🔬 \\ \"'";
        assert_eq!(one_line(ordinary), ordinary);
    }

    #[test]
    fn a_line_of_json_keeps_its_value() {
        let value =
            serde_json::json!(('\0'..'\u{2100}').flat_map(|c| ['\\', c]).collect::<String>());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&one_line(&value)).unwrap(), value);
    }

    #[test]
    fn a_path_is_quoted_only_where_a_shell_would_misread_it() {
        assert_eq!(quoted(Path::new("out/cpu-fill.safetensors")), "out/cpu-fill.safetensors");
        assert_eq!(quoted(Path::new("Ann's plugins/toy.so")), r"'Ann'\''s plugins/toy.so'");
        assert_eq!(quoted(Path::new("it's\n\\")), r"$'it\'s\n\\'");
    }
}
