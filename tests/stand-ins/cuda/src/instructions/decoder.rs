//! Handing out the modifiers and operands of one statement, each at most once.

use std::{mem, slice};

use crate::machine::{Lanes, Predicate, Register, Resources, Source, Usage, Warp};
use crate::ptx::{Operand, Parsed, Statement, Symbols, Type};

pub(super) struct Decoder<'s, 'a> {
    pub(super) mnemonic: &'a str,
    modifiers: Vec<&'a str>,
    guard: Option<&'s Operand<'a>>,
    operands: slice::Iter<'s, Operand<'a>>,
    pub(super) symbols: &'s mut Symbols<'a>,
}

/// A memory operand.
pub(super) struct Address {
    base: Source,
    offset: u64,
    /// The bits that count: a 32-bit base wraps at 32 bits.
    mask: u64,
}

impl Address {
    #[inline(always)]
    pub(super) fn of(&self, warp: &Warp) -> Lanes {
        let bases = warp.registers.read(&self.base);
        std::array::from_fn(|lane| bases[lane].wrapping_add(self.offset) & self.mask)
    }
}

impl<'s, 'a> Decoder<'s, 'a> {
    pub(super) fn new(statement: &'s Statement<'a>, symbols: &'s mut Symbols<'a>) -> Self {
        symbols.usage.clear();
        let mut parts = statement.opcode.split('.');
        Self {
            mnemonic: parts.next().unwrap_or_default(),
            modifiers: parts.collect(),
            guard: statement.guard.as_ref(),
            operands: statement.operands.iter(),
            symbols,
        }
    }

    /// Refuses whatever has not been taken.
    pub(super) fn finish(&self) -> Parsed<()> {
        match self.modifiers.first() {
            Some(modifier) => Err(format!("unknown modifier `.{modifier}`")),
            None if self.peek().is_some() => Err("too many operands".into()),
            None => Ok(()),
        }
    }

    /// The registers that were handed out, if the kernel has products to keep them from.
    pub(super) fn usage(&mut self) -> Option<Box<Usage>> {
        self.symbols.resources.has_products.then(|| Box::new(mem::take(&mut self.symbols.usage)))
    }

    pub(super) fn resources(&mut self) -> &mut Resources {
        &mut self.symbols.resources
    }

    /// Takes a modifier if it is there.
    pub(super) fn flag(&mut self, name: &str) -> bool {
        let position = self.modifiers.iter().position(|&modifier| modifier == name);
        position.map(|position| self.modifiers.remove(position)).is_some()
    }

    pub(super) fn require(&mut self, names: &[&str]) -> Parsed<()> {
        names.iter().try_for_each(|name| self.one_of(&[(name, ())]))
    }

