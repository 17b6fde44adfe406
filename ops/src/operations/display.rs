//! Prints tensors. Of a large one, only the corners are downloaded and shown.

use std::fmt::{self, Formatter};

use tensorhal_hal::{DType, Format, Result};

use crate::{Context, Tensor};

const SHOWN_IN_FULL: usize = 1000;
/// Slices shown at each end of a long axis.
const EDGE: usize = 3;
const DEFAULT_DECIMALS: usize = 4;

/// Describes the tensor without waiting for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype();
        let shape = self.shape();
        let format = self.format();
        let device = self.device();
        let scheme = self.quantization().map(|scheme| format!(" {scheme}")).unwrap_or_default();
        write!(f, "Tensor({dtype} {shape:?}, {format}{scheme}, on {device})")
    }
}

/// Waits for the values and prints them, to four decimals unless a precision is given.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{self:?}")?;
        if self.is_empty() {
            return f.write_str("[]");
        }
        let is_cut = |size| self.elements() > SHOWN_IN_FULL && size > 2 * EDGE;
        let axes: Vec<_> = self.shape().iter().map(|&size| (size, is_cut(size))).collect();
        match cells(self, &axes, f.precision().unwrap_or(DEFAULT_DECIMALS)) {
            Ok(cells) => {
                let width = cells.iter().map(String::len).max().unwrap_or(0);
                write_nested(f, &cells, &axes, 0, width)
            }
            // An `fmt::Error` would make `println!` panic.
            Err(error) => write!(f, "<unreadable: {error}>"),
        }
    }
}

/// The text of each element that is shown. `axes` holds each size, and whether it is cut.
fn cells(tensor: &Tensor, axes: &[(usize, bool)], decimals: usize) -> Result<Vec<String>> {
    let context = tensor.context();
    let shown = corners(&context, &context.to_format(tensor, Format::Nd)?, axes)?;
    Ok(match tensor.dtype() {
        DType::Bool => shown.to_vec()?.iter().map(bool::to_string).collect(),
        dtype if dtype.is_index() => {
            context.cast(&shown, DType::I64)?.to_vec()?.iter().map(i64::to_string).collect()
        }
        _ => {
            let values = shown.to_f32_vec()?;
            let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
            let largest = sizes.fold(0.0, f32::max);
            let fixed = largest == 0.0 || (1e-2..1e8).contains(&largest);
            let text =
                |x| if fixed { format!("{x:.decimals$}") } else { format!("{x:.decimals$e}") };
            values.into_iter().map(text).collect()
        }
    })
}

/// Joins the ends of each cut axis. The first axes are sliced before any is copied, so a vast
/// broadcast view costs no more than its corners.
fn corners(context: &Context, tensor: &Tensor, axes: &[(usize, bool)]) -> Result<Tensor> {
    let axis = -(axes.len() as isize);
    match *axes {
        [] => Ok(tensor.clone()),
        [(_, false), ref inner @ ..] => corners(context, tensor, inner),
        [(size, true), ref inner @ ..] => {
            let head = corners(context, &tensor.slice(axis, ..EDGE)?, inner)?;
            let tail = corners(context, &tensor.slice(axis, size - EDGE..)?, inner)?;
            context.concatenate(&[&head, &tail], axis)
        }
    }
}

fn write_nested(
    f: &mut Formatter<'_>,
    cells: &[String],
    axes: &[(usize, bool)],
    depth: usize,
    width: usize,
) -> fmt::Result {
    let Some((&(size, is_cut), inner)) = axes.split_first() else {
        return write!(f, "{:>width$}", cells[0]);
    };
    let separator = match inner.len() {
        0 => ", ".to_owned(),
        lines => format!(",{}{}", "\n".repeat(lines), " ".repeat(depth + 1)),
    };
    let shown = if is_cut { 2 * EDGE } else { size };
    f.write_str("[")?;
    for (position, part) in cells.chunks(cells.len() / shown).enumerate() {
        if position > 0 {
            f.write_str(&separator)?;
        }
        if is_cut && position == EDGE {
            write!(f, "...{separator}")?;
        }
        write_nested(f, part, inner, depth + 1, width)?;
    }
    f.write_str("]")
}
