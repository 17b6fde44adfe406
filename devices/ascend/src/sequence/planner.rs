//! Gathers the steps of a sequence. A step's result is a new contiguous temporary, which suits
//! every operator.

use std::sync::{Arc, OnceLock};

use tensorhal_hal::OpDesc;

use super::{
    Constant, DropMask, LengthSource, LengthStep, OperatorSequence, Resources, Step, Temporary,
};
use crate::arguments::Scalar;
use crate::fast_paths::{AllowedPaths, FastPath};
use crate::operators::{Arange, Cast, InplaceCopy, InplaceFillScalar, Operator};
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, Buffer, elements_in};

/// A longer fill or range is computed on each launch instead of being kept.
const MAX_CONSTANT_ELEMENTS: usize = 1 << 17;

pub(crate) struct Planner {
    paths: AllowedPaths,
    fast_paths: Vec<FastPath>,
    temporaries: Vec<Temporary>,
    /// The numbers of the scratch temporaries that later steps may need, oldest first.
    in_use: Vec<usize>,
    /// The numbers of the scratch temporaries that are free for reuse.
    spare: Vec<usize>,
    /// The numbers of those that have been reused, perhaps with a wider type.
    reused: Vec<usize>,
    steps: Vec<Box<dyn Operator>>,
    length_step: Option<LengthStep>,
}

impl Planner {
    pub(crate) fn new(paths: AllowedPaths) -> Self {
        Self {
            paths,
            fast_paths: Vec::new(),
            temporaries: Vec::new(),
            in_use: Vec::new(),
            spare: Vec::new(),
            reused: Vec::new(),
            steps: Vec::new(),
            length_step: None,
        }
    }

    /// Whether `path` is allowed. If so, the sequence is recorded as depending on it.
    pub(crate) fn try_fast_path(&mut self, path: FastPath) -> bool {
        let is_allowed =
            self.paths != AllowedPaths::None && self.paths != AllowedPaths::AllBut(path);
        if is_allowed {
            self.fast_paths.push(path);
        }
        is_allowed
    }

    pub(crate) fn push(&mut self, operator: impl Operator) {
        self.steps.push(Box::new(operator));
    }

    /// Adds the sequence's one operator that takes [`Lengths`](crate::arguments::Lengths).
    pub(crate) fn push_with_lengths(&mut self, source: LengthSource, operator: impl Operator) {
        let step = LengthStep { number: self.steps.len(), source };
        assert!(self.length_step.replace(step).is_none());
        self.push(operator);
    }

    pub(crate) fn temporary(&mut self, dtype: DataType, shape: &[usize]) -> AscendView {
        let bytes = elements_in(shape).saturating_mul(dtype.bytes());
        let fits = |&number: &usize| match self.temporaries[number] {
            Temporary::Scratch { bytes: held } => held >= bytes,
            _ => false,
        };
        let number = match self.spare.iter().position(fits) {
            Some(at) => {
                self.reused.push(self.spare[at]);
                self.spare.remove(at)
            }
            None => {
                self.temporaries.push(Temporary::Scratch { bytes });
                self.temporaries.len() - 1
            }
        };
        self.in_use.push(number);
        AscendView::new(Buffer::Temporary(number), dtype, shape)
    }

    /// Adds steps whose temporaries no later step reads, so that later ones may take their place.
    pub(crate) fn with_scoped_temporaries(&mut self, add_steps: impl FnOnce(&mut Self)) {
        let older = self.in_use.len();
        add_steps(self);
        self.spare.splice(..0, self.in_use.drain(older..));
    }

    fn add_temporary(
        &mut self,
        temporary: Temporary,
        dtype: DataType,
        shape: &[usize],
    ) -> AscendView {
        self.temporaries.push(temporary);
        AscendView::new(Buffer::Temporary(self.temporaries.len() - 1), dtype, shape)
    }

    pub(crate) fn drop_mask(&mut self, mask: DropMask) -> AscendView {
        self.add_temporary(Temporary::DropMask(mask), DataType::U8, &[mask.bytes()])
    }

    /// Adds the operator that `make` builds around a new result, and returns that result.
    pub(crate) fn compute<O: Operator>(
        &mut self,
        dtype: DataType,
        shape: &[usize],
        make: impl FnOnce(AscendView) -> O,
    ) -> AscendView {
        let out = self.temporary(dtype, shape);
        self.push(make(out));
        out
    }

    /// As [`compute`](Self::compute), for a result of `x`'s type and shape.
    pub(crate) fn map<O: Operator>(
        &mut self,
        x: AscendView,
        make: impl FnOnce(AscendView, AscendView) -> O,
    ) -> AscendView {
        self.compute(x.dtype, &x.shape, |out| make(x, out))
    }

    pub(crate) fn fill(&mut self, this: AscendView, value: f64) {
        self.push(InplaceFillScalar { this, value: Scalar::new(this.dtype, value) });
    }

    /// A tensor filled with `value`. It may be a shared constant, as may a range or a triangle, so
    /// no step may write to any of them.
    pub(crate) fn full(&mut self, dtype: DataType, shape: &[usize], value: f64) -> AscendView {
        let length = elements_in(shape);
        if length <= MAX_CONSTANT_ELEMENTS {
            let constant = Constant::Full { value: Scalar::new(dtype, value), length };
            return self.add_temporary(Temporary::Constant(constant), dtype, shape);
        }
        let out = self.temporary(dtype, shape);
        self.fill(out, value);
        out
    }

