//! The top level of a module: its header, variables and kernels.

use std::collections::HashMap;
use std::sync::Arc;

use super::symbols::{Names, Symbol};
use super::tokens::Tokens;
use super::variable::Variable;
use super::{Parsed, Symbols, Target, body};
use crate::machine::{Kernel, STATIC_SHARED_LIMIT, TABLES_WINDOW};

pub(crate) struct Module {
    /// The ISA version, major and minor.
    pub(crate) version: (u32, u32),
    pub(crate) target: Target,
    pub(crate) kernels: HashMap<String, Arc<Kernel>>,
}

impl Module {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let tokens = &mut Tokens::new(text);
        let mut module = Self::parse_header(tokens)?;
        let mut names = Names::new();
        let mut tables = Vec::new();
        loop {
            let line = tokens.line();
            match tokens.next() {
                "" => return Ok(module),
                ".visible" | ".weak" => {}
                ".file" => tokens.skip_line(line),
                ".entry" => {
                    let symbols = Symbols::new(names.clone(), module.target);
                    let kernel = parse_kernel(tokens, symbols, &tables)?;
                    module.kernels.insert(kernel.name.clone(), Arc::new(kernel));
                }
                space @ (".global" | ".const" | ".shared" | ".extern") => {
                    let (name, symbol) = parse_variable(space, tokens, &mut tables)?;
                    names.insert(name, symbol);
                }
                other => return Err(format!("line {line}: unknown directive `{other}`")),
            }
        }
    }

    fn parse_header(tokens: &mut Tokens<'_>) -> Parsed<Self> {
        tokens.expect(".version")?;
        let version = tokens.parse("a version", |token| {
            let (major, minor) = token.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        })?;
        tokens.expect(".target")?;
        let target = tokens.parse("a target", Target::named)?;
        tokens.expect(".address_size")?;
        tokens.expect("64")?;
        Ok(Self { version, target, kernels: HashMap::new() })
    }
}

fn parse_variable<'a>(
    space: &str,
    tokens: &mut Tokens<'a>,
    tables: &mut Vec<u8>,
) -> Parsed<(&'a str, Symbol<'a>)> {
    if space == ".extern" {
        tokens.expect(".shared")?;
    }
    let variable = Variable::parse(tokens)?;
    tokens.expect(";")?;
    let name = variable.name;
    let symbol = match space {
        ".extern" => Symbol::DynamicShared { alignment: variable.alignment },
        ".shared" => Symbol::Shared(variable),
        _ => {
            let offset = variable.place(&mut tables.len());
            tables.resize(offset + variable.bytes, 0);
            tables[offset..][..variable.initial.len()].copy_from_slice(&variable.initial);
            Symbol::Address(TABLES_WINDOW + offset as u64)
        }
    };
    Ok((name, symbol))
}

fn parse_kernel<'a>(
    tokens: &mut Tokens<'a>,
    mut symbols: Symbols<'a>,
    tables: &[u8],
) -> Parsed<Kernel> {
    let name = tokens.name()?;
    let mut kernel = Kernel { name: name.to_owned(), tables: tables.to_vec(), ..Kernel::default() };
    parse_parameters(tokens, &mut symbols, &mut kernel)?;
    parse_launch_bounds(tokens, &mut kernel)?;
    kernel.code = body::parse(tokens, &mut symbols).map_err(|why| format!("{name}, {why}"))?;
    kernel.resources = symbols.resources;
    match kernel.resources.shared_bytes {
        ..=STATIC_SHARED_LIMIT => Ok(kernel),
        bytes => Err(format!("{name} has {bytes} bytes of static shared memory, over 48 KiB")),
    }
}

fn parse_parameters<'a>(
    tokens: &mut Tokens<'a>,
    symbols: &mut Symbols<'a>,
    kernel: &mut Kernel,
) -> Parsed<()> {
    tokens.expect("(")?;
    if tokens.peek() != ")" {
        let parameter = |tokens: &mut Tokens<'a>| {
            tokens.expect(".param")?;
            Variable::parse(tokens)
        };
        for variable in tokens.list(parameter)? {
            let offset = variable.place(&mut kernel.parameter_bytes);
            kernel.parameters.push(offset..offset + variable.bytes);
            symbols.declare(variable.name, Symbol::Address(offset as u64))?;
        }
    }
    tokens.expect(")")
}

fn parse_launch_bounds(tokens: &mut Tokens<'_>, kernel: &mut Kernel) -> Parsed<()> {
    loop {
        if tokens.accept(".maxntid") {
            kernel.max_threads = Some(tokens.list(Tokens::size)?.iter().product());
        } else if tokens.accept(".minnctapersm") || tokens.accept(".maxnreg") {
            // These steer register allocation only.
            tokens.size()?;
        } else {
            return Ok(());
        }
    }
}
