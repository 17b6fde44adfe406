//! Reads a Python pickle as inert data. A call in it becomes a record of what would have been
//! called with what; nothing is looked up or run.
//!
//! Values refer to each other by index, so sharing and cycles cost nothing, and nothing recurses.

mod opcode;
mod value;

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};

pub(crate) use value::Value;

/// The pickles of real state dictionaries stay far below these limits.
const MAX_BYTES: usize = 256 << 20;
const MAX_INSTRUCTIONS: usize = 4 << 20;
const MAX_NESTING: usize = 200;

/// The error does not name the file. The caller adds that.
pub(super) type Parsed<T> = Result<T, String>;

enum Node {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// Bytes, and integers beyond 64 bits, whose contents no checkpoint's weights depend on.
    Opaque,
    /// A list, a tuple or a set.
    List(Vec<usize>),
    /// `module.name`
    Global(String),
    Persistent(usize),
    /// A dictionary, or the result of a call, which may have items too.
    Object {
        call: Option<[usize; 2]>,
        state: Option<usize>,
        items: Vec<usize>,
    },
}

pub(super) struct Pickle {
    nodes: Vec<Node>,
    root: usize,
}

impl Pickle {
    /// Reads one pickle from `input`, and leaves what follows it.
    pub(super) fn read(input: &mut dyn BufRead) -> Parsed<Self> {
        Self::read_up_to(input, MAX_INSTRUCTIONS)
    }

    pub(super) fn read_up_to(input: &mut dyn BufRead, instructions: usize) -> Parsed<Self> {
        let mut machine = Machine {
            rest: input.take(MAX_BYTES as u64),
            taken: Vec::new(),
            nodes: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        for _ in 0..instructions {
            if let Some(root) = machine.step()? {
                return Ok(Self { nodes: machine.nodes, root });
            }
        }
        Err(format!("the pickle has over {instructions} instructions"))
    }

    pub(super) fn root(&self) -> Value<'_> {
        Value { pickle: self, number: self.root }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = Value<'_>> {
        (0..self.nodes.len()).map(|number| Value { pickle: self, number })
    }
}

struct Machine<'a> {
    rest: Take<&'a mut dyn BufRead>,
    /// The bytes that were read last.
    taken: Vec<u8>,
    nodes: Vec<Node>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<usize, usize>,
}

