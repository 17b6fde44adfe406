//! The parameters of sorts, cumulative sums and scatter-adds. Each has a row of its space for each
//! line along the axis.

use super::{Divisor, Operand, Space};

/// One pass of a sort, which leaves each line as `runs` sorted runs, `kept` entries apart.
#[repr(C)]
pub struct SortCall {
    pub space: Space,
    pub x: Operand,
    pub values: Operand,
    pub indices: Operand,
    /// The entries of the pass before, or zero to make them from `x`.
    pub source: u64,
    /// Where the entries go, or zero to write the values and the indices.
    pub destination: u64,
    pub runs: Divisor,
    /// Of a line.
    pub source_length: i32,
    pub destination_length: i32,
    /// The size of a tile, which is a power of two, or of each of the two runs that are merged.
    pub span: i32,
    pub kept: i32,
    pub is_descending: bool,
}

/// A team of lanes goes along one part of one line.
#[repr(C)]
pub struct ScanCall {
    pub space: Space,
    pub x: Operand,
    pub y: Operand,
    /// A row for each line, and a column for each part. Absent if lines are whole.
    pub totals: Operand,
    pub lines: Divisor,
    pub parts: i64,
    /// A whole number of chunks for each lane.
    pub part_width: i64,
    /// A team has 2 to this power lanes, and lies within a warp.
    pub team_shift: i32,
    /// Each total includes those before it.
    pub are_totals_cumulative: bool,
}

/// One level of a scatter-add, whose `count` terms take the indices of every `spacing`th entry.
#[repr(C)]
pub struct ScatterAddCall {
    pub space: Space,
    pub x: Operand,
    pub y: Operand,
    /// The sorted indices, each with the number of its slice.
    pub entries: u64,
    /// The terms, a slice after another, or zero to take them from `x`.
    pub terms: u64,
    /// The next level's terms, or zero if this is the last.
    pub carries: u64,
    pub lines: Divisor,
    pub count: i32,
    pub spacing: i32,
}
