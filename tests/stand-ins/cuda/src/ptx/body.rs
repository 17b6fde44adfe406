//! The body of a kernel: declarations, labels, scopes and instructions.

use super::symbols::Symbol;
use super::tokens::Tokens;
use super::variable::{Variable, parse_type};
use super::{Parsed, Statement, Symbols};
use crate::instructions;
use crate::machine::Instruction;

/// Parses from the opening brace to the closing one.
pub(super) fn parse<'a>(
    tokens: &mut Tokens<'a>,
    symbols: &mut Symbols<'a>,
) -> Parsed<Vec<Instruction>> {
    let outside = symbols.scope;
    tokens.expect("{")?;
    symbols.open_scope();
    let mut statements = Vec::new();
    while symbols.scope != outside {
        if tokens.accept("{") {
            symbols.open_scope();
        } else if tokens.accept("}") {
            symbols.close_scope();
        } else if tokens.peek().starts_with('.') {
            parse_directive(tokens, symbols)?;
        } else if is_label(tokens) {
            parse_label(tokens, symbols, statements.len())?;
        } else {
            statements.push((symbols.scope, Statement::parse(tokens)?));
        }
    }
    // Only now are all labels known.
    let code = decode(&statements, symbols)?;
    if !symbols.resources.has_products {
        return Ok(code);
    }
    // Products change how every instruction is decoded: its registers are watched, and dynamic
    // shared memory lies just past the static part, whose size the first pass has found.
    symbols.resources.lower_dynamic_shared();
    decode(&statements, symbols)
}

/// Decodes statements, each in its scope.
fn decode<'a>(
    statements: &[(usize, Statement<'a>)],
    symbols: &mut Symbols<'a>,
) -> Parsed<Vec<Instruction>> {
    let decode = |(scope, statement): &(usize, Statement<'a>)| {
        symbols.scope = *scope;
        instructions::decode(statement, symbols)
    };
    statements.iter().map(decode).collect()
}

fn is_label(tokens: &Tokens<'_>) -> bool {
    let after_name = tokens.peek_statement().strip_prefix(tokens.peek());
    after_name.is_some_and(|rest| rest.trim_ascii_start().starts_with(':'))
}

fn parse_label<'a>(tokens: &mut Tokens<'a>, symbols: &mut Symbols<'a>, at: usize) -> Parsed<()> {
    let name = tokens.name()?;
    tokens.expect(":")?;
    if !tokens.accept(".branchtargets") {
        return symbols.declare(name, Symbol::Label(at));
    }
    symbols.declare(name, Symbol::Labels(tokens.list(Tokens::name)?))?;
    tokens.expect(";")
}

fn parse_directive<'a>(tokens: &mut Tokens<'a>, symbols: &mut Symbols<'a>) -> Parsed<()> {
    let line = tokens.line();
    match tokens.next() {
        ".reg" => {
            let ty = parse_type(tokens)?;
            let declarations = tokens.list(|tokens| {
                let name = tokens.name()?;
                if !tokens.accept("<") {
                    return Ok((name, Symbol::Register(ty)));
                }
                let count = tokens.size()?;
                tokens.expect(">").map(|()| (name, Symbol::Registers(ty, count)))
            })?;
            for (name, symbol) in declarations {
                symbols.declare(name, symbol)?;
            }
        }
        ".shared" => {
            let variable = Variable::parse(tokens)?;
            symbols.declare(variable.name, Symbol::Shared(variable))?;
        }
        ".local" => {
            let variable = Variable::parse(tokens)?;
            let offset = variable.place(&mut symbols.resources.local_bytes);
            symbols.declare(variable.name, Symbol::Address(offset as u64))?;
        }
        // Both are hints to the optimiser, and change no result.
        ".pragma" if tokens.peek().starts_with("\"used_bytes_mask ") => _ = tokens.next(),
        ".pragma" => tokens.expect("\"nounroll\"")?,
        ".loc" => {
            tokens.skip_line(line);
            return Ok(());
        }
        other => return Err(format!("line {line}: unknown directive `{other}`")),
    }
    tokens.expect(";")
}