impl Machine<'_> {
    /// Gives the result once the pickle has ended.
    fn step(&mut self) -> Parsed<Option<usize>> {
        let empty = |call| Node::Object { call, state: None, items: Vec::new() };
        let node = match self.take(1)?[0] {
            opcode::STOP => return self.pop().map(Some),
            opcode::NONE => Node::None,
            opcode::NEWTRUE => Node::Bool(true),
            opcode::NEWFALSE => Node::Bool(false),
            opcode::BININT1 => Node::Integer(self.number(1)? as i64),
            opcode::BININT2 => Node::Integer(self.number(2)? as i64),
            opcode::BININT => signed(self.take(4)?),
            opcode::LONG1 => signed(self.length_prefixed(1)?),
            opcode::LONG4 => signed(self.length_prefixed(4)?),
            // The only big-endian argument.
            opcode::BINFLOAT => Node::Float(f64::from_bits((self.number(8)? as u64).swap_bytes())),
            opcode::SHORT_BINSTRING | opcode::SHORT_BINUNICODE => text(self.length_prefixed(1)?),
            opcode::BINSTRING | opcode::BINUNICODE => text(self.length_prefixed(4)?),
            opcode::BINUNICODE8 => text(self.length_prefixed(8)?),
            opcode::SHORT_BINBYTES => self.length_prefixed(1).map(|_| Node::Opaque)?,
            opcode::BINBYTES => self.length_prefixed(4).map(|_| Node::Opaque)?,
            opcode::BINBYTES8 | opcode::BYTEARRAY8 => {
                self.length_prefixed(8).map(|_| Node::Opaque)?
            }
            opcode::EMPTY_LIST | opcode::EMPTY_TUPLE | opcode::EMPTY_SET => Node::List(Vec::new()),
            opcode::LIST | opcode::TUPLE | opcode::FROZENSET => Node::List(self.pop_to_mark()?),
            opcode::TUPLE1 => Node::List(self.pop_many(1)?),
            opcode::TUPLE2 => Node::List(self.pop_many(2)?),
            opcode::TUPLE3 => Node::List(self.pop_many(3)?),
            opcode::EMPTY_DICT => empty(None),
            opcode::DICT => Node::Object { call: None, state: None, items: self.pop_to_mark()? },
            opcode::GLOBAL => Node::Global(format!("{}.{}", self.line()?, self.line()?)),
            opcode::STACK_GLOBAL => self.global_from_stack()?,
            opcode::REDUCE | opcode::NEWOBJ => empty(self.pop_many(2)?.first_chunk().copied()),
            opcode::NEWOBJ_EX => empty(self.pop_many(3)?.first_chunk().copied()),
            opcode::BINPERSID => Node::Persistent(self.pop()?),
            code => return self.step_without_value(code).map(|()| None),
        };
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
        Ok(None)
    }

    fn global_from_stack(&mut self) -> Parsed<Node> {
        let name = self.pop()?;
        let module = self.pop()?;
        let (Node::Text(module), Node::Text(name)) = (&self.nodes[module], &self.nodes[name])
        else {
            return Err("the pickle names a global by something that is not text".to_owned());
        };
        Ok(Node::Global(format!("{module:.100}.{name:.100}")))
    }

    /// The instructions that make no new value.
    fn step_without_value(&mut self, code: u8) -> Parsed<()> {
        match code {
            opcode::PROTO => _ = self.take(1)?,
            opcode::FRAME => _ = self.take(8)?,
            opcode::MARK if self.marks.len() == MAX_NESTING => {
                return Err(format!("the pickle is nested over {MAX_NESTING} deep"));
            }
            opcode::MARK => self.marks.push(self.stack.len()),
            opcode::POP => _ = self.pop()?,
            opcode::POP_MARK => _ = self.pop_to_mark()?,
            opcode::DUP => self.stack.push(self.top()?),
            opcode::MEMOIZE => self.memoize(self.memo.len())?,
            opcode::BINPUT => self.number(1).and_then(|key| self.memoize(key))?,
            opcode::LONG_BINPUT => self.number(4).and_then(|key| self.memoize(key))?,
            opcode::BINGET => self.number(1).and_then(|key| self.push_memoized(key))?,
            opcode::LONG_BINGET => self.number(4).and_then(|key| self.push_memoized(key))?,
            opcode::APPEND => self.pop_many(1).and_then(|added| self.append(added))?,
            opcode::APPENDS | opcode::ADDITEMS => {
                self.pop_to_mark().and_then(|added| self.append(added))?
            }
            opcode::SETITEM => self.pop_many(2).and_then(|added| self.set_items(added))?,
            opcode::SETITEMS => self.pop_to_mark().and_then(|added| self.set_items(added))?,
            opcode::BUILD => {
                let new_state = self.pop()?;
                let target = self.top()?;
                if let Node::Object { state, .. } = &mut self.nodes[target] {
                    *state = Some(new_state);
                }
            }
            _ => {
                return Err(format!(
                    "the pickle has the instruction {code:#04x}, which PyTorch does not write"
                ));
            }
        }
        Ok(())
    }

    fn memoize(&mut self, key: usize) -> Parsed<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn push_memoized(&mut self, key: usize) -> Parsed<()> {
        let value = self.memo.get(&key);
        self.stack.push(*value.ok_or("the pickle refers to a value that it never stored")?);
        Ok(())
    }

    /// Adds to the list or set on top of the stack.
    fn append(&mut self, added: Vec<usize>) -> Parsed<()> {
        let target = self.top()?;
        match &mut self.nodes[target] {
            Node::List(items) => items.extend(added),
            // A container such as a `deque`, which never holds weights.
            Node::Object { call: Some(_), .. } => {}
            _ => return Err(not_a_container()),
        }
        Ok(())
    }

    /// Adds alternating keys and values to the dictionary on top of the stack.
    fn set_items(&mut self, added: Vec<usize>) -> Parsed<()> {
        let target = self.top()?;
        match &mut self.nodes[target] {
            Node::Object { items, .. } if added.len().is_multiple_of(2) => items.extend(added),
            _ => return Err(not_a_container()),
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Parsed<&[u8]> {
        self.taken.clear();
        if count as u64 > self.rest.limit() {
            return Err(truncated());
        }
        let read = (&mut self.rest).take(count as u64).read_to_end(&mut self.taken);
        if read.map_err(|error| error.to_string())? == count {
            Ok(&self.taken)
        } else {
            Err(truncated())
        }
    }

    fn number(&mut self, width: usize) -> Parsed<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count, which is `width` bytes long.
    fn length_prefixed(&mut self, width: usize) -> Parsed<&[u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Parsed<String> {
        self.taken.clear();
        self.rest.read_until(b'\n', &mut self.taken).map_err(|error| error.to_string())?;
        let line = self.taken.strip_suffix(b"\n").ok_or_else(truncated)?;
        Ok(format!("{:.100}", String::from_utf8_lossy(line)))
    }

    fn top(&self) -> Parsed<usize> {
        self.stack.last().copied().ok_or_else(underflow)
    }

    fn pop(&mut self) -> Parsed<usize> {
        self.stack.pop().ok_or_else(underflow)
    }

    fn pop_many(&mut self, count: usize) -> Parsed<Vec<usize>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(underflow)?))
    }

    fn pop_to_mark(&mut self) -> Parsed<Vec<usize>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(underflow)?)
    }
}

fn truncated() -> String {
    format!("the pickle is cut short, or is over {} MiB", MAX_BYTES >> 20)
}

fn not_a_container() -> String {
    "the pickle adds items to something that has none".to_owned()
}

fn underflow() -> String {
    "the pickle uses more values than it has made".to_owned()
}

fn text(bytes: &[u8]) -> Node {
    Node::Text(String::from_utf8_lossy(bytes).into_owned())
}

fn signed(bytes: &[u8]) -> Node {
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    let value = || bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte));
    if bytes.len() <= 8 { Node::Integer(value()) } else { Node::Opaque }
}
