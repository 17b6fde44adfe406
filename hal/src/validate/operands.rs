//! Pairs operands with their slots, and has the checks that the rules are made of.

use std::fmt::Display;

use crate::signature::{Holds, Presence, Slot};
use crate::{DType, Error, ErrorKind, Op, OpDesc, Result, TensorDesc};

/// A slot and what is in it. An empty slot passes every check of type and shape.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    slot: &'static Slot,
    pub(super) desc: Option<&'a TensorDesc>,
}

impl<'a> Operand<'a> {
    /// No axes if it is absent.
    pub(super) fn shape(self) -> &'a [usize] {
        self.desc.map_or(&[], TensorDesc::shape)
    }

    pub(super) fn dtype(self) -> Option<DType> {
        self.desc.map(TensorDesc::dtype)
    }

    fn mismatch(self, kind: ErrorKind, expected: impl Display, actual: impl Display) -> Error {
        Error::mismatch(kind, self.slot.name.to_lowercase(), expected, actual)
    }

    pub(super) fn shape_mismatch(self, expected: impl Display) -> Error {
        self.mismatch(ErrorKind::InvalidShape, expected, format_args!("shape {:?}", self.shape()))
    }

    pub(super) fn expect_dtype_where(
        self,
        expected: impl Display,
        test: impl Fn(DType) -> bool,
    ) -> Result<()> {
        match self.dtype() {
            Some(dtype) if !test(dtype) => {
                Err(self.mismatch(ErrorKind::InvalidDType, expected, dtype))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn expect_numeric(self) -> Result<()> {
        self.expect_dtype_where("a numeric type", |dtype| dtype != DType::Bool)
    }

    pub(super) fn expect_dtype(self, expected: DType) -> Result<()> {
        self.expect_dtype_where(expected, |dtype| dtype == expected)
    }

    pub(super) fn expect_shape(self, expected: &[usize]) -> Result<()> {
        if self.desc.is_none() || self.shape() == expected {
            return Ok(());
        }
        Err(self.shape_mismatch(format_args!("shape {expected:?}")))
    }

    fn expect_present(self) -> Result<()> {
        self.expect_present_if(true)
    }

    pub(super) fn expect_absent(self) -> Result<()> {
        self.expect_present_if(false)
    }

    pub(super) fn expect_present_if(self, is_expected: bool) -> Result<()> {
        let words = |is_there| if is_there { "a tensor" } else { "an empty slot" };
        if self.desc.is_some() == is_expected {
            return Ok(());
        }
        Err(self.mismatch(ErrorKind::InvalidShape, words(is_expected), words(!is_expected)))
    }

    pub(super) fn sizes<const RANK: usize>(self) -> Result<[usize; RANK]> {
        self.shape().try_into().map_err(|_| self.shape_mismatch(format_args!("{RANK} axes")))
    }

    /// The leading sizes, and the last `COUNT`.
    pub(super) fn last_sizes<const COUNT: usize>(self) -> Result<(&'a [usize], [usize; COUNT])> {
        let split = self.shape().split_last_chunk().map(|(leading, &last)| (leading, last));
        split.ok_or_else(|| self.shape_mismatch(format_args!("{COUNT} or more axes")))
    }

    /// Its shape, with `size` along `axis`.
    pub(super) fn resized(self, axis: usize, size: usize) -> Result<Vec<usize>> {
        let mut shape = self.shape().to_vec();
        let expected = format!("an axis below {}", shape.len());
        let missing = || self.mismatch(ErrorKind::InvalidAxis, expected, axis);
        *shape.get_mut(axis).ok_or_else(missing)? = size;
        Ok(shape)
    }

    pub(super) fn expect_broadcast_to(self, shape: &[usize]) -> Result<()> {
        if broadcast_shapes(self.shape(), shape).is_some_and(|both| both == shape) {
            return Ok(());
        }
        Err(self.shape_mismatch(format_args!("a shape that broadcasts to {shape:?}")))
    }
}

pub(super) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut both = longer.to_vec();
    for (size, &other) in both.iter_mut().rev().zip(shorter.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(both)
}

/// One for every slot that the operation has.
pub(super) struct Operands<'a> {
    pub(super) inputs: Vec<Operand<'a>>,
    pub(super) outputs: Vec<Operand<'a>>,
}

impl<'a> Operands<'a> {
    pub(super) fn of(desc: &'a OpDesc) -> Result<Self> {
        let signature = desc.op().signature();
        let inputs = desc.inputs().iter().map(Option::as_ref);
        let operands = Self {
            inputs: pair_with_slots("inputs", signature.inputs, inputs)?,
            outputs: pair_with_slots(
                "outputs",
                signature.outputs,
                desc.outputs().iter().map(Some),
            )?,
        };
        for output in &operands.outputs {
            let strides = output.desc.and_then(TensorDesc::strides).unwrap_or_default();
            if output.shape().iter().zip(strides).any(|(&size, &stride)| size > 1 && stride == 0) {
                let actual = format!("strides {strides:?}");
                return Err(output.mismatch(
                    ErrorKind::InvalidLayout,
                    "no repeated elements",
                    actual,
                ));
            }
        }
        Ok(operands)
    }

    /// Blocks are written whole, by a copy, and never turned into those of another scheme or type.
    pub(super) fn check_quantized_outputs(&self, op: &Op) -> Result<()> {
        let blocks_of = |operand: &Operand<'_>| {
            operand.desc.and_then(|desc| Some((desc.quantization()?, desc.dtype())))
        };
        for output in &self.outputs {
            let Some(blocks @ (scheme, _)) = blocks_of(output) else { continue };
            if *op != Op::Copy || blocks_of(&self.inputs[0]).is_some_and(|read| read != blocks) {
                let actual = format_args!("a {scheme} weight");
                return Err(output.mismatch(ErrorKind::InvalidLayout, "no quantisation", actual));
            }
        }
        Ok(())
    }

    pub(super) fn check_types(&self) -> Result<()> {
        let mut own_type = None;
        for &operand in self.inputs.iter().chain(&self.outputs) {
            let Some(dtype) = operand.dtype() else { continue };
            match operand.slot.holds {
                Holds::Data => operand.expect_dtype(*own_type.get_or_insert(dtype))?,
                Holds::Floats => {
                    operand.expect_dtype_where("a float type", DType::is_float)?;
                    operand.expect_dtype(*own_type.get_or_insert(dtype))?;
                }
                Holds::FloatsOrF32 if dtype == DType::F32 => {}
                Holds::FloatsOrF32 => operand.expect_dtype(own_type.unwrap_or(DType::F32))?,
                Holds::F32 => operand.expect_dtype(DType::F32)?,
                Holds::Bools => operand.expect_dtype(DType::Bool)?,
                Holds::Seed => operand.expect_dtype(DType::I64).and(operand.expect_shape(&[2]))?,
                Holds::Indices(_) => operand.expect_dtype_where("i32 or i64", DType::is_index)?,
                Holds::Other => {}
            }
        }
        Ok(())
    }
}

/// Optional slots may be left off the end.
fn pair_with_slots<'a>(
    role: &str,
    slots: &'static [Slot],
    mut given: impl ExactSizeIterator<Item = Option<&'a TensorDesc>>,
) -> Result<Vec<Operand<'a>>> {
    if given.len() > slots.len() {
        let expected = format!("at most {}", slots.len());
        return Err(Error::mismatch(ErrorKind::InvalidShape, role, expected, given.len()));
    }
    let operand = |slot: &'static Slot| {
        let operand = Operand { slot, desc: given.next().flatten() };
        if slot.presence == Presence::Required {
            operand.expect_present()?;
        }
        if operand.shape().contains(&0) {
            return Err(operand.shape_mismatch("some elements"));
        }
        Ok(operand)
    };
    slots.iter().map(operand).collect()
}
