//! A set of descriptors that agree with each other.

use crate::descriptors::{Layout, Operation};
use crate::error::{Error, Result};
use crate::matrix::Element;

pub(crate) const OPERAND_NAMES: [&str; 5] = ["A", "B", "C", "D", "the bias"];

#[derive(Clone, Copy, Hash)]
pub(crate) struct Problem {
    pub(crate) operation: Operation,
    /// Of A, B, C and D.
    pub(crate) layouts: [Layout; 4],
    /// The length of each sum, K.
    pub(crate) depth: u64,
}

impl Problem {
    pub(crate) fn new(operation: Operation, layouts: [Layout; 4]) -> Result<Self> {
        let [a, b, c, d] = layouts;
        for (name, layout) in OPERAND_NAMES.iter().zip(layouts) {
            check_layout(name, layout, d.batches)?;
        }
        let shape =
            |it: Layout, turned| if turned { (it.columns, it.rows) } else { (it.rows, it.columns) };
        let shapes = [
            shape(a, operation.transpose_a),
            shape(b, operation.transpose_b),
            shape(c, false),
            shape(d, false),
        ];
        let m = d.rows;
        let n = d.columns;
        let k = shapes[0].1;
        if shapes != [(m, k), (k, n), (m, n), (m, n)] {
            return Err(Error::invalid(format!(
                "op(A), op(B), C and D have the shapes {shapes:?}"
            )));
        }
        if d.batches > 1 && (d.batch_stride as u64) < d.rows {
            return Err(Error::invalid("the batches of D overlap"));
        }
        if a.element != b.element {
            let a = a.element;
            let b = b.element;
            return Err(Error::invalid(format!("A and B have the types {a:?} and {b:?}")));
        }
        let output_suits = d.element == a.element || d.element == Element::F32;
        if c.element != d.element || !output_suits {
            let types = layouts.map(|layout| layout.element);
            return Err(Error::unsupported(format!("A, B, C and D have the types {types:?}")));
        }
        if operation.tf32 && a.element != Element::F32 {
            return Err(Error::unsupported("TF32 is documented only for f32 inputs"));
        }
        Ok(Self { operation, layouts, depth: k })
    }

    /// Whether some matrix has one row or one column.
    pub(crate) fn has_vector(&self) -> bool {
        self.layouts.iter().any(|layout| layout.rows == 1 || layout.columns == 1)
    }
}

fn check_layout(name: &str, layout: Layout, batches: i32) -> Result {
    let Layout { rows, columns, column_stride, .. } = layout;
    let flaw = if rows == 0 || columns == 0 || layout.batches < 1 {
        "is empty"
    } else if rows.max(columns) > i32::MAX as u64 {
        "has a side beyond 32 bits"
    } else if column_stride < rows.cast_signed() {
        "has a leading dimension below its rows"
    } else if layout.batch_stride < 0 {
        "has a negative batch stride"
    } else if layout.batches != batches {
        "has another batch count than D"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{name} {flaw}: {layout:?}")))
}
