//! Jinja2, as transformers sets it up for chat templates.
//!
//! minijinja parses and runs a template. It cannot be told how to do an operator, so the template
//! is first rewritten, with a filter in the place of each operation that differs from Python's or
//! can make something large. Those filters, and Jinja2's own, keep every value within the limits.

mod arguments;
mod case;
mod expressions;
mod filters;
mod format;
mod functions;
mod json;
mod limits;
mod methods;
mod objects;
mod operators;
mod predicates;
mod print;
mod scan;
mod statements;
mod strings;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::thread;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value, machinery};

type Result<T, E = Error> = std::result::Result<T, E>;

const NAME: &str = "template";
/// Enough for the deepest template and value that the limits allow.
const STACK_BYTES: usize = 32 << 20;

/// A compiled template.
#[derive(Debug)]
pub(super) struct Program {
    /// Rendering never changes it.
    environment: AssertUnwindSafe<Environment<'static>>,
    variables: HashSet<String>,
}

impl Program {
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        on_own_stack(|| {
            let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
            let text = scan::for_minijinja(text, &syntax)?;
            let rewritten = statements::rewrite(&machinery::parse(&text, NAME, syntax)?)?;
            let mut environment = environment();
            environment.add_template_owned(NAME, rewritten)?;
            let with_attributes = false;
            let variables = environment.get_template(NAME)?.undeclared_variables(with_attributes);
            Ok(Self { environment: AssertUnwindSafe(environment), variables })
        })
    }

    /// Whether a variable of this name could change what it renders.
    pub(super) fn reads(&self, name: &str) -> bool {
        self.variables.contains(name)
    }

    pub(super) fn render(&self, variables: serde_json::Value) -> Result<String, String> {
        on_own_stack(|| {
            let variables = Value::from(Serde(variables));
            let steps = limits::steps_for(&variables)?;
            let mut environment = self.environment.clone();
            environment.set_fuel(Some(steps));
            let text = environment.get_template(NAME)?.render(variables);
            let text = text.map_err(|error| match error.kind() {
                ErrorKind::OutOfFuel => invalid(format!("it ran out of fuel after {steps} steps")),
                _ => error,
            })?;
            limits::check_size(text.len())?;
            Ok(text)
        })
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::empty();
    // An error would otherwise hold a printed copy of each variable.
    environment.set_debug(false);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(|output, state, value| {
        let text = print::text(value)?;
        limits::count_written(state, value, text.len())?;
        Ok(output.write_str(&text)?)
    });
    environment.set_unknown_method_callback(methods::call);
    filters::add_to(&mut environment);
    functions::add_to(&mut environment);
    operators::add_to(&mut environment);
    predicates::add_to(&mut environment);
    environment
}

/// The caller's own stack may be small, and an overflow would abort the process.
fn on_own_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let ended = thread.map_err(|error| format!("no thread could be started: {error}"))?.join();
        ended.map_err(|_| "minijinja panicked")?.map_err(|error| error.to_string())
    })
}

fn invalid(problem: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

fn unsupported(what: impl Display) -> Error {
    invalid(format_args!("{what} is not supported"))
}
