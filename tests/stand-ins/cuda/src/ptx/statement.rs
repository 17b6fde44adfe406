//! The syntax of one instruction.

use super::Parsed;
use super::tokens::Tokens;

pub(crate) struct Statement<'a> {
    pub(crate) text: &'a str,
    pub(crate) line: usize,
    pub(crate) guard: Option<Operand<'a>>,
    /// The mnemonic and its modifiers.
    pub(crate) opcode: &'a str,
    pub(crate) operands: Vec<Operand<'a>>,
}

pub(crate) enum Operand<'a> {
    /// A register, variable or label.
    Name(&'a str),
    /// `!p`
    Negated(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    Integer(u64),
    /// `0f3F800000`
    Single(f32),
    /// `0d3FF0000000000000` or `1.0`
    Double(f64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `[base+offset]`
    Address(&'a str, u64),
    /// `variable+offset`
    Displaced(&'a str, u64),
}

impl<'a> Statement<'a> {
    pub(super) fn parse(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        let text = tokens.peek_statement();
        let line = tokens.line();
        let guard = if tokens.accept("@") { Some(Operand::parse(tokens)?) } else { None };
        let opcode = tokens.name()?;
        let operands =
            if tokens.peek() == ";" { Vec::new() } else { tokens.list(Operand::parse)? };
        tokens.expect(";")?;
        Ok(Self { text, line, guard, opcode, operands })
    }
}

impl<'a> Operand<'a> {
    fn parse(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        if tokens.accept("{") {
            let elements = tokens.list(Self::parse_scalar)?;
            tokens.expect("}")?;
            Ok(Self::Vector(elements))
        } else if tokens.accept("[") {
            let base = tokens.name()?;
            let offset = if tokens.accept("+") { tokens.integer()? } else { 0 };
            tokens.expect("]")?;
            Ok(Self::Address(base, offset))
        } else {
            Self::parse_scalar(tokens)
        }
    }

    fn parse_scalar(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        if tokens.accept("!") {
            return tokens.name().map(Self::Negated);
        }
        if tokens.peek().starts_with(|first: char| first.is_ascii_digit() || first == '-') {
            return Self::parse_number(tokens);
        }
        let name = tokens.name()?;
        Ok(if tokens.accept("|") {
            Self::Pair(name, tokens.name()?)
        } else if tokens.accept("+") {
            Self::Displaced(name, tokens.integer()?)
        } else {
            Self::Name(name)
        })
    }

    fn parse_number(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        let negative = tokens.accept("-");
        let token = tokens.peek();
        let double = |value: f64| Self::Double(if negative { -value } else { value });
        let float = match token.split_at_checked(2) {
            Some(("0f" | "0F", digits)) => {
                let bits = u32::from_str_radix(digits, 16).ok().filter(|_| !negative);
                bits.map(f32::from_bits).map(Self::Single)
            }
            Some(("0d" | "0D", digits)) => {
                u64::from_str_radix(digits, 16).ok().map(f64::from_bits).map(double)
            }
            _ if token.contains('.') => token.parse().ok().map(double),
            _ => {
                let value = tokens.integer()?;
                return Ok(Self::Integer(if negative { value.wrapping_neg() } else { value }));
            }
        };
        tokens.parse("a float", |_| float)
    }
}
