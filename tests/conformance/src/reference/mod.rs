//! Every operation in plain scalar `f64`, written from its formula.
//!
//! It shares no arithmetic, layout or random-number code with any device or decomposition, so one
//! mistake cannot appear on both sides of a comparison. Nothing is rounded until the end.

mod attention;
mod elementwise;
mod primitives;
mod products;
mod random;
mod rows;
mod stability;

use tensorhal::{CpuDriver, DType, Drivers, Format};

use crate::array::check_host_room;
use crate::generate::noise;
use crate::operation::Operation;
use crate::{Array, Case, Result};
use primitives::broadcasting;

/// A bound on the reference's memory for each element of an input or output.
const BYTES_PER_ELEMENT: usize = 3 * size_of::<f64>();

/// Row-major values.
#[derive(Clone)]
struct Values {
    shape: Vec<usize>,
    data: Vec<f64>,
}

impl Values {
    fn from_fn(shape: Vec<usize>, value: impl FnMut(usize) -> f64) -> Self {
        Self { data: (0..shape.iter().product()).map(value).collect(), shape }
    }

    /// The same shape, with each value made from its row-major index and its old value.
    fn map(&self, value: impl Fn(usize, f64) -> f64) -> Self {
        Self::from_fn(self.shape.clone(), |index| value(index, self.data[index]))
    }

    fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The position and size of `axis`, and the elements in one slice across the axes after it.
    fn around(&self, axis: isize) -> (usize, usize, usize) {
        let axis = axis.rem_euclid(self.shape.len() as isize) as usize;
        (axis, self.shape[axis], self.shape[axis + 1..].iter().product())
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.data[row * self.width()..][..self.width()]
    }
}

/// The element of `term` that lines up with `index`, where its shape ends the larger one.
fn term_at(term: &Option<Values>, index: usize) -> f64 {
    term.as_ref().map_or(0.0, |term| term.data[index % term.data.len()])
}

/// The position in `shape` that `index` of the larger shape `full` is broadcast from.
fn broadcast_index(mut index: usize, full: &[usize], shape: &[usize]) -> usize {
    let (mut position, mut stride) = (0, 1);
    for (&size, &own) in full.iter().rev().zip(shape.iter().rev()) {
        position += index % size % own * stride;
        (index, stride) = (index / size, stride * own);
    }
    position
}

fn broadcast_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let size = |shape: &[usize], from_end| {
        shape.iter().rev().nth(from_end).copied().filter(|&size| size != 1)
    };
    (0..a.len().max(b.len()))
        .rev()
        .map(|axis| size(a, axis).or(size(b, axis)).unwrap_or(1))
        .collect()
}

impl Case {
    /// The same call, expecting what the `f64` reference gives.
    ///
    /// The reference has no checks of its own, so the case is first run on the CPU to find out
    /// whether it is valid. None of those values is used. Integers beyond 2⁵³ are rounded, so a
    /// case with such values should bring its own expected outputs.
    pub fn with_reference(self) -> Result<Self> {
        let dtypes = self.output_dtypes()?;
        self.with_reference_in(&dtypes)
    }

    /// Validates the case, and that the reference will have room.
    fn output_dtypes(&self) -> Result<Vec<DType>> {
        let cpu = Drivers::new().with_cpu(CpuDriver::new().with_threads(1)).open("cpu")?;
        let outputs = self.replay(&cpu, Format::Nd, 0)?.outputs;
        let arrays =
            self.inputs().map(|(_, array)| array).chain(outputs.iter().map(|(_, array)| array));
        let elements: usize = arrays.map(|array| array.values().len()).sum();
        check_host_room(elements.saturating_mul(BYTES_PER_ELEMENT))?;
        Ok(outputs.iter().map(|(_, array)| array.dtype()).collect())
    }

    fn with_reference_in(self, dtypes: &[DType]) -> Result<Self> {
        let results = Inputs { case: &self, shake: 0.0, salt: 0 }.compute();
        let mut outputs = Vec::new();
        for ((&name, &dtype), values) in self.operation.outputs().iter().zip(dtypes).zip(results) {
            outputs.push((name, expected_array(&self.operation, dtype, values)?));
        }
        Ok(self.expecting(&outputs))
    }
}

