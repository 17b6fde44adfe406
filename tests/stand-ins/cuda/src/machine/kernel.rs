//! A decoded kernel.

use std::ops::Range;

use super::{Executed, Mask, Memory, Predicate, Register, Source, Usage, Warp};

/// Far from the static variables, so that running out of either part is caught.
const DYNAMIC_SHARED_START: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    /// Where each parameter lies among the `parameter_bytes`.
    pub(crate) parameters: Vec<Range<usize>>,
    pub(crate) parameter_bytes: usize,
    /// The product of `.maxntid`.
    pub(crate) max_threads: Option<usize>,
    /// The module's `.global` and `.const` variables. All contexts share them, so they are
    /// read-only.
    pub(crate) tables: Vec<u8>,
    pub(crate) resources: Resources,
    pub(crate) code: Vec<Instruction>,
}

pub(crate) struct Instruction {
    pub(crate) guard: Predicate,
    pub(crate) action: Action,
    /// Present only in a kernel that has asynchronous products.
    pub(crate) usage: Option<Box<Usage>>,
    pub(crate) line: usize,
    pub(crate) text: Box<str>,
}

/// The effect of an instruction on the active lanes of a warp.
type Step = Box<dyn Fn(&mut Warp, &mut Memory<'_>, Mask) -> Executed + Send + Sync>;

pub(crate) enum Action {
    Step(Step),
    /// A step that waits until the lanes in its member mask have arrived or exited.
    Collective(Source, Step),
    Branch(usize),
    /// A branch to the target that the source selects.
    Switch(Source, Vec<usize>),
    Barrier(Option<Reduction>),
    Exit,
}

impl Action {
    pub(crate) fn step(
        step: impl Fn(&mut Warp, &mut Memory<'_>, Mask) -> Executed + Send + Sync + 'static,
    ) -> Self {
        Self::Step(Box::new(step))
    }

    pub(crate) fn collective(
        members: Source,
        step: impl Fn(&mut Warp, &mut Memory<'_>, Mask) -> Executed + Send + Sync + 'static,
    ) -> Self {
        Self::Collective(members, Box::new(step))
    }
}

/// The vote that a barrier takes over its block.
pub(crate) struct Reduction {
    pub(crate) vote: Predicate,
    pub(crate) tally: Tally,
}

pub(crate) enum Tally {
    Count(Register),
    All(Predicate),
    Any(Predicate),
}

/// What the instructions of a kernel turned out to need.
pub(crate) struct Resources {
    pub(super) registers: usize,
    pub(super) predicates: usize,
    /// The registers to fill before a warp starts.
    pub(super) specials: Vec<(Special, Register)>,
    /// The narrowest store that may reach shared memory. Races need no finer tracking.
    pub(super) shared_granule: usize,
    pub(crate) shared_bytes: usize,
    pub(super) dynamic_shared_start: u64,
    /// The most that any declaration of dynamic shared memory asks for.
    dynamic_shared_alignment: usize,
    pub(crate) local_bytes: usize,
    /// Whether there is a `wgmma` instruction.
    pub(crate) has_products: bool,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            registers: Register::RESERVED,
            predicates: Predicate::RESERVED,
            specials: Vec::new(),
            shared_granule: 16,
            shared_bytes: 0,
            dynamic_shared_start: DYNAMIC_SHARED_START,
            dynamic_shared_alignment: 16,
            local_bytes: 0,
            has_products: false,
        }
    }
}

impl Resources {
    pub(crate) fn new_register(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    pub(crate) fn new_predicate(&mut self) -> usize {
        self.predicates += 1;
        self.predicates - 1
    }

    pub(crate) fn special(&mut self, special: Special) -> Register {
        if let Some(&(_, register)) = self.specials.iter().find(|(known, _)| *known == special) {
            return register;
        }
        let register = Register(self.new_register());
        self.specials.push((special, register));
        register
    }

    /// The address of dynamic shared memory, for a declaration with this alignment.
    pub(crate) fn dynamic_shared(&mut self, alignment: usize) -> u64 {
        self.dynamic_shared_alignment = self.dynamic_shared_alignment.max(alignment);
        self.dynamic_shared_start
    }

    /// Brings dynamic shared memory within the 256 KiB that a matrix descriptor can address.
    ///
    /// It is no more aligned than was declared, so that a swizzle atom is not in place by luck.
    pub(crate) fn lower_dynamic_shared(&mut self) {
        const GAP: usize = 16 << 10;
        let alignment = self.dynamic_shared_alignment;
        let boundary = (self.shared_bytes + GAP).next_multiple_of(2 * alignment.max(512));
        self.dynamic_shared_start = (boundary - alignment) as u64;
    }

    pub(crate) fn note_shared_store(&mut self, bytes: usize) {
        self.shared_granule = self.shared_granule.min(bytes);
    }
}

/// A special register. Those of the grid carry their axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    WarpSize,
    DynamicSharedBytes,
}

impl Special {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (name, axis) = name.split_once('.').unwrap_or((name, ""));
        match (name, ["x", "y", "z"].iter().position(|&known| known == axis)) {
            ("%tid", Some(axis)) => Some(Self::Thread(axis)),
            ("%ntid", Some(axis)) => Some(Self::BlockSize(axis)),
            ("%ctaid", Some(axis)) => Some(Self::Block(axis)),
            ("%nctaid", Some(axis)) => Some(Self::GridSize(axis)),
            _ if !axis.is_empty() => None,
            ("%laneid", _) => Some(Self::Lane),
            ("WARP_SZ", _) => Some(Self::WarpSize),
            ("%dynamic_smem_size", _) => Some(Self::DynamicSharedBytes),
            _ => None,
        }
    }
}
