//! Reads a Python pickle as inert data. A call in it becomes a record of what would have been
//! called with what; nothing is looked up or run.
//!
//! Values refer to each other by number, so sharing and cycles cost nothing, and nothing recurses.

mod value;

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};

pub(crate) use value::Value;

/// Pickles of the largest models take under a hundredth of each.
const MAX_BYTES: usize = 256 << 20;
const MAX_INSTRUCTIONS: usize = 4 << 20;
const MAX_NESTING: usize = 200;

/// A problem is given without the file's name, which the caller adds.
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
            b'.' => return self.pop().map(Some),
            b'N' => Node::None,
            flag @ (0x88 | 0x89) => Node::Bool(flag == 0x88),
            b'K' => Node::Integer(self.number(1)? as i64),
            b'M' => Node::Integer(self.number(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            b'G' => Node::Float(f64::from_bits((self.number(8)? as u64).swap_bytes())),
            b'U' | 0x8c => text(self.counted(1)?),
            b'X' | b'T' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            b'C' => self.counted(1).map(|_| Node::Opaque)?,
            b'B' => self.counted(4).map(|_| Node::Opaque)?,
            0x8e | 0x96 => self.counted(8).map(|_| Node::Opaque)?,
            b']' | b')' | 0x8f => Node::List(Vec::new()),
            b'l' | b't' | 0x91 => Node::List(self.since_mark()?),
            code @ 0x85..=0x87 => Node::List(self.last(usize::from(code - 0x84))?),
            b'}' => empty(None),
            b'd' => Node::Object { call: None, state: None, items: self.since_mark()? },
            b'c' => Node::Global(format!("{}.{}", self.line()?, self.line()?)),
            0x93 => self.global_from_stack()?,
            b'R' | 0x81 => empty(self.last(2)?.first_chunk().copied()),
            0x92 => empty(self.last(3)?.first_chunk().copied()),
            b'Q' => Node::Persistent(self.pop()?),
            code => return self.rearrange(code).map(|()| None),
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
    fn rearrange(&mut self, code: u8) -> Parsed<()> {
        match code {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' if self.marks.len() == MAX_NESTING => {
                return Err(format!("the pickle is nested over {MAX_NESTING} deep"));
            }
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.since_mark()?,
            b'2' => self.stack.push(self.top()?),
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 {
                    self.memo.len()
                } else {
                    self.number(if code == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                let value = self.memo.get(&key);
                self.stack.push(*value.ok_or("the pickle refers to a value that it never stored")?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let added = match code {
                    b'a' => self.last(1)?,
                    b's' => self.last(2)?,
                    _ => self.since_mark()?,
                };
                let target = self.top()?;
                let is_pairs = matches!(code, b's' | b'u');
                match &mut self.nodes[target] {
                    Node::List(items) if !is_pairs => items.extend(added),
                    Node::Object { items, .. } if is_pairs && added.len() % 2 == 0 => {
                        items.extend(added)
                    }
                    // A queue, or some such, that no weight is kept in.
                    Node::Object { call: Some(_), .. } if !is_pairs => {}
                    _ => return Err("the pickle adds items to something that has none".to_owned()),
                }
            }
            b'b' => {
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

    fn take(&mut self, count: usize) -> Parsed<&[u8]> {
        self.taken.clear();
        if count as u64 > self.rest.limit() {
            return Err(cut());
        }
        let read = (&mut self.rest).take(count as u64).read_to_end(&mut self.taken);
        if read.map_err(|error| error.to_string())? == count { Ok(&self.taken) } else { Err(cut()) }
    }

    fn number(&mut self, width: usize) -> Parsed<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count, which is `width` bytes long.
    fn counted(&mut self, width: usize) -> Parsed<&[u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Parsed<String> {
        self.taken.clear();
        self.rest.read_until(b'\n', &mut self.taken).map_err(|error| error.to_string())?;
        let line = self.taken.strip_suffix(b"\n").ok_or_else(cut)?;
        Ok(format!("{:.100}", String::from_utf8_lossy(line)))
    }

    fn top(&self) -> Parsed<usize> {
        self.stack.last().copied().ok_or_else(underflow)
    }

    fn pop(&mut self) -> Parsed<usize> {
        self.stack.pop().ok_or_else(underflow)
    }

    fn last(&mut self, count: usize) -> Parsed<Vec<usize>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(underflow)?))
    }

    fn since_mark(&mut self) -> Parsed<Vec<usize>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.last(count.ok_or_else(underflow)?)
    }
}

fn cut() -> String {
    format!("the pickle is cut, or is over {} MiB", MAX_BYTES >> 20)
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
