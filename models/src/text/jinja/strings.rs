//! The methods of Python's strings that minijinja-contrib lacks, or has in another form.

use minijinja::value::Tuple;
use minijinja::{ErrorKind, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback as from_contrib;

use super::arguments::{self, at_most, bind, given, is_true, required, required_string, string};
use super::case::{self, is_space};
use super::limits::{self, collect, joined, repeated};
use super::{Result, format, invalid, print};

pub(super) fn call(state: &mut State, text: &str, name: &str, all: &[Value]) -> Result<Value> {
    match name {
        "upper" | "lower" | "isupper" | "islower" | "isascii" => {
            from_contrib(state, &text.into(), name, all)
        }
        "strip" | "lstrip" | "rstrip" => {
            let [characters] = bind(all, ["chars"])?;
            Ok(strip(text, name, given(&characters).map(string).transpose()?).into())
        }
        "split" | "rsplit" => {
            let [separator, most] = bind(all, ["sep", "maxsplit"])?;
            let separator = given(&separator).map(separator_of).transpose()?;
            let most = at_most(&most)?;
            let split = if name == "split" { split } else { split_from_end };
            Ok(split(text, separator, most)?.into_iter().collect())
        }
        "splitlines" => {
            let [keeps_ends] = bind(all, ["keepends"])?;
            let wanted = |(whole, bare)| if is_true(&keeps_ends) { whole } else { bare };
            Ok(collect(lines(text).map(wanted))?.into_iter().collect())
        }
        "partition" | "rpartition" => {
            let [separator] = bind(all, ["sep"])?;
            let separator = separator_of(required(&separator)?)?;
            let around = |(before, after)| [before, separator, after];
            let parts = match name {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            };
            Ok(Tuple::from(parts.map(Value::from).to_vec()).into())
        }
        "removeprefix" | "removesuffix" => {
            let [affix] = bind(all, ["affix"])?;
            let affix = required_string(&affix)?;
            let rest = match name {
                "removeprefix" => text.strip_prefix(affix),
                _ => text.strip_suffix(affix),
            };
            Ok(rest.unwrap_or(text).into())
        }
        "replace" => {
            let [old, new, most] = bind(all, ["old", "new", "count"])?;
            replace(text, required_string(&old)?, required_string(&new)?, at_most(&most)?)
        }
        "join" => {
            let [parts] = bind(all, ["iterable"])?;
            Ok(joined(arguments::items(required(&parts)?)?.iter().map(string), text)?.into())
        }
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(state, text, name, all)
        }
        "center" | "ljust" | "rjust" | "zfill" => pad(text, name, all),
        "expandtabs" => {
            let [size] = bind(all, ["tabsize"])?;
            expand_tabs(text, size.as_ref().map_or(Ok(8), arguments::count)?)
        }
        "format" => {
            let (by_position, by_name) = arguments::split(all)?;
            Ok(format::braces(text, by_position, &Value::from_pairs(by_name))?.into())
        }
        "format_map" => {
            let [by_name] = bind(all, ["mapping"])?;
            Ok(format::braces(text, &[], required(&by_name)?)?.into())
        }
        _ => without_arguments(text, name).and_then(|result| bind(all, []).map(|[]| result)),
    }
}

