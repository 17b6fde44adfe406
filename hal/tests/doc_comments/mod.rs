//! Reads doc comments from this crate's source, and rewrites them as C comments.
//!
//! It goes by lines and indentation, which rustfmt keeps regular.

use std::collections::HashMap;
use std::path::Path;

const LINE_WIDTH: usize = 100;

/// A line of code with its doc comment.
pub(crate) struct Item {
    indent: usize,
    pub(crate) code: String,
    /// Markdown, without the slashes.
    pub(crate) docs: String,
}

impl Item {
    /// The identifier that its code starts with, such as that of a variant or a field.
    pub(crate) fn name(&self) -> &str {
        self.code.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
}

/// The lines of one top-level block of a source file, from a declaration to the block's end.
pub(crate) struct Declaration(Vec<Item>);

impl Declaration {
    /// The one in `src/{file}` whose first line contains `heading`.
    pub(crate) fn read(file: &str, heading: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file);
        let mut items = parse(&std::fs::read_to_string(path).unwrap()).into_iter();
        let first = items.find(|item| item.code.contains(heading)).expect(heading);
        Self([first].into_iter().chain(items.take_while(|item| item.indent > 0)).collect())
    }

    pub(crate) fn docs(&self) -> &str {
        &self.0[0].docs
    }

    pub(crate) fn members(&self) -> &[Item] {
        &self.0[1..]
    }

    /// The variant called `name`, and the fields that it has between braces.
    pub(crate) fn variant(&self, name: &str) -> (&Item, impl Iterator<Item = &Item>) {
        let mut rest = self.members().iter();
        let variant = rest.find(|item| item.name() == name).expect(name);
        (variant, rest.take_while(|item| item.indent > variant.indent))
    }
}

fn parse(source: &str) -> Vec<Item> {
    let mut items = Vec::new();
    let mut docs = String::new();
    for line in source.lines() {
        let code = line.trim_start();
        if let Some(text) = code.strip_prefix("///") {
            docs += text.trim_start();
            docs += "\n";
        } else if !(code.is_empty() || code.starts_with("//") || code.starts_with("#[")) {
            let indent = line.len() - code.len();
            items.push(Item { indent, code: code.to_owned(), docs: std::mem::take(&mut docs) });
        }
    }
    items
}

/// Writes the doc comments of one Rust type as C comments.
pub(crate) struct Translator<'a> {
    /// The constant in C for each path such as `Causal::TopLeft`.
    pub(crate) constants: &'a HashMap<String, String>,
    /// What `Self` means in a link.
    pub(crate) own_type: &'a str,
}

impl Translator<'_> {
    /// `docs` as lines that start with `indent`, without any paragraph that starts with "In Rust".
    pub(crate) fn comment(&self, docs: &str, indent: &str) -> String {
        let paragraphs = docs.trim().split("\n\n").filter(|text| !text.starts_with("In Rust"));
        let paragraphs = paragraphs.map(|paragraph| {
            let text = self.without_links(paragraph).replace("\n- ", "\0- ");
            text.split('\0').map(|item| wrap(item, indent)).collect::<String>()
        });
        paragraphs.collect::<Vec<_>>().join(&format!("{indent}//\n"))
    }

    /// A link whose text is code becomes the constant that it leads to. Any other becomes its text.
    fn without_links(&self, mut rest: &str) -> String {
        let mut plain = String::new();
        while let Some(start) = rest.find(['`', '[']) {
            plain += &rest[..start];
            rest = &rest[start..];
            // The brackets of a shape are always within backticks.
            if let Some(code) = rest.strip_prefix('`') {
                let (code, after) = code.split_once('`').expect(rest);
                plain += &format!("`{code}`");
                rest = after;
                continue;
            }
            let (text, after) = rest[1..].split_once(']').expect(rest);
            let explicit = after.strip_prefix('(').and_then(|after| after.split_once(')'));
            let (target, after) = explicit.unwrap_or((text.trim_matches('`'), after));
            plain += &if text.starts_with('`') { self.constant(target) } else { text.to_owned() };
            rest = after;
        }
        plain + rest
    }

    fn constant(&self, target: &str) -> String {
        let path = target.trim_start_matches("crate::").replace("Self", self.own_type);
        let constant = self.constants.get(&path);
        format!("`{}`", constant.unwrap_or_else(|| panic!("{path} has no constant in C")))
    }
}

/// One paragraph or item of a list. No line breaks within backticks.
fn wrap(text: &str, indent: &str) -> String {
    let mut words = Vec::<String>::new();
    for word in text.split_whitespace() {
        match words.last_mut() {
            Some(open) if open.matches('`').count() % 2 == 1 => *open += &format!(" {word}"),
            _ => words.push(word.to_owned()),
        }
    }
    let hanging = if text.starts_with("- ") { "  " } else { "" };
    let mut lines = String::new();
    let mut line = format!("{indent}//");
    for word in words {
        if line.len() + 1 + word.len() > LINE_WIDTH {
            lines += &format!("{line}\n");
            line = format!("{indent}//{hanging}");
        }
        line += &format!(" {word}");
    }
    lines + &line + "\n"
}
