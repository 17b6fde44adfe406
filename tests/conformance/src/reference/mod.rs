//! Gives a case its expected outputs, from its operation's formula in plain scalar `f64`.
//!
//! A reference shares no arithmetic, layout or random-number code with any device or decomposition,
//! so one mistake cannot appear on both sides of a comparison. Nothing is rounded until the end.

mod differences;
mod gradients;
mod leeway;
mod narrow;
mod perturbation;
pub(crate) mod random;
mod stability;
pub(crate) mod values;

use tensorhal::{Context, CpuDriver, DType, Drivers, Format};

use crate::array::check_host_room;
use crate::{Array, Case, Result};
use differences::Displacement;
pub(crate) use narrow::Rounding;
use perturbation::Perturbation;
use values::Values;

/// A bound on the reference's memory for each element of an input, an output or an intermediate.
const BYTES_PER_ELEMENT: usize = 3 * size_of::<f64>();

impl Case {
    /// The same call, expecting what the `f64` reference gives.
    ///
    /// The reference has no checks of its own, so the case is first run on the CPU to find out
    /// whether it is valid. None of those values is used. Integers beyond 2⁵³ are rounded, so a
    /// case with such values should bring its own expected outputs.
    ///
    /// The gradients of a backward case are the reference's derivatives. Some operations have a
    /// formula for them. The others use finite differences, and then a kink, a tie or a watched
    /// input of more than 16,384 elements is an error.
    pub fn with_reference(self) -> Result<Self> {
        let dtypes = self.output_dtypes()?;
        if self.is_backward() {
            self.expecting_gradients()
        } else {
            self.with_reference_in(&dtypes)
        }
    }

    /// The same, expecting the reference in the outputs' own types.
    pub(crate) fn with_rounded_reference(self) -> Result<Self> {
        let dtypes = self.output_dtypes()?;
        self.expecting_reference(&dtypes)
    }

    fn output_dtypes(&self) -> Result<Vec<DType>> {
        Ok(self.outputs_on_cpu()?.iter().map(Array::dtype).collect())
    }

    /// Runs the case on the CPU, which validates it, and checks that there is memory for `f64`
    /// copies of its inputs and outputs, and for the reference's intermediate values.
    pub(crate) fn outputs_on_cpu(&self) -> Result<Vec<Array>> {
        thread_local! {
            /// Opening a CPU takes longer than a small case does.
            static CPU: tensorhal::Result<Context> =
                Drivers::new().with_cpu(CpuDriver::new().with_threads(1)).open("cpu");
        }
        let cpu = CPU.with(Clone::clone)?;
        let outcome = self.replay(&cpu, Format::Nd, 0);
        cpu.release_memory()?;
        let outputs = outcome?.outputs;
        let arrays =
            self.inputs().map(|(_, array)| array).chain(outputs.iter().map(|(_, array)| array));
        let elements: usize = arrays.map(|array| array.values().len()).sum();
        let intermediates = self.operation.intermediate_elements(&Inputs::of(self));
        check_host_room(elements.saturating_add(intermediates).saturating_mul(BYTES_PER_ELEMENT))?;
        Ok(outputs.into_iter().map(|(_, array)| array).collect())
    }

    fn with_reference_in(self, dtypes: &[DType]) -> Result<Self> {
        let expected: Vec<_> = dtypes.iter().map(|&dtype| self.expected_dtype(dtype)).collect();
        self.expecting_reference(&expected)
    }

    fn expecting_reference(self, dtypes: &[DType]) -> Result<Self> {
        let results = Inputs::of(&self).compute();
        let mut outputs = Vec::new();
        for ((&name, &dtype), values) in self.operation.outputs().iter().zip(dtypes).zip(results) {
            outputs.push((name, Array::from_values(dtype, &values.shape, values.data)?));
        }
        let case = self.expecting(&outputs);
        Ok(Self { tolerance: case.tolerance.or_else(|| case.wider_tolerance()), ..case })
    }

    fn expected_dtype(&self, dtype: DType) -> DType {
        let keeps_dtype = !dtype.is_float() || self.operation.judging().expects_output_dtype;
        if keeps_dtype { dtype } else { DType::F32 }
    }
}

/// A case's inputs in `f64`, with any perturbation or displacement applied.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) case: &'a Case,
    perturbation: Option<Perturbation>,
    displacement: Option<Displacement<'a>>,
}

impl<'a> Inputs<'a> {
    fn of(case: &'a Case) -> Self {
        Self { case, perturbation: None, displacement: None }
    }

    pub(crate) fn unperturbed(self) -> Self {
        Self { perturbation: None, ..self }
    }

    pub(crate) fn get(&self, name: &str) -> Values {
        let array = &self.case.tensors[name];
        let mut values = Values::of(array);
        if let Some(perturbation) = self.perturbation.filter(|_| array.dtype().is_float()) {
            perturbation.apply(name, &mut values);
        }
        if let Some(Displacement { input, direction, step }) = self.displacement
            && self.case.original_of(name) == input
        {
            values.data.iter_mut().zip(direction).for_each(|(value, share)| *value += step * share);
        }
        values
    }

    pub(crate) fn shape(&self, name: &str) -> &'a [usize] {
        self.case.tensors[name].shape()
    }

    pub(crate) fn optional(&self, name: &str) -> Option<Values> {
        self.case.tensors.contains_key(name).then(|| self.get(name))
    }

    fn compute(&self) -> Vec<Values> {
        self.case.operation.reference(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tensorhal::ErrorKind;

    use super::*;
    use crate::Error;
    use crate::generate::CaseBuilder;

    #[test]
    fn a_small_case_whose_reference_would_take_terabytes_is_refused() {
        let sequences = 4096;
        let length = |sequence| if sequence == 0 { 256.0 * 256.0 } else { 0.0 };
        let mut builder = CaseBuilder::default();
        builder.fixed("q", DType::F32, &[sequences, 1, 1, 256], |_| 0.0);
        builder.fixed("k", DType::F32, &[1, 1, 256, 256], |_| 0.0);
        builder.fixed("v", DType::F32, &[1, 1, 256, 256], |_| 0.0);
        builder.fixed("page_table", DType::I32, &[sequences, 256], |_| 0.0);
        builder.fixed("key_lengths", DType::I32, &[sequences], length);
        let case = builder.finish("paged_attention", &json!({})).unwrap();
        case.replay(&tensorhal::open("cpu").unwrap(), Format::Nd, 0).unwrap();
        let error = case.with_reference().unwrap_err();
        assert!(matches!(error, Error::Device(error) if error.kind() == ErrorKind::OutOfMemory));
    }

    #[test]
    fn attention_of_width_zero_has_a_reference_for_any_number_of_keys() {
        let mut builder = CaseBuilder::default();
        for (name, length) in [("q", 2), ("k", 1 << 40), ("v", 1 << 40)] {
            builder.fixed(name, DType::F32, &[1, 1, length, 0], |_| 0.0);
        }
        let case = builder.finish("attention", &json!({"scale": 1})).unwrap();
        assert_eq!(case.with_reference().unwrap().expected("y").unwrap().shape(), [1, 1, 2, 0]);
    }
}