fn without_arguments(text: &str, name: &str) -> Result<Value> {
    Ok(match name {
        "capitalize" => case::capitalize(text).into(),
        "title" => case::title(text).into(),
        "swapcase" => case::swap_case(text).into(),
        "casefold" => case::fold(text).into(),
        "istitle" => case::is_title(text).into(),
        "isspace" => (!text.is_empty() && text.chars().all(is_space)).into(),
        "isprintable" => text.chars().all(print::is_printable).into(),
        "isalpha" | "isalnum" | "isdecimal" | "isdigit" | "isnumeric" => {
            case::is_of_class(text, name)?.into()
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn strip<'a>(text: &'a str, name: &str, characters: Option<&str>) -> &'a str {
    let set = characters.map(|all| all.chars().collect::<std::collections::BTreeSet<_>>());
    let is_stripped = |c| set.as_ref().map_or(is_space(c), |set| set.contains(&c));
    match name {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    }
}

fn separator_of(value: &Value) -> Result<&str> {
    Some(string(value)?).filter(|text| !text.is_empty()).ok_or_else(|| invalid("empty separator"))
}

fn split(text: &str, separator: Option<&str>, most: usize) -> Result<Vec<String>> {
    if let Some(separator) = separator {
        return collect(text.splitn(most.saturating_add(1), separator).map(str::to_owned));
    }
    let mut rest = text;
    let words = (0..=most).map_while(|splits| {
        let start = Some(rest.trim_start_matches(is_space)).filter(|start| !start.is_empty())?;
        let word;
        (word, rest) = start.split_once(is_space).filter(|_| splits < most).unwrap_or((start, ""));
        Some(word.to_owned())
    });
    collect(words)
}

fn split_from_end(text: &str, separator: Option<&str>, most: usize) -> Result<Vec<String>> {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let parts = split(&reversed(text), separator.map(reversed).as_deref(), most)?;
    Ok(parts.iter().rev().map(|part| reversed(part)).collect())
}

/// Each line, with its ending and without.
pub(super) fn lines(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_end =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let (at, ending) = text.match_indices(is_end).next().unwrap_or((text.len(), ""));
        let ending = if text[at..].starts_with("\r\n") { "\r\n" } else { ending };
        let line;
        (line, text) = text.split_at(at + ending.len());
        (!line.is_empty()).then(|| (line, &line[..at]))
    })
}

pub(super) fn replace(text: &str, old: &str, new: &str, most: usize) -> Result<Value> {
    let count = text.matches(old).take(most).count();
    limits::check_size(new.len().saturating_mul(count))?;
    Ok(text.replacen(old, new, count).into())
}

/// These look only between a start and an end, which count characters as a slice does.
fn search(state: &mut State, text: &str, name: &str, all: &[Value]) -> Result<Value> {
    let [wanted, start, end] = bind(all, ["sub", "start", "end"])?;
    let wanted = required(&wanted)?;
    let length = text.chars().count() as i128;
    let position = |bound: &Option<Value>, default| {
        let at = given(bound).map_or(Ok(default), arguments::integer)?;
        Result::<_>::Ok(if at < 0 { (at + length).max(0) } else { at })
    };
    let start = position(&start, 0)?;
    let end = position(&end, length)?.min(length);
    let found = if start <= end {
        let part: String = text.chars().take(end as usize).skip(start as usize).collect();
        let method = name.replace("index", "find");
        from_contrib(state, &part.into(), &method, std::slice::from_ref(wanted))?
    } else {
        Value::UNDEFINED
    };
    match (name, found.as_usize()) {
        ("startswith" | "endswith", _) => Ok(found.is_true().into()),
        ("count", count) => Ok(count.unwrap_or(0).into()),
        (_, Some(at)) => Ok((start as usize + at).into()),
        ("find" | "rfind", None) => Ok((-1).into()),
        (_, None) => Err(invalid("substring not found")),
    }
}

fn pad(text: &str, name: &str, all: &[Value]) -> Result<Value> {
    let [width, fill] = bind(all, ["width", "fillchar"])?;
    let width = arguments::count(required(&width)?)?;
    let fill = fill.as_ref().map_or(Ok(if name == "zfill" { "0" } else { " " }), string)?;
    let missing = width.saturating_sub(text.chars().count());
    let before = match name {
        "ljust" => 0,
        // The odd one goes first if the width is odd too.
        "center" => missing / 2 + (missing & width & 1),
        _ => missing,
    };
    let (sign, rest) = text.split_at(usize::from(name == "zfill" && text.starts_with(['+', '-'])));
    Ok([sign, &repeated(fill, before)?, rest, &repeated(fill, missing - before)?].concat().into())
}

fn expand_tabs(text: &str, size: usize) -> Result<Value> {
    let mut expanded = String::new();
    let mut column = 0;
    for character in text.chars() {
        if character == '\t' {
            let spaces = if size == 0 { 0 } else { size - column % size };
            limits::append(&mut expanded, &repeated(" ", spaces)?)?;
            column += spaces;
        } else {
            expanded.push(character);
            column = if matches!(character, '\n' | '\r') { 0 } else { column + 1 };
        }
    }
    Ok(expanded.into())
}
