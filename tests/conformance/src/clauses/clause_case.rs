//! Builds the case that tests one clause of an operation's contract.

use serde_json::Value;
use tensorhal::{DType, Fusions, Precision};

use crate::block_format::BlockFormat;
use crate::generate::{BackwardOptions, Filling};
use crate::noise::noise;
use crate::setup::{Placement, Setup};
use crate::{Array, Case, Result, default_tolerance};

/// Builds the fixed case for one clause of a contract. Clones can be varied, as by their layouts.
#[derive(Clone)]
pub(crate) struct ClauseCase {
    /// The clause, in words for a failure's report.
    pub(crate) about: String,
    attrs: Value,
    pub(crate) tensors: Vec<Operand>,
    pub(crate) setup: Setup,
    criterion: Criterion,
    /// The inputs that a backward pass watches. Empty means every float input.
    watched: &'static [&'static str],
    /// Whether it is one of a sweep that is known to include cases which rounding alone could fail.
    #[cfg_attr(not(test), expect(dead_code, reason = "only a test reads it"))]
    pub(crate) may_be_set_aside: bool,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) elements: Elements,
}

#[derive(Clone)]
pub(crate) enum Elements {
    Values(Vec<f64>),
    /// For integers and NaNs that an `f64` would not keep.
    Bits(Vec<i64>),
    Blocks(BlockFormat, Vec<u8>),
}

/// What counts as a right result.
#[derive(Clone, Copy, PartialEq)]
enum Criterion {
    /// Within the tolerance. Like a random case, it is set aside if rounding alone could fail it.
    IfStable,
    /// Within the tolerance, without checking that perturbed inputs give a similar result.
    AssumedStable,
    /// Likewise, and with no more than its type's tolerance although its weight is quantised.
    WithoutLeeway,
    /// The reference, rounded to the output's type, and nothing else.
    Exactly,
}

impl ClauseCase {
    pub(crate) fn new(attrs: Value) -> Self {
        Self {
            about: String::new(),
            attrs,
            tensors: Vec::new(),
            setup: Setup { guard_scratch: true, ..Setup::default() },
            criterion: Criterion::IfStable,
            watched: &[],
            may_be_set_aside: false,
        }
    }

    pub(crate) fn about(self, clause: &str) -> Self {
        Self { about: clause.to_owned(), ..self }
    }

