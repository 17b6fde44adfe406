//! Checks and rewrites on a template's tokens, before it is parsed.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::{Result, invalid, unsupported};

const MAX_BYTES: usize = 1 << 20;
/// The parser limits how deeply brackets and blocks nest. But each operator in a tag, and each
/// `elif`, may also add a level to the tree.
const MAX_CHAIN: usize = 1000;

/// Checks the size of `text`, and respells what minijinja would read in another way than Jinja2.
pub(super) fn for_minijinja(text: &str, syntax: &SyntaxConfig) -> Result<String> {
    if text.len() > MAX_BYTES {
        return Err(invalid(format_args!("it is longer than {} MiB", MAX_BYTES >> 20)));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rewritten = String::new();
    let mut copied = 0;
    let mut operators = 0;
    let mut branches = 0;
    let mut starts_block = false;
    let is_expression = false;
    // The parser reports a bad token, with its line.
    for (token, span) in tokenize(&text, is_expression, syntax.clone()).map_while(Result::ok) {
        let range = span.start_offset as usize..span.end_offset as usize;
        let spelling = match token {
            // This tag only marks text for training.
            Token::Ident("generation") if starts_block => Some("with".to_owned()),
            Token::Ident("endgeneration") if starts_block => Some("endwith".to_owned()),
            Token::String(_) => Some(with_common_escapes(&text[range.clone()])?),
            // minijinja drops the newline after this tag as after any other, and Jinja2 keeps it.
            Token::TemplateData(_) if ends_with_raw_line(&text[..range.start]) => {
                Some(format!("\n{}", &text[range.clone()]))
            }
            _ => None,
        };
        if let Some(spelling) = spelling {
            rewritten += &text[copied..range.start];
            rewritten += &spelling;
            copied = range.end;
        }

        starts_block = matches!(token, Token::BlockStart);
        match token {
            Token::BlockStart | Token::VariableStart => operators = 0,
            Token::Ident("elif") => branches += 1,
            Token::Ident("and" | "or" | "not" | "if" | "is") => operators += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            Token::Float(_) | Token::Comma | Token::Colon | Token::Assign => {}
            Token::BraceOpen | Token::BraceClose | Token::BracketClose | Token::ParenClose => {}
            _ => operators += 1,
        }
        for (count, what) in [(operators, "operators in one tag"), (branches, "elif tags")] {
            if count > MAX_CHAIN {
                return Err(invalid(format_args!("it has more than {MAX_CHAIN} {what}")));
            }
        }
    }
    Ok(rewritten + &text[copied..])
}

/// Whether the last line of `text` ends with the tag `raw`.
fn ends_with_raw_line(text: &str) -> bool {
    let tag = text.strip_suffix("%}\n");
    let name = tag.and_then(|tag| tag.trim_end().strip_suffix("raw"));
    name.is_some_and(|opening| opening.trim_end().trim_end_matches(['-', '+']).ends_with("{%"))
}

/// A string literal, without the escapes that only one of Python and minijinja knows.
fn with_common_escapes(literal: &str) -> Result<String> {
    let mut rewritten = String::new();
    let mut characters = literal.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            rewritten.push(character);
            continue;
        }
        match characters.next() {
            Some('\n') | None => {}
            Some('a') => rewritten.push('\x07'),
            Some('v') => rewritten.push('\x0b'),
            Some('/') => rewritten += r"\\/",
            Some('N') => return Err(unsupported(r"the escape \N")),
            Some('U') => {
                let digits: String = characters.by_ref().take(8).collect();
                let meant = u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32);
                let meant =
                    meant.ok_or_else(|| invalid(format!(r"\U{digits} is not a character")))?;
                for unit in meant.encode_utf16(&mut [0; 2]) {
                    rewritten += &format!(r"\u{unit:04x}");
                }
            }
            Some(other) => rewritten.extend(['\\', other]),
        }
    }
    Ok(rewritten)
}
