//! Where inference attention finds its keys and values: in rows, or in the pages of a block table.

use crate::failure::{CORE_EXCEPTION, Result, TILING_FAILED, require, uphold};
use crate::tensor::{DType, Tensor};

/// The order of a tensor's axes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axes {
    Bsh,
    Bsnd,
    Bnsd,
}

impl Axes {
    /// Views a tensor of `heads` as `[B, N, S, D]`.
    pub(super) fn to_bnsd(self, tensor: &Tensor, heads: usize) -> Result<Tensor> {
        let name = tensor.name;
        let dims = tensor.dims();
        let fits = match self {
            Self::Bsh => dims.len() == 3 && dims[2].is_multiple_of(heads),
            Self::Bsnd => dims.len() == 4 && dims[2] == heads,
            Self::Bnsd => dims.len() == 4 && dims[1] == heads,
        };
        require!(
            fits,
            TILING_FAILED,
            "{name} is {dims:?}, which its layout of {heads} heads is not"
        );
        Ok(match self {
            Self::Bsh => tensor.split_last(heads).permute(&[0, 2, 1, 3]),
            Self::Bsnd => tensor.permute(&[0, 2, 1, 3]),
            Self::Bnsd => tensor.clone(),
        })
    }
}

/// What the cache of a call must suit.
pub(super) struct Demand {
    pub(super) axes: Axes,
    pub(super) batch: usize,
    pub(super) key_heads: usize,
    pub(super) queries: usize,
    pub(super) width: usize,
}

/// Keys or values.
pub(super) enum Cache {
    /// `[1, G, S, D]` for each row of the batch.
    Rows(Vec<Tensor>),
    /// `[blocks, G, block size, D]`, and the `[B, _]` table of them.
    Pages { pages: Tensor, table: Tensor },
}

impl Cache {
    pub(super) fn rows(list: &[Tensor], demand: &Demand) -> Result<Self> {
        let &Demand { axes, batch, key_heads, width, .. } = demand;
        let rows_each = if list.len() == 1 { batch } else { 1 };
        let fits = list.len() == 1 || list.len() == batch && batch <= 256;
        require!(fits, TILING_FAILED, "a list of {} for a batch of {batch}", list.len());
        let mut rows = Vec::new();
        for tensor in list {
            let tensor = axes.to_bnsd(tensor, key_heads)?;
            expect_dims(&tensor, [rows_each, key_heads, tensor.dims()[2], width])?;
            rows.extend((0..rows_each).map(|row| tensor.narrow(0, row, 1)));
        }
        Ok(Self::Rows(rows))
    }

    pub(super) fn pages(
        list: &[Tensor],
        table: &Tensor,
        size: i64,
        demand: &Demand,
    ) -> Result<Self> {
        let &Demand { axes, batch, key_heads, queries, width } = demand;
        require!(list.len() == 1, TILING_FAILED, "a paged cache is a list of {}", list.len());
        let unit = if queries == 1 { 16 } else { 128 };
        let is_allowed = (1..=512).contains(&size) && size % unit == 0;
        require!(is_allowed, TILING_FAILED, "blocks of {size} for {queries} queries");
        table.expect_dtype(&[DType::I32])?;
        let fits = matches!(*table.dims(), [rows, columns] if rows == batch && columns > 0);
        require!(fits, TILING_FAILED, "the block table is {:?} for {batch} rows", table.dims());

        let own_axes = if axes == Axes::Bnsd && list[0].rank() == 4 { axes } else { Axes::Bsh };
        let is_reachable = own_axes == Axes::Bnsd || key_heads * width <= 65535;
        require!(is_reachable, TILING_FAILED, "a token of the cache is too long for this layout");
        let pages = own_axes.to_bnsd(&list[0], key_heads)?;
        expect_dims(&pages, [pages.dims()[0], key_heads, size as usize, width])?;
        Ok(Self::Pages { pages, table: table.clone() })
    }

    /// How many keys a row of the batch has room for.
    pub(super) fn capacity(&self, row: usize) -> usize {
        match self {
            Self::Rows(rows) => rows[row].dims()[2],
            Self::Pages { pages, table } => table.dims()[1] * pages.dims()[2],
        }
    }

    /// The documents want a block for each use, even where rows share one.
    pub(super) fn check_supply(&self, lengths: &[usize]) -> Result {
        let Self::Pages { pages, .. } = self else { return Ok(()) };
        let blocks = pages.dims()[0];
        let size = pages.dims()[2];
        let used: usize = lengths.iter().map(|length| length.div_ceil(size)).sum();
        require!(used <= blocks, TILING_FAILED, "the lengths take {used} blocks of {blocks}");
        Ok(())
    }

    /// One head's first `length` tokens, as `[length, D]`. Nothing else is read, of the table either.
    pub(super) fn read(&self, row: usize, head: usize, length: usize) -> Result<Vec<f32>> {
        let (pages, table) = match self {
            Self::Rows(rows) => return rows[row].narrow(1, head, 1).narrow(2, 0, length).singles(),
            Self::Pages { pages, table } => (pages.narrow(1, head, 1), table.narrow(0, row, 1)),
        };
        let blocks = pages.dims()[0];
        let size = pages.dims()[2];
        let mut tokens = Vec::new();
        for (place, block) in
            table.narrow(1, 0, length.div_ceil(size)).integers()?.into_iter().enumerate()
        {
            let exists = (0..blocks as i64).contains(&block);
            uphold!(exists, CORE_EXCEPTION, "the block table names block {block} of {blocks}");
            let filled = size.min(length - place * size);
            tokens.extend(pages.narrow(0, block as usize, 1).narrow(2, 0, filled).singles()?);
        }
        Ok(tokens)
    }
}

pub(super) fn expect_dims(tensor: &Tensor, dims: [usize; 4]) -> Result {
    tensor.expect_dims(&dims).map_err(|failure| failure.with_code(TILING_FAILED))
}
