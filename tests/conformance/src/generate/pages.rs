//! The operands of paged attention, with NaN wherever a kernel must not read.

use tensorhal::DType;

use super::CaseBuilder;
use crate::noise::noise;
use crate::setup::{Placement, ViewLayout};

pub(crate) struct PagedInput {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// Row-major.
    pub(crate) values: Vec<f64>,
}

/// Sequences whose pages lie in a shuffled order, among two that none of them uses.
#[derive(Clone, Copy)]
pub(crate) struct Paged<'a> {
    pub(crate) lengths: &'a [usize],
    pub(crate) page_size: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    pub(crate) queries: usize,
    pub(crate) head_size: usize,
    pub(crate) value_size: usize,
    /// Columns of the table that even the longest sequence does not reach.
    pub(crate) spare_columns: usize,
    /// Every sequence starts in the same page, as with a common prefix.
    pub(crate) shares_first_page: bool,
    /// Of the table and of the lengths.
    pub(crate) index_dtypes: [DType; 2],
    pub(crate) salt: u64,
}

impl Paged<'_> {
    /// No two sizes are equal, but for those of the heads, which many kernels want to be.
    pub(crate) const USUAL: Paged<'static> = Paged {
        lengths: &[19, 5],
        page_size: 16,
        heads: 6,
        key_heads: 3,
        queries: 1,
        head_size: 64,
        value_size: 64,
        spare_columns: 1,
        shares_first_page: false,
        index_dtypes: [DType::I32; 2],
        salt: 0,
    };

    /// How `q`, `k` and `v` lie in a model: the heads of one token are side by side.
    pub(crate) fn by_token() -> Placement {
        Placement::View(ViewLayout {
            order: vec![0, 2, 1, 3],
            steps: vec![1; 4],
            margins: vec![0; 4],
        })
    }

    /// The rows of the table, and how many keys of each page are in use.
    fn table(self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let needed = || self.lengths.iter().map(|length| length.div_ceil(self.page_size));
        let width = (needed().max().unwrap_or(0) + self.spare_columns).max(1);
        let mut free: Vec<_> = (0..needed().sum::<usize>() + 2).collect();
        free.sort_by(|&a, &b| noise(self.salt, a).total_cmp(&noise(self.salt, b)));
        let mut used = vec![0; free.len()];
        let mut free = free.into_iter();
        let padding = free.next().unwrap_or(0);
        let mut first = None;
        let mut rows = vec![vec![padding; width]; self.lengths.len()];
        for (row, &length) in rows.iter_mut().zip(self.lengths) {
            for (column, page) in (0..length.div_ceil(self.page_size)).zip(&mut free) {
                let is_shared = column == 0 && self.shares_first_page;
                let page = if is_shared { *first.get_or_insert(page) } else { page };
                row[column] = page;
                used[page] = used[page].max(length - column * self.page_size);
            }
        }
        (rows, used)
    }

    pub(crate) fn inputs(self, dtype: DType) -> [PagedInput; 5] {
        let Self { lengths, page_size, heads, key_heads, queries, head_size, .. } = self;
        let (table, used) = self.table();
        let input = |name, dtype, shape: &[usize], value: &dyn Fn(usize) -> f64| {
            let values = (0..shape.iter().product()).map(value).collect();
            PagedInput { name, dtype, shape: shape.to_vec(), values }
        };
        let pages = |name, size: usize, salt, centre: f64| {
            input(name, dtype, &[used.len(), key_heads, page_size, size], &|at| {
                let is_used = at / size % page_size < used[at / size / page_size / key_heads];
                if is_used { centre + noise(self.salt + salt, at) } else { f64::NAN }
            })
        };
        let batch = lengths.len();
        let width = table[0].len();
        let [table_dtype, lengths_dtype] = self.index_dtypes;
        [
            // Scores this uneven let one key among thousands move the result.
            input("q", dtype, &[batch, heads, queries, head_size], &|at| {
                6.0 * noise(self.salt + 1, at)
            }),
            pages("k", head_size, 2, 0.0),
            // Not centred, so that a mean over many keys does not cancel.
            pages("v", self.value_size, 3, 0.25),
            input("page_table", table_dtype, &[batch, width], &|at| {
                table[at / width][at % width] as f64
            }),
            input("key_lengths", lengths_dtype, &[batch], &|at| lengths[at] as f64),
        ]
    }

    /// Adds its inputs, laid out as a model has them.
    pub(crate) fn add_to(self, builder: &mut CaseBuilder<'_>, dtype: DType) {
        for PagedInput { name, dtype, shape, values } in self.inputs(dtype) {
            builder.fixed(name, dtype, &shape, |at| values[at]);
            let placement = if dtype.is_float() { Self::by_token() } else { Placement::Nd };
            builder.setup.layouts.insert(name.to_owned(), placement);
        }
    }
}
