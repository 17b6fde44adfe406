//! Lengthening axes at their ends.

use tensorhal_hal::{DType, Result};

use crate::{Context, Tensor, check};

/// What [`Context::pad`] puts around `1 2 3`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// `v v 1 2 3 v v`. An integer or bool type must hold the value exactly.
    Constant(f64),
    /// `3 2 1 2 3 2 1`. The padding must be shorter than the axis.
    Reflect,
    /// `1 1 1 2 3 3 3`
    Replicate,
}

/// The padding at one end of an axis.
struct Margin {
    start: usize,
    width: usize,
    /// The slice of the input that it replicates.
    edge: usize,
    /// The slice of the input that it reflects first.
    mirrored: usize,
}

impl Context {
    /// `x` with `[before, after]` more elements on each of its last `widths.len()` axes.
    ///
    /// The widths are in the order of the axes, as in NumPy. PyTorch lists the last axis first.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[3], &[1, 2, 3])?;
    /// let y = cpu.pad(&x, &[[2, 1]], tensorhal::Padding::Reflect)?;
    /// assert_eq!(y.to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn pad(&self, x: &Tensor, widths: &[[usize; 2]], padding: Padding) -> Result<Tensor> {
        self.operation("pad", || {
            let Some(first_axis) = x.rank().checked_sub(widths.len()) else {
                let expected = format!("with an axis for each of {} widths", widths.len());
                return Err(check::wrong_shape("x", expected, x));
            };
            let mut shape = x.shape().to_vec();
            for (size, &[before, after]) in shape[first_axis..].iter_mut().zip(widths) {
                check_room(padding, *size, before.max(after))?;
                *size = size.saturating_add(before).saturating_add(after);
            }
            let y = self.output(x.dtype(), &shape)?;

            // Each frame is the one before it, less the padding of one more axis.
            let mut frames = vec![y.clone()];
            for (axis, [before, _]) in (first_axis..).zip(widths) {
                let inside = *before..before + x.shape()[axis];
                frames.push(frames[axis - first_axis].slice(axis as isize, inside)?);
            }
            self.warn_of_expansion("pad", x);
            self.assign(&frames[widths.len()], x)?;
            // From the inside out, so that corners copy what the inner axes have been given.
            for (number, &widths) in widths.iter().enumerate().rev() {
                self.pad_axis(&frames[number..], first_axis + number, widths, padding)?;
            }
            Ok(y)
        })
    }

    /// Fills what the first of `frames` has beyond the second.
    fn pad_axis(
        &self,
        frames: &[Tensor],
        axis: usize,
        [before, after]: [usize; 2],
        padding: Padding,
    ) -> Result<()> {
        let outer = &frames[0];
        let inner = &frames[1];
        let size = inner.shape()[axis];
        let axis = axis as isize;
        let last = size.saturating_sub(1);
        let margins = [
            Margin { start: 0, width: before, edge: 0, mirrored: before },
            Margin {
                start: before + size,
                width: after,
                edge: last,
                mirrored: last.saturating_sub(1),
            },
        ];
        for Margin { start, width, edge, mirrored } in margins.into_iter().filter(|it| it.width > 0)
        {
            let margin = outer.slice(axis, start..start + width)?;
            let values = match padding {
                Padding::Constant(value) => {
                    self.fill(&margin, value)?;
                    continue;
                }
                Padding::Replicate => {
                    inner.slice(axis, edge..=edge)?.broadcast_to(margin.shape())?
                }
                Padding::Reflect => {
                    let first = self.full(&[], DType::I64, mirrored as f64)?;
                    self.gather(inner, axis, &self.sub(&first, &self.arange(0..width as i64)?)?)?
                }
            };
            self.assign(&margin, &values)?;
        }
        Ok(())
    }
}

fn check_room(padding: Padding, size: usize, width: usize) -> Result<()> {
    let has_room = match padding {
        Padding::Constant(_) => true,
        Padding::Reflect => width < size,
        Padding::Replicate => size > 0,
    };
    if has_room || width == 0 {
        return Ok(());
    }
    let expected = format!("what {padding:?} can take from an axis of {size}");
    Err(check::wrong_option("widths", expected, width))
}
