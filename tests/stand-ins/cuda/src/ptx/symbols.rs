//! What the names in a kernel stand for.
//!
//! Registers and shared variables get their places when an instruction first uses them, so a
//! kernel pays nothing for what it only declares.

use std::collections::HashMap;

use super::variable::Variable;
use super::{Parsed, Target, Type};
use crate::machine::{Predicate, Register, Resources, Source, Special, Usage};

#[derive(Clone)]
pub(super) enum Symbol<'a> {
    Register(Type),
    /// `%r<8>`, which declares `%r0` to `%r7`.
    Registers(Type, usize),
    Shared(Variable<'a>),
    /// An `.extern .shared` array.
    DynamicShared {
        alignment: usize,
    },
    /// A variable, by its address within its state space.
    Address(u64),
    /// The index of an instruction.
    Label(usize),
    /// `.branchtargets`
    Labels(Vec<&'a str>),
}

pub(super) type Names<'a> = HashMap<&'a str, Symbol<'a>>;

struct Scope<'a> {
    parent: Option<usize>,
    names: Names<'a>,
}

pub(crate) struct Symbols<'a> {
    scopes: Vec<Scope<'a>>,
    /// The scope in which names are declared and looked up.
    pub(super) scope: usize,
    /// The register number or shared offset of each name used so far, by its declaring scope.
    places: HashMap<(usize, &'a str), usize>,
    pub(crate) resources: Resources,
    pub(crate) target: Target,
    /// The registers looked up for the current instruction.
    pub(crate) usage: Usage,
}

impl<'a> Symbols<'a> {
    pub(super) fn new(module: Names<'a>, target: Target) -> Self {
        let scopes = vec![Scope { parent: None, names: module }];
        Self {
            scopes,
            scope: 0,
            places: HashMap::new(),
            resources: Resources::default(),
            target,
            usage: Usage::default(),
        }
    }

    pub(super) fn open_scope(&mut self) {
        self.scopes.push(Scope { parent: Some(self.scope), names: Names::new() });
        self.scope = self.scopes.len() - 1;
    }

    pub(super) fn close_scope(&mut self) {
        self.scope = self.scopes[self.scope].parent.unwrap_or(0);
    }

    pub(super) fn declare(&mut self, name: &'a str, symbol: Symbol<'a>) -> Parsed<()> {
        match self.scopes[self.scope].names.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is declared twice")),
        }
    }

    fn find(&self, name: &str) -> Parsed<(usize, Symbol<'a>)> {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[stem.len()..].parse::<usize>().ok();
        let mut next = Some(self.scope);
        while let Some(scope) = next {
            let Scope { parent, names } = &self.scopes[scope];
            if let (Some(number), Some(&Symbol::Registers(ty, count))) = (number, names.get(stem))
                && number < count
            {
                return Ok((scope, Symbol::Register(ty)));
            }
            if let Some(symbol) = names.get(name) {
                return Ok((scope, symbol.clone()));
            }
            next = *parent;
        }
        Err(format!("`{name}` is not declared"))
    }

    /// A register that is to be written.
    pub(crate) fn register(&mut self, name: &'a str) -> Parsed<Register> {
        if name == "_" {
            return Ok(Register::SINK);
        }
        match self.find(name)? {
            (scope, Symbol::Register(ty)) if ty != Type::Pred => {
                let register = self.number(scope, name);
                self.usage.writes.push(register);
                Ok(register)
            }
            _ => Err(format!("`{name}` is not a register")),
        }
    }

    fn number(&mut self, scope: usize, name: &'a str) -> Register {
        Register(*self.places.entry((scope, name)).or_insert_with(|| self.resources.new_register()))
    }

    pub(crate) fn predicate(&mut self, name: &'a str) -> Parsed<Predicate> {
        if name == "_" {
            return Ok(Predicate::SINK);
        }
        let (scope, Symbol::Register(Type::Pred)) = self.find(name)? else {
            return Err(format!("`{name}` is not a predicate"));
        };
        let place = self.places.entry((scope, name));
        Ok(Predicate::numbered(*place.or_insert_with(|| self.resources.new_predicate())))
    }

    /// The value of a register or the address of a variable, and its type.
    pub(crate) fn value(&mut self, name: &'a str) -> Parsed<(Source, Type)> {
        if let Some(special) = Special::named(name) {
            return Ok((Source::Register(self.resources.special(special)), Type::U32));
        }
        match self.find(name)? {
            (scope, Symbol::Register(ty)) if ty != Type::Pred => {
                let register = self.number(scope, name);
                self.usage.reads.push(register);
                Ok((Source::Register(register), ty))
            }
            _ => Ok((Source::constant(self.address(name)?), Type::U64)),
        }
    }

    pub(crate) fn address(&mut self, name: &'a str) -> Parsed<u64> {
        match self.find(name)? {
            (_, Symbol::Address(address)) => Ok(address),
            (_, Symbol::DynamicShared { alignment }) => {
                Ok(self.resources.dynamic_shared(alignment))
            }
            (scope, Symbol::Shared(variable)) => {
                let place = self.places.entry((scope, name));
                Ok(*place.or_insert_with(|| variable.place(&mut self.resources.shared_bytes))
                    as u64)
            }
            _ => Err(format!("`{name}` is not a variable")),
        }
    }

    pub(crate) fn label(&self, name: &str) -> Parsed<usize> {
        match self.find(name)? {
            (_, Symbol::Label(target)) => Ok(target),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    pub(crate) fn labels(&self, name: &str) -> Parsed<Vec<usize>> {
        match self.find(name)? {
            (_, Symbol::Labels(names)) => names.iter().map(|name| self.label(name)).collect(),
            _ => Err(format!("`{name}` is not a list of branch targets")),
        }
    }
}