    /// One element, which broadcasts to anything.
    pub(crate) fn constant(&mut self, dtype: DataType, value: f64) -> AscendView {
        self.full(dtype, &[], value)
    }

    /// `0, 1, …, length - 1`
    pub(crate) fn arange(&mut self, dtype: DataType, length: usize) -> AscendView {
        self.arange_by(dtype, length, 1)
    }

    pub(crate) fn arange_by(&mut self, dtype: DataType, length: usize, step: usize) -> AscendView {
        if length > MAX_CONSTANT_ELEMENTS {
            return self.computed_range(dtype, length, step);
        }
        let constant = Constant::Range { dtype, length, step };
        self.add_temporary(Temporary::Constant(constant), dtype, &[length])
    }

    /// As [`arange_by`](Self::arange_by), but computed on each launch rather than kept as a
    /// constant.
    pub(crate) fn computed_range(
        &mut self,
        dtype: DataType,
        length: usize,
        step: usize,
    ) -> AscendView {
        let [start, end, step] =
            [0, length * step, step].map(|number| Scalar::new(dtype, number as f64));
        self.compute(dtype, &[length], |out| Arange { start, end, step, out })
    }

    /// A square of bools, true above the diagonal.
    pub(crate) fn triangle(&mut self, side: usize) -> AscendView {
        let constant = Temporary::Constant(Constant::Triangle { side });
        self.add_temporary(constant, DataType::BOOL, &[side, side])
    }

    /// The two have one shape, and `to`'s type holds every value of `from`'s, or both are floats.
    pub(crate) fn copy(&mut self, to: AscendView, from: AscendView) {
        self.push(InplaceCopy { this: to, src: from });
    }

    pub(crate) fn contiguous(&mut self, x: AscendView) -> AscendView {
        self.reshape(x, &x.shape)
    }

    pub(crate) fn reshape(&mut self, x: AscendView, shape: &[usize]) -> AscendView {
        x.reshaped(shape).unwrap_or_else(|| {
            let copy = self.map(x, |src, this| InplaceCopy { this, src });
            AscendView::new(copy.buffer, x.dtype, shape)
        })
    }

    /// The vendor's conversion, which is trusted only with values that `dtype` can hold.
    pub(crate) fn cast(&mut self, x: AscendView, dtype: DataType) -> AscendView {
        if x.dtype == dtype {
            return x;
        }
        // It takes no strided bools.
        let this = if x.dtype == DataType::BOOL { self.contiguous(x) } else { x };
        self.compute(dtype, &x.shape, |out| Cast { this, dtype, out })
    }

    /// `x` in `f32`, for operators that do not say how precisely they treat 16-bit floats.
    pub(crate) fn widen(&mut self, x: AscendView) -> AscendView {
        self.cast(x, DataType::F32)
    }

    /// Makes `result` the contents of `output`, which has as many elements. Where it can, the step
    /// that made the result writes it there in the first place.
    pub(crate) fn write_output(&mut self, result: AscendView, output: AscendView) {
        let result = self.cast(result, output.dtype);
        let result =
            if result.shape == output.shape { result } else { self.reshape(result, &output.shape) };
        let whole = Temporary::Scratch { bytes: result.elements() * result.dtype.bytes() };
        match (result.buffer, output.buffer) {
            // The output need not be aligned for the type that a reused temporary had before.
            (Buffer::Temporary(number), Buffer::Output(slot))
                if self.temporaries[number] == whole
                    && !self.reused.contains(&number)
                    && [result, output].iter().all(|v| v.is_contiguous() && v.offset == 0) =>
            {
                self.temporaries[number] = Temporary::Output(slot);
            }
            _ => self.copy(output, result),
        }
    }

    /// Looks up each step's operator, and declines if one is not installed.
    pub(crate) fn finish(
        self,
        desc: &OpDesc,
        resources: &Arc<Resources>,
    ) -> Result<OperatorSequence, Reason> {
        let steps = self.steps.into_iter().map(|operator| {
            match resources.stream.cann.operator(operator.name()) {
                Some(phases) => Ok(Step { operator, phases }),
                None => Err(format!("this CANN release has no {}", operator.name())),
            }
        });
        Ok(OperatorSequence {
            name: format!("aclnn.{}.{}", desc.outputs()[0].dtype(), desc.op().name()),
            resources: resources.clone(),
            constants: self.temporaries.iter().map(|_| OnceLock::new()).collect(),
            temporaries: self.temporaries,
            steps: steps.collect::<Result<_, _>>()?,
            length_step: self.length_step,
            alternative: None,
            // The runtime can decompose any operation but a primitive.
            has_fallback: !self.fast_paths.is_empty() || !desc.op().signature().is_primitive,
            fast_paths: self.fast_paths,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_made_in_the_output_only_if_no_earlier_step_had_its_memory() {
        let copies_after = |earlier_steps: fn(&mut Planner)| {
            let mut planner = Planner::new(AllowedPaths::None);
            planner.with_scoped_temporaries(earlier_steps);
            let result = planner.temporary(DataType::F16, &[8]);
            planner.write_output(result, AscendView::new(Buffer::Output(0), DataType::F16, &[8]));
            planner.steps.len()
        };
        assert_eq!(copies_after(|_| {}), 0);
        assert_eq!(copies_after(|planner| _ = planner.temporary(DataType::F32, &[4])), 1);
    }
}
