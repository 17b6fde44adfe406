//! The static facts about each operation: its name, its revision, its slots and how it writes its
//! outputs. Validation, revisions, index checks and the C header all read it from one table.

mod table;

pub use table::{OpKind, slots};

use crate::Revision;

/// The most input slots that an operation has.
pub const MAX_INPUTS: usize = most_slots().0;
/// The most output slots that an operation has.
pub const MAX_OUTPUTS: usize = most_slots().1;

const fn most_slots() -> (usize, usize) {
    let mut inputs = 0;
    let mut outputs = 0;
    let mut rest = OpKind::ALL;
    while let [kind, later @ ..] = rest {
        let signature = kind.signature();
        if signature.inputs.len() > inputs {
            inputs = signature.inputs.len();
        }
        if signature.outputs.len() > outputs {
            outputs = signature.outputs.len();
        }
        rest = later;
    }
    (inputs, outputs)
}

/// A placeholder for custom operations, whose own definition checks its operands.
pub(crate) const CUSTOM: Signature = Signature {
    name: "custom",
    since: Revision::NEVER,
    is_primitive: false,
    writing: Writing::Whole,
    inputs: &[],
    outputs: &[],
};

/// One operation's row of the table.
pub struct Signature {
    /// In reports and messages. It is not unique: see [`Op::name`](crate::Op::name).
    pub name: &'static str,
    /// The revision that added it.
    pub since: Revision,
    /// A primitive has no decomposition, so a device that declines it needs the host.
    pub is_primitive: bool,
    /// How it writes its outputs.
    pub writing: Writing,
    /// In order. A release adds slots only at the end, and only optional ones.
    pub inputs: &'static [Slot],
    /// Likewise.
    pub outputs: &'static [Slot],
}

/// How an operation writes its outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    /// Every element, and to memory that no input shares.
    Whole,
    /// Every element, and the output may be the very same view as an input.
    WholeOrInPlace,
    /// Some elements of this output, and all of any other. The rest keep their values, so that
    /// output is read as well.
    PartOf(usize),
}

/// A place for one operand.
#[derive(Clone, Copy)]
pub struct Slot {
    /// As its constant in [`slots`] is spelt.
    pub name: &'static str,
    /// Whether it may be left empty.
    pub presence: Presence,
    /// What its elements are.
    pub holds: Holds,
}

/// Whether a slot may be left empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It is as old as its operation.
    Required,
    /// With the revision that added it.
    Optional(Revision),
}

/// What the elements of an operand are. An operation's *own type* is that of its first `Data` or
/// `Floats`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    /// Its own type, which may be any.
    Data,
    /// Its own type, which is a float.
    Floats,
    /// Its own type or `f32`.
    FloatsOrF32,
    /// `f32`, whatever its own type.
    F32,
    /// Bools.
    Bools,
    /// Two `i64`s, a key and an offset.
    Seed,
    /// Integers from which a kernel computes addresses, so that the runtime must check them first.
    Indices(Bound),
    /// A type that depends on the options or on nothing, which the operation's own rule checks.
    Other,
}

/// The size that indices must stay within.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    /// Below the size of this input, along the axis that the operation's options choose.
    ChosenAxisOfInput(usize),
    /// The same, of this output.
    ChosenAxisOfOutput(usize),
    /// Below the size of an input along an axis.
    Below {
        /// Its slot.
        input: usize,
        /// Counted from the first.
        axis: usize,
    },
    /// Up to and including it, as a length is.
    UpTo {
        /// Its slot.
        input: usize,
        /// Counted from the first.
        axis: usize,
    },
    /// Below the size of an output along an axis.
    BelowOutput {
        /// Its slot.
        output: usize,
        /// Counted from the first.
        axis: usize,
    },
    /// Up to and including the keys that a row of a page table holds.
    UpToPages {
        /// The slot of the table, `[B, P]`.
        table: usize,
        /// The slot of the pages, `[N, G, S, D]`.
        pages: usize,
    },
}
