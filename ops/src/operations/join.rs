//! Several tensors as one.

use tensorhal_hal::{Error, ErrorKind, Format, Result};

use crate::{Context, Tensor, check};

impl Context {
    /// `parts` joined along `axis`. They must agree in type and in every other axis.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let joined = cpu.concatenate(&[&cpu.tensor(&[2], &[1, 2])?, &cpu.tensor(&[1], &[3])?], 0)?;
    /// assert_eq!(joined.to_vec::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn concatenate(&self, parts: &[&Tensor], axis: isize) -> Result<Tensor> {
        self.operation("concatenate", || {
            let Some(first) = parts.first() else {
                return Err(Error::mismatch(ErrorKind::InvalidShape, "parts", "a tensor", "none"));
            };
            let position = check::axis(axis, first.rank())?;
            let mut total = 0usize;
            for (number, &part) in parts.iter().enumerate() {
                let size = part.shape().get(position).copied().unwrap_or(1);
                let shape = check::resized(first.shape(), position, size);
                check::operand(&format!("part {number}"), part, first.dtype(), &shape)?;
                total = total.saturating_add(size);
            }
            let joined =
                self.output(first.dtype(), &check::resized(first.shape(), position, total))?;
            let mut start = 0;
            for part in parts {
                let end = start + part.shape()[position];
                self.warn_of_expansion("concatenate", part);
                self.assign(&joined.slice(axis, start..end)?, part)?;
                start = end;
            }
            Ok(joined)
        })
    }

    /// `parts`, of one shape and type, side by side along a new axis, which is `axis` of the
    /// result.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let a = cpu.tensor(&[2], &[1, 2])?;
    /// let b = cpu.tensor(&[2], &[3, 4])?;
    /// assert_eq!(cpu.stack(&[&a, &b], -1)?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn stack(&self, parts: &[&Tensor], axis: isize) -> Result<Tensor> {
        self.operation("stack", || {
            let raised = parts.iter().enumerate().map(|(number, part)| {
                check::shape(&format!("part {number}"), part, parts[0].shape())?;
                self.warn_of_expansion("stack", part);
                self.to_format(part, Format::Nd)?.unsqueeze(axis)
            });
            let raised = raised.collect::<Result<Vec<_>>>()?;
            self.concatenate(&raised.iter().collect::<Vec<_>>(), axis)
        })
    }
}
