//! The steps that captured programs are made of.

use tensorhal::{Activation, Causal, Context, Generator, Order, Result, Tensor};

use super::operands::{HEAD_SIZE, HEADS, LONGEST, Operands, PAGE_SIZE, PAGES, WIDTH};

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    kind: Kind,
    /// Which of the live tensors are its operands, counting back from the newest.
    a: u8,
    b: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Add,
    AddInto,
    Linear,
    Norm,
    Gate,
    /// Makes a tensor and drops it, so that later steps use its memory.
    Temporary,
    Gather,
    ScatterInto,
    /// Adds 1 to indices, wrapping around, and gathers by them.
    ShiftIndices,
    /// The same in place, so that each replay starts from the one before.
    AdvanceIndices,
    /// Takes indices from the values of floats.
    Rank,
    Rope,
    RopeAndCache,
    Attention,
    PagedAttention,
    /// Grows the lengths in place, and then attends over them.
    Lengthen,
    Dropout,
}

/// What a program has made so far.
#[derive(Clone)]
pub(super) struct Live {
    /// Each is `[rows, WIDTH]`.
    floats: Vec<Tensor>,
    /// Each is a permutation of the rows, so a scatter by it has one result.
    indices: Vec<Tensor>,
}

impl Live {
    pub(super) fn of(operands: &Operands) -> Self {
        Self { floats: operands.x.to_vec(), indices: vec![operands.order.clone()] }
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (String, &Tensor)> {
        let lists = [("floats", &self.floats), ("indices", &self.indices)].into_iter();
        lists.flat_map(|(kind, list)| {
            list.iter().enumerate().map(move |(at, tensor)| (format!("{kind}[{at}]"), tensor))
        })
    }
}

fn pick(list: &[Tensor], back: u8) -> Tensor {
    list[list.len() - 1 - usize::from(back) % list.len()].clone()
}

impl Step {
    pub(super) const ALL: &[Self] = &[
        Self::of(Kind::Add),
        Self::of(Kind::AddInto),
        Self::of(Kind::Linear),
        Self::of(Kind::Norm),
        Self::of(Kind::Gate),
        Self::of(Kind::Temporary),
        Self::of(Kind::Gather),
        Self::of(Kind::ScatterInto),
        Self::of(Kind::ShiftIndices),
        Self::of(Kind::AdvanceIndices),
        Self::of(Kind::Rank),
        Self::of(Kind::Rope),
        Self::of(Kind::RopeAndCache),
        Self::of(Kind::Attention),
        Self::of(Kind::Lengthen),
        Self::of(Kind::PagedAttention),
        Self::of(Kind::Dropout),
    ];

    const fn of(kind: Kind) -> Self {
        Self { kind, a: 0, b: 1 }
    }

    pub(super) fn on(self, a: u8, b: u8) -> Self {
        Self { a, b, ..self }
    }

    pub(super) fn uses_cache(&self) -> bool {
        use Kind::{Attention, Lengthen, PagedAttention, RopeAndCache};
        matches!(self.kind, RopeAndCache | Attention | PagedAttention | Lengthen)
    }

    pub(super) fn uses_weight(&self) -> bool {
        self.kind == Kind::Linear
    }

    pub(super) fn run(
        self,
        context: &Context,
        operands: &Operands,
        live: &mut Live,
        seeds: &mut Generator,
    ) -> Result<()> {
        let Operands { lengths, angles, cache, .. } = operands;
        let a = pick(&live.floats, self.a);
        let b = pick(&live.floats, self.b);
        let indices = pick(&live.indices, self.b);
        let rows = a.shape()[0];
        let number = |value: usize| context.full(&[], indices.dtype(), value as f64);
        let shifted = || context.remainder(&context.add(&indices, &number(1)?)?, &number(rows)?);
        let made = match self.kind {
            Kind::Add => context.add(&a, &b)?,
            Kind::AddInto => return context.residual_add(&a, &b).run_in_place().map(drop),
            Kind::Linear => context.linear(&a, &operands.weight).bias(&operands.gamma).run()?,
            Kind::Norm => context.rms_norm(&a, &operands.gamma, 1e-5).residual(&b).run()?,
            Kind::Gate => context.gated_activation(&a, &b, Activation::Silu)?,
            Kind::Temporary => context.sub(&context.softmax(&context.neg(&a)?, -1)?, &b)?,
            Kind::Gather => context.gather(&a, 0, &indices)?,
            Kind::ScatterInto => return context.scatter(&a, 0, &indices, &b),
            Kind::ShiftIndices => {
                live.indices.push(shifted()?);
                context.gather(&a, 0, &pick(&live.indices, 0))?
            }
            Kind::AdvanceIndices => {
                context.assign(&indices, &shifted()?)?;
                context.gather(&a, 0, &indices)?
            }
            Kind::Rank => {
                let (_, order) =
                    context.sort(&a.slice(1, ..1)?.squeeze(1)?, 0, Order::Ascending)?;
                live.indices.push(context.cast(&order, indices.dtype())?);
                context.gather(&b, 0, &order)?
            }
            Kind::Rope => {
                let x = a.reshape(&[rows, HEADS, 1, HEAD_SIZE])?;
                context.rope(&x, angles, angles, &indices.unsqueeze(1)?).run()?
            }
            Kind::RopeAndCache => {
                let [q, both] = [a, b].map(|x| x.reshape(&[rows, HEADS, HEAD_SIZE]));
                let q = q?;
                let both = both?;
                let heads = [&q, &both.slice(1, ..1)?, &both.slice(1, 1..)?];
                context.rope_and_cache(heads, angles, angles, cache, &operands.slots).run()?
            }
            Kind::Attention => attend(context, &a, operands)?,
            Kind::PagedAttention => attend_over_pages(context, &a, operands)?,
            Kind::Lengthen => {
                let longer = context.add(lengths, &number(1)?)?;
                context.assign(lengths, &context.minimum(&longer, &number(LONGEST)?)?)?;
                attend_over_pages(context, &a, operands)?
            }
            Kind::Dropout => context.dropout(&a, 0.5, seeds.next_seed())?,
        };
        live.floats.push(made.reshape(&[rows, WIDTH])?);
        Ok(())
    }
}

fn attend(context: &Context, x: &Tensor, operands: &Operands) -> Result<Tensor> {
    let rows = x.shape()[0];
    let half = |half: usize| {
        let keys = operands.cache.slice(0, half..=half)?.slice(1, ..LONGEST)?;
        keys.transpose(1, 2)?.broadcast_to(&[rows, 1, LONGEST, HEAD_SIZE])
    };
    let q = x.reshape(&[rows, HEADS, 1, HEAD_SIZE])?;
    let k = half(0)?;
    let v = half(1)?;
    context.attention(&q, &k, &v).causal(Causal::BottomRight).key_lengths(&operands.lengths).run()
}

fn attend_over_pages(context: &Context, x: &Tensor, operands: &Operands) -> Result<Tensor> {
    let half = |half: usize| {
        let pages = operands.cache.slice(0, half..=half)?;
        pages.reshape(&[PAGES, PAGE_SIZE, 1, HEAD_SIZE])?.transpose(1, 2)
    };
    let q = x.reshape(&[x.shape()[0], HEADS, 1, HEAD_SIZE])?;
    let k = half(0)?;
    let v = half(1)?;
    context.paged_attention([&q, &k, &v], &operands.page_table, &operands.lengths).run()
}
