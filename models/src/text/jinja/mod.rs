//! Jinja, as transformers sets it up for chat templates.

use std::collections::HashSet;
use std::io;
use std::panic::AssertUnwindSafe;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

/// A template comes with a download, so one that never ends is stopped.
const MAX_STEPS: u64 = 20_000_000;
const NAME: &str = "template";

/// A compiled template.
#[derive(Debug)]
pub(super) struct Program {
    /// Rendering never changes it.
    environment: AssertUnwindSafe<Environment<'static>>,
    variables: HashSet<String>,
}

impl Program {
    pub(super) fn compile(text: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(MAX_STEPS));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment
            .add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
        });

        // Jinja reads any line ending as a newline. The other tag only marks text for training.
        let marker = fancy_regex::Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        let text = marker.replace_all(text, "${1}with${2}").replace("\r\n", "\n");
        environment.add_template_owned(NAME, text)?;
        let variables = environment.get_template(NAME)?.undeclared_variables(false);
        Ok(Self { environment: AssertUnwindSafe(environment), variables })
    }

    /// Whether a variable of this name could change what it renders.
    pub(super) fn reads(&self, name: &str) -> bool {
        self.variables.contains(name)
    }

    pub(super) fn render(&self, variables: serde_json::Value) -> Result<String, Error> {
        self.environment.get_template(NAME)?.render(Serde(variables))
    }
}

fn invalid(problem: impl std::fmt::Display) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// Python's `json.dumps`, whose spacing models have been trained on.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    struct Spaced;

    impl Formatter for Spaced {
        fn begin_array_value<W: io::Write + ?Sized>(
            &mut self,
            writer: &mut W,
            is_first: bool,
        ) -> io::Result<()> {
            writer.write_all(if is_first { b"" } else { b", " })
        }

        fn begin_object_key<W: io::Write + ?Sized>(
            &mut self,
            writer: &mut W,
            is_first: bool,
        ) -> io::Result<()> {
            self.begin_array_value(writer, is_first)
        }

        fn begin_object_value<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
            writer.write_all(b": ")
        }
    }

    let (indent, mut bytes) = (options.get::<Option<u8>>("indent")?, Vec::new());
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson with ensure_ascii is not supported"));
    }
    options.assert_all_used()?;
    let written = if let Some(width) = indent {
        let spaces = vec![b' '; width.into()];
        let formatter = PrettyFormatter::with_indent(&spaces);
        value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))
    } else {
        value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced))
    };
    written.map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}