    /// Takes at most one of several modifiers, and returns its meaning.
    pub(super) fn option<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(name, _)| self.flag(name)).map(|&(_, meaning)| meaning)
    }

    pub(super) fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Parsed<T> {
        self.option(choices).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("`.{name}`")).collect();
            format!("expected {}", names.join(" or "))
        })
    }

    /// Takes at most one of several modifiers that change nothing but speed.
    pub(super) fn hint(&mut self, names: &[&str]) {
        _ = names.iter().any(|name| self.flag(name));
    }

    pub(super) fn has_in_order(&self, first: &str, second: &str) -> bool {
        self.modifiers.windows(2).any(|pair| pair == [first, second])
    }

    pub(super) fn has_float_type(&self) -> bool {
        self.modifiers.iter().any(|name| Type::named(name).is_some_and(Type::is_float))
    }

    /// Takes the first type, which must be among the `allowed`.
    pub(super) fn ty(&mut self, allowed: &[Type]) -> Parsed<Type> {
        let typed = |(position, name): (usize, &&str)| Some((position, Type::named(name)?));
        let (position, ty) = self.modifiers.iter().enumerate().find_map(typed).ok_or("no type")?;
        let name = self.modifiers.remove(position);
        if allowed.contains(&ty) { Ok(ty) } else { Err(format!("unknown with type `.{name}`")) }
    }

    pub(super) fn peek(&self) -> Option<&'s Operand<'a>> {
        self.operands.as_slice().first()
    }

    pub(super) fn operand(&mut self) -> Parsed<&'s Operand<'a>> {
        self.operands.next().ok_or_else(|| "too few operands".into())
    }

    pub(super) fn name(&mut self) -> Parsed<&'a str> {
        name_of(self.operand()?)
    }

    /// A name, and the predicate after its `|` if it has one.
    pub(super) fn name_and_predicate(&mut self) -> Parsed<(&'a str, Predicate)> {
        match self.operand()? {
            Operand::Pair(first, second) => Ok((first, self.symbols.predicate(second)?)),
            single => Ok((name_of(single)?, Predicate::SINK)),
        }
    }

    pub(super) fn immediate(&mut self) -> Parsed<u64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(*value),
            _ => Err("expected an integer".into()),
        }
    }

    pub(super) fn destination(&mut self) -> Parsed<Register> {
        let name = self.name()?;
        self.symbols.register(name)
    }

    pub(super) fn destinations(&mut self, count: usize) -> Parsed<Vec<Register>> {
        self.vector(count)?.iter().map(|it| self.symbols.register(name_of(it)?)).collect()
    }

    pub(super) fn source(&mut self, ty: Type) -> Parsed<Source> {
        let operand = self.operand()?;
        self.source_of(operand, ty)
    }

    pub(super) fn sources(&mut self, ty: Type, count: usize) -> Parsed<Vec<Source>> {
        self.vector(count)?.iter().map(|element| self.source_of(element, ty)).collect()
    }

    fn vector(&mut self, count: usize) -> Parsed<&'s [Operand<'a>]> {
        let elements = match self.operand()? {
            Operand::Vector(elements) => elements,
            single => slice::from_ref(single),
        };
        if elements.len() == count { Ok(elements) } else { Err(format!("expected {count} values")) }
    }

    fn source_of(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Source> {
        Ok(Source::constant(match (operand, ty) {
            (Operand::Name(name), _) => return Ok(self.symbols.value(name)?.0),
            (Operand::Displaced(name, offset), _) => {
                self.symbols.address(name)?.wrapping_add(*offset)
            }
            (Operand::Integer(value), _) if !ty.is_float() => *value,
            (Operand::Single(value), Type::F32 | Type::B32) => value.to_bits().into(),
            (Operand::Single(value), Type::F64) => f64::from(*value).to_bits(),
            (Operand::Double(value), Type::F32) => (*value as f32).to_bits().into(),
            (Operand::Double(value), Type::F64 | Type::B64) => value.to_bits(),
            _ => return Err(format!("expected a value of type {ty:?}")),
        }))
    }

    pub(super) fn address(&mut self) -> Parsed<Address> {
        let &Operand::Address(base, offset) = self.operand()? else {
            return Err("expected an address".into());
        };
        let (base, ty) = self.symbols.value(base)?;
        Ok(Address { base, offset, mask: ty.mask() })
    }

    pub(super) fn guard(&mut self) -> Parsed<Predicate> {
        self.guard.map_or(Ok(Predicate::TRUE), |guard| self.predicate_of(guard))
    }

    pub(super) fn predicate(&mut self) -> Parsed<Predicate> {
        let operand = self.operand()?;
        self.predicate_of(operand)
    }

    pub(super) fn predicate_destination(&mut self) -> Parsed<Predicate> {
        let name = self.name()?;
        self.symbols.predicate(name)
    }

    fn predicate_of(&mut self, operand: &Operand<'a>) -> Parsed<Predicate> {
        match operand {
            Operand::Integer(0) => Ok(!Predicate::TRUE),
            Operand::Integer(_) => Ok(Predicate::TRUE),
            Operand::Negated(name) => Ok(!self.symbols.predicate(name)?),
            other => self.symbols.predicate(name_of(other)?),
        }
    }
}

fn name_of<'a>(operand: &Operand<'a>) -> Parsed<&'a str> {
    match operand {
        Operand::Name(name) => Ok(name),
        _ => Err("expected a name".into()),
    }
}
