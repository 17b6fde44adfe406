//! Gathers the steps of a plan. A step's result is a new contiguous temporary, which suits every
//! operator.

use std::borrow::Cow;
use std::sync::Arc;

use tensorhal_hal::OpDesc;

use super::{Buffer, Plan, Scalar, Temporary, View};
use crate::queue::Queue;
use crate::sys::DataType;
use crate::sys::operators::{Cast, InplaceCopy, InplaceFillScalar, Operator};

/// Why an operation is declined.
pub(crate) type Reason = Cow<'static, str>;

#[derive(Default)]
pub(crate) struct Planner {
    temporaries: Vec<Temporary>,
    steps: Vec<Box<dyn Operator>>,
}

impl Planner {
    pub(crate) fn push(&mut self, operator: impl Operator) {
        self.steps.push(Box::new(operator));
    }

    pub(crate) fn temporary(&mut self, dtype: DataType, shape: &[usize]) -> View {
        let view = View::new(Buffer::Temporary(self.temporaries.len()), dtype, shape);
        let bytes = view.elements().saturating_mul(dtype.bytes());
        self.temporaries.push(Temporary::Scratch { bytes });
        view
    }

    /// Adds the operator that `make` builds around a new result, and returns that result.
    pub(crate) fn compute<O: Operator>(
        &mut self,
        dtype: DataType,
        shape: &[usize],
        make: impl FnOnce(View) -> O,
    ) -> View {
        let out = self.temporary(dtype, shape);
        self.push(make(out));
        out
    }

    /// As [`compute`](Self::compute), for a result of `x`'s type and shape.
    pub(crate) fn map<O: Operator>(&mut self, x: View, make: impl FnOnce(View, View) -> O) -> View {
        self.compute(x.dtype, &x.shape, |out| make(x, out))
    }

    pub(crate) fn fill(&mut self, this: View, value: f64) {
        self.push(InplaceFillScalar { this, value: Scalar::new(this.dtype, value) });
    }

    pub(crate) fn full(&mut self, dtype: DataType, shape: &[usize], value: f64) -> View {
        let out = self.temporary(dtype, shape);
        self.fill(out, value);
        out
    }

    /// One element, which broadcasts to anything.
    pub(crate) fn constant(&mut self, dtype: DataType, value: f64) -> View {
        self.full(dtype, &[], value)
    }

    /// The two have one type and shape.
    pub(crate) fn copy(&mut self, to: View, from: View) {
        self.push(InplaceCopy { this: to, src: from });
    }

    pub(crate) fn contiguous(&mut self, x: View) -> View {
        self.reshape(x, &x.shape)
    }

    pub(crate) fn reshape(&mut self, x: View, shape: &[usize]) -> View {
        x.reshaped(shape).unwrap_or_else(|| {
            let copy = self.map(x, |src, this| InplaceCopy { this, src });
            View::new(copy.buffer, x.dtype, shape)
        })
    }

    /// The vendor's conversion, which is trusted only with values that `dtype` can hold.
    pub(crate) fn cast(&mut self, x: View, dtype: DataType) -> View {
        if x.dtype == dtype {
            return x;
        }
        // It takes no strided bools.
        let this = if x.dtype == DataType::BOOL { self.contiguous(x) } else { x };
        self.compute(dtype, &x.shape, |out| Cast { this, dtype, out })
    }

    /// `x` in `f32`, for operators that do not say how precisely they treat 16-bit floats.
    pub(crate) fn widen(&mut self, x: View) -> View {
        self.cast(x, DataType::F32)
    }

    /// Makes `result` the contents of `output`, which has as many elements. Where it can, the step
    /// that made the result writes it there in the first place.
    pub(crate) fn deliver(&mut self, result: View, output: View) {
        let result = self.cast(result, output.dtype);
        let result =
            if result.shape == output.shape { result } else { self.reshape(result, &output.shape) };
        let whole = Temporary::Scratch { bytes: result.elements() * result.dtype.bytes() };
        match (result.buffer, output.buffer) {
            (Buffer::Temporary(number), Buffer::Output(slot))
                if self.temporaries[number] == whole
                    && [result, output].iter().all(|v| v.is_contiguous() && v.offset == 0) =>
            {
                self.temporaries[number] = Temporary::Output(slot);
            }
            _ => self.copy(output, result),
        }
    }

    /// Looks up each step's operator, and declines if one is not installed.
    pub(crate) fn finish(self, desc: &OpDesc, queue: &Arc<Queue>) -> Result<Plan, Reason> {
        let steps = self.steps.into_iter().map(|step| match queue.cann.operator(step.name()) {
            Some(phases) => Ok((step, phases)),
            None => Err(format!("this CANN release has no {}", step.name())),
        });
        Ok(Plan {
            name: format!("aclnn.{}.{}", desc.outputs()[0].dtype(), desc.op().name()),
            queue: queue.clone(),
            temporaries: self.temporaries,
            steps: steps.collect::<Result<_, _>>()?,
        })
    }
}