    pub(crate) fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.attrs[name] = value.into();
        self
    }

    /// Adds or replaces an input, with `value` at each row-major position.
    pub(crate) fn with(
        self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(usize) -> f64,
    ) -> Self {
        let values = (0..shape.iter().product()).map(value).collect();
        self.put(Operand { name, dtype, shape: shape.to_vec(), elements: Elements::Values(values) })
    }

    /// Adds or replaces an input that repeats `values` until it is full.
    pub(crate) fn cycle(
        self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        values: &[f64],
    ) -> Self {
        self.with(name, dtype, shape, |at| values[at % values.len()])
    }

    /// Adds or replaces an input of ordinary values, which differ from those of any other name.
    pub(crate) fn any(self, name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        let salt = name.bytes().fold(0, |salt, byte| (salt * 31 + u64::from(byte)) % 1_000_003);
        self.with(name, dtype, shape, |at| match dtype {
            DType::Bool => f64::from(noise(salt, at) > -0.2),
            DType::I32 | DType::I64 => (1000.0 * noise(salt, at)).round(),
            _ => noise(salt, at),
        })
    }

    /// Adds or replaces an input or `expected.y`, whose elements are the low bytes of `bits`.
    pub(crate) fn bits(
        self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        bits: impl IntoIterator<Item = i64>,
    ) -> Self {
        let elements = Elements::Bits(bits.into_iter().collect());
        self.put(Operand { name, dtype, shape: shape.to_vec(), elements })
    }

    /// Adds or replaces a quantised weight.
    pub(crate) fn blocks(
        self,
        name: &'static str,
        dtype: DType,
        shape: [usize; 2],
        blocks: BlockFormat,
        filling: Filling,
    ) -> Self {
        self.block_bytes(name, dtype, shape, blocks, filling.bytes(blocks, shape, 11))
    }

    pub(crate) fn block_bytes(
        self,
        name: &'static str,
        dtype: DType,
        shape: [usize; 2],
        blocks: BlockFormat,
        bytes: Vec<u8>,
    ) -> Self {
        let elements = Elements::Blocks(blocks, bytes);
        self.put(Operand { name, dtype, shape: shape.to_vec(), elements })
    }

    /// Makes the input `name` the very same tensor as `other`.
    pub(crate) fn alias(mut self, name: &'static str, other: &str) -> Self {
        self.setup.layouts.insert(name.to_owned(), Placement::SameAs(other.to_owned()));
        let same = self.tensors.iter().find(|tensor| tensor.name == other).cloned();
        same.into_iter().fold(self, |case, same| case.put(Operand { name, ..same }))
    }

    fn put(mut self, operand: Operand) -> Self {
        self.tensors.retain(|tensor| tensor.name != operand.name);
        self.tensors.push(operand);
        self
    }

    /// The result is not a matter of accuracy: there is one right value for each element.
    pub(crate) fn exact(self) -> Self {
        Self { criterion: Criterion::Exactly, ..self }
    }

    /// Skips the check of stability. The inputs are chosen so that any order of evaluation gives
    /// the right result, although slightly different inputs would not.
    pub(crate) fn assume_stable(self) -> Self {
        Self { criterion: Criterion::AssumedStable, ..self }
    }

    pub(crate) fn without_leeway(self) -> Self {
        Self { criterion: Criterion::WithoutLeeway, ..self }
    }

    /// Runs it only once, with its weight packed.
    pub(crate) fn packed(mut self) -> Self {
        self.setup.layouts.insert("weight".to_owned(), Placement::Packed);
        self
    }

    /// The scheme and type of its quantised weight, if it has one.
    pub(crate) fn quantized_weight(&self) -> Option<(BlockFormat, DType)> {
        self.tensors.iter().find_map(|tensor| match tensor.elements {
            Elements::Blocks(blocks, _) => Some((blocks, tensor.dtype)),
            _ => None,
        })
    }

    /// It is left out if its result underflows or overflows its type, or is unstable.
    pub(crate) fn if_possible(self) -> Self {
        Self { may_be_set_aside: true, ..self }
    }

    pub(crate) fn reduced(mut self) -> Self {
        self.setup.precision = Some(Precision::Reduced);
        self.about("reduced precision")
    }

    pub(crate) fn signed_zeros(mut self) -> Self {
        self.setup.signed_zeros = true;
        self
    }

    /// Some forms of a primitive are reached only through a decomposition.
    pub(crate) fn unfused(mut self) -> Self {
        self.setup.fusion = Some(Fusions::none().to_string());
        self
    }

    /// Runs it only once, in plain ND.
    pub(crate) fn large(mut self) -> Self {
        let plain = self.tensors.iter().map(|tensor| (tensor.name.to_owned(), Placement::Nd));
        self.setup.layouts.extend(plain);
        self.setup.guard_scratch = false;
        self.about("more elements than 16 bits count")
    }

    #[cfg(test)]
    pub(crate) fn is_checked_for_stability(&self) -> bool {
        self.criterion == Criterion::IfStable
    }

    #[cfg(test)]
    pub(crate) fn describe(&self) -> String {
        let inputs =
            self.tensors.iter().map(|it| format!("{} {} {:?}", it.name, it.dtype, it.shape));
        format!("{}: {} {}", self.about, self.attrs, Vec::from_iter(inputs).join(", "))
    }

    /// In a backward pass, only these inputs are watched.
    pub(crate) fn watching(self, watched: &'static [&'static str]) -> Self {
        Self { watched, ..self }
    }

    fn call(&self, op: &str) -> Result<Case> {
        let tensors = self.tensors.iter().map(|tensor| Ok((tensor.name, tensor.to_array()?)));
        let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
        Case::new(op, &self.attrs.to_string(), tensors)?.with_setup(self.setup.clone())
    }

    /// The case of its backward pass, with what it expects. A test checks that each is stable.
    pub(crate) fn finish_backward(&self, op: &str) -> Result<Case> {
        let call = self.call(op)?;
        let case = BackwardOptions::PLAIN.of(&call, &call.outputs_on_cpu()?)?;
        let case = case.expect("a clause about gradients has floats");
        let watched = if self.watched.is_empty() { &case.watched } else { self.watched };
        case.differentiated(watched, &[])?.expecting_gradients()
    }

    /// The case with what it expects, or `None` if rounding alone could fail it.
    pub(crate) fn finish(&self, op: &str) -> Result<Option<Case>> {
        let case = self.call(op)?;
        if case.expected("y").is_some() {
            return case.with_tolerance(0.0).map(Some);
        }
        match self.criterion {
            Criterion::IfStable => case.with_reference_if_stable(),
            Criterion::AssumedStable => case.with_reference_if_it_fits(),
            Criterion::WithoutLeeway => {
                let tolerance = default_tolerance(self.tensors[0].dtype);
                case.with_tolerance(tolerance)?.with_reference_if_it_fits()
            }
            Criterion::Exactly => case.with_rounded_reference()?.with_tolerance(0.0).map(Some),
        }
    }
}

impl Operand {
    fn to_array(&self) -> Result<Array> {
        match &self.elements {
            Elements::Values(values) => {
                Array::from_values(self.dtype, &self.shape, values.iter().copied())
            }
            Elements::Bits(bits) => {
                let width = self.dtype.bytes_for(1);
                let bytes = bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(width));
                Ok(Array::owning(self.dtype, &self.shape, bytes.collect()))
            }
            Elements::Blocks(blocks, bytes) => {
                Ok(Array::of_blocks(self.dtype, &self.shape, *blocks, bytes.clone()))
            }
        }
    }
}
