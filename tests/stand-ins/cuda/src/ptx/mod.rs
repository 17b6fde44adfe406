//! From the text of a module to kernels that the machine can run.

mod body;
mod module;
mod statement;
mod symbols;
mod target;
mod tokens;
mod types;
mod variable;

pub(crate) use module::Module;
pub(crate) use statement::{Operand, Statement};
pub(crate) use symbols::Symbols;
pub(crate) use target::Target;
pub(crate) use types::Type;

/// The error says why a module is refused.
pub(crate) type Parsed<T> = Result<T, String>;