/// Floats are kept in `f32`, but for the operations whose whole job is to round them.
fn expected_array(operation: &Operation, dtype: DType, values: Values) -> Result<Array> {
    let keeps_dtype =
        !dtype.is_float() || matches!(operation, Operation::Copy {} | Operation::Fill { .. });
    Array::from_values(if keeps_dtype { dtype } else { DType::F32 }, &values.shape, values.data)
}

/// A case's inputs in `f64`, with each float moved up or down by the share `shake` of itself.
struct Inputs<'a> {
    case: &'a Case,
    shake: f64,
    salt: u64,
}

impl Inputs<'_> {
    fn input(&self, name: &str) -> Values {
        let array = &self.case.tensors[name];
        let shake = if array.dtype().is_float() { self.shake } else { 0.0 };
        let salt =
            name.bytes().fold(self.salt, |salt, byte| (salt * 31 + u64::from(byte)) % 1_000_003);
        let shaken =
            |index| if shake == 0.0 { 1.0 } else { 1.0 + shake.copysign(noise(salt, index)) };
        Values::from_fn(array.shape().to_vec(), |index| array.value(index) * shaken(index))
    }

    fn optional(&self, name: &str) -> Option<Values> {
        self.case.tensors.contains_key(name).then(|| self.input(name))
    }

    fn compute(&self) -> Vec<Values> {
        let input = |name| self.input(name);
        vec![match self.case.operation {
            Operation::Linear { activation } => {
                let sums = products::linear(&input("x"), &input("weight"), &self.optional("bias"));
                sums.map(|_, sum| elementwise::activate(activation, sum))
            }
            Operation::Matmul {} => products::matmul(&input("a"), &input("b")),
            Operation::Activation { kind } => input("x").map(|_, x| elementwise::activate(kind, x)),
            Operation::GatedActivation { kind } => {
                broadcasting(["gate", "up"].map(input), |[gate, up]| {
                    elementwise::activate(kind, gate) * up
                })
            }
            Operation::Softmax { axis } => rows::softmax(&input("x"), axis),
            Operation::LayerNorm(options) => return rows::norm(self, options.eps, true),
            Operation::RmsNorm(options) => return rows::norm(self, options.eps, false),
            Operation::ResidualAdd(options) => elementwise::residual_add(self, options),
            Operation::Rope { interleaved } => elementwise::rope(self, interleaved),
            Operation::Dropout { p, seed, offset } => {
                input("x").map(|index, x| random::dropout(x, index, p, seed, offset))
            }
            Operation::Attention(options) => {
                attention::attention(self.case, ["q", "k", "v"].map(input), options)
            }
            Operation::MultiHeadAttention(options) => attention::multi_head(self, options),
            Operation::ToNz {} => {
                elementwise::to_nz(&input("x"), 256 / self.case.tensors["x"].dtype().bits())
            }
            Operation::Copy {} => input("source"),
            Operation::Fill { value } => input("destination").map(|_, _| value),
            Operation::Arange { start, end } => {
                Values::from_fn(vec![(start..end).count()], |index| start as f64 + index as f64)
            }
            Operation::Unary { kind } => input("x").map(|_, x| primitives::unary(kind, x)),
            Operation::Binary { kind } => {
                broadcasting(["a", "b"].map(input), |[a, b]| primitives::binary(kind, a, b))
            }
            Operation::Select {} => broadcasting(
                ["condition", "if_true", "if_false"].map(input),
                |[condition, yes, no]| if condition == 0.0 { no } else { yes },
            ),
            Operation::Reduce { kind, axis } => primitives::reduce(kind, &input("x"), axis),
            Operation::Gather { axis } => primitives::gather(&input("x"), axis, &input("indices")),
            Operation::Scatter { axis } => {
                primitives::scatter(input("destination"), axis, &input("indices"), &input("source"))
            }
            Operation::Uniform { ref shape, seed, offset } => {
                Values::from_fn(shape.clone(), |index| {
                    f64::from(random::word(index, seed, offset) >> 8) / 2f64.powi(24)
                })
            }
        }]
    }
}
