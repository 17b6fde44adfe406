//! Builds a random case, taking each choice from one byte of entropy.
//!
//! proptest supplies the bytes and shrinks them towards zero. A byte of zero always picks the first
//! option, so generators list the simplest first and failures shrink to small, plain cases.

use serde_json::Value;
use tensorhal::{DType, Precision};

use super::Filling;
use crate::array::strided_offsets;
use crate::block_format::BlockFormat;
use crate::noise::{away_from_zero, noise};
use crate::setup::{Placement, Setup, ViewLayout};
use crate::{Array, Case, Result};

/// More than any generator uses. Beyond them, every choice is the simplest.
pub(crate) const ENTROPY_BYTES: usize = 160;

pub(crate) const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
pub(crate) const NUMBERS: [DType; 5] =
    [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64];
pub(crate) const DTYPES: [DType; 6] =
    [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::Bool];

/// Small sizes, 0, and sizes on either side of the widths of vectors, tiles and NZ fractals.
const SIZES: [usize; 22] =
    [1, 2, 3, 0, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65];
/// Sizes on either side of a cache block's, and sizes of several blocks.
const LONG_SIZES: [usize; 11] = [127, 128, 129, 255, 256, 257, 289, 385, 513, 1025, 2049];
/// The size of each axis in a typical case. Any kernel should take it.
const TYPICAL_SIZE: usize = 64;

/// A case being built. Each choice uses up one byte, so the order of the choices fixes what a seed
/// draws.
#[derive(Default)]
pub(crate) struct CaseBuilder<'a> {
    entropy: &'a [u8],
    /// The choices so far. Equal choices make equal cases.
    pub(crate) choices: Vec<usize>,
    /// Set for a plain case in this type, with sizes that any kernel takes.
    typical: Option<DType>,
    /// The types to keep to, where the operation takes any of them.
    preferred: &'a [DType],
    /// Set for a case of gradients, whose values are then finite floats, and sizes at most this.
    gradient_size_limit: Option<usize>,
    tensors: Vec<(&'static str, Result<Array>)>,
    pub(crate) setup: Setup,
    pub(crate) is_exact: bool,
    /// The inputs are special values that no device rounds, so the check of stability is skipped.
    pub(crate) is_known_stable: bool,
}

impl<'a> CaseBuilder<'a> {
    pub(crate) fn from_entropy(entropy: &'a [u8]) -> Self {
        Self { entropy, ..Self::default() }
    }

    pub(crate) fn preferring(self, preferred: &'a [DType]) -> Self {
        Self { preferred, ..self }
    }

    pub(crate) fn typical(dtype: DType) -> Self {
        Self { typical: Some(dtype), ..Self::default() }
    }

    pub(super) fn limit_for_gradients(&mut self, largest_size: usize) {
        self.gradient_size_limit = Some(largest_size);
    }

    /// Whether the call is to be differentiated, so that it should be smooth and finite.
    pub(crate) fn is_for_gradients(&self) -> bool {
        self.gradient_size_limit.is_some()
    }

    /// One of `sizes`, reduced to the limit in a case of gradients.
    pub(crate) fn size(&mut self, sizes: &[usize]) -> usize {
        match (self.pick(sizes), self.gradient_size_limit) {
            (size, Some(largest)) if size > largest => 2 + size % (largest - 1),
            (size, _) => size,
        }
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        let pick =
            (usize::from(self.entropy.get(self.choices.len()).copied().unwrap_or(0)) * count) >> 8;
        self.choices.push(pick);
        pick
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.pick(&[false, true])
    }

    pub(crate) fn rarely(&mut self) -> bool {
        self.below(4) == 3
    }

    pub(crate) fn dtype(&mut self, options: &[DType]) -> DType {
        let mut options = options.to_vec();
        if self.is_for_gradients() && options.iter().any(|dtype| dtype.is_float()) {
            options.retain(|dtype| dtype.is_float());
        }
        let mut preferred = options.clone();
        preferred.retain(|dtype| self.preferred.contains(dtype));
        self.typical.unwrap_or(self.pick(if preferred.is_empty() { &options } else { &preferred }))
    }

    /// The size of a batch or a number of heads.
    pub(crate) fn few(&mut self) -> usize {
        self.pick(&[1, 2, 3])
    }

    /// Sizes of which one at most is long, so that a case stays quick.
    pub(crate) fn sizes<const N: usize>(&mut self) -> [usize; N] {
        let mut sizes = [(); N].map(|()| self.size(&SIZES));
        let long = self.below(2 * N).checked_sub(N);
        let long_size = self.size(&LONG_SIZES);
        if let Some(axis) = long {
            sizes[axis] = long_size;
        }
        if self.typical.is_some() { [TYPICAL_SIZE; N] } else { sizes }
    }

    pub(crate) fn head_size(&mut self) -> usize {
        let size = self.size(&[1, 8, 16, 17, 32, 40, 64, 80, 128, 130]);
        if self.typical.is_some() { TYPICAL_SIZE } else { size }
    }

    pub(crate) fn page_size(&mut self) -> usize {
        let size = self.size(&[16, 1, 3, 7, 16, 128]);
        if self.typical.is_some() { 128 } else { size }
    }

    pub(crate) fn reduced_if(&mut self, is_reduced: bool) {
        self.setup.precision =
            (is_reduced && !self.is_for_gradients()).then_some(Precision::Reduced);
    }

    /// Up to two leading axes.
    pub(crate) fn batch(&mut self) -> Vec<usize> {
        let sizes = [self.few(), self.few()];
        sizes[..self.pick(&[0, 0, 1, 2])].to_vec()
    }

    /// A shape of up to four axes.
    pub(crate) fn shape(&mut self, least_rank: usize) -> Vec<usize> {
        let sizes = self.sizes::<2>();
        let batch = self.batch();
        let rank = self.pick(&[2, 2, 2, 2, 2, 1, 1, 0]).max(least_rank);
        if rank == 2 { [&batch[..], &sizes].concat() } else { sizes[..rank].to_vec() }
    }

    /// A shape that broadcasts to `shape`.
    pub(crate) fn broadcasting_to(&mut self, shape: &[usize]) -> Vec<usize> {
        let skipped = self.pick(&[0, 0, 0, 1, 2, 4]).min(shape.len());
        shape[skipped..].iter().map(|&size| if self.rarely() { 1 } else { size }).collect()
    }

    /// A magnitude for values of `dtype`, often far from one.
    pub(crate) fn scale(&mut self, dtype: DType) -> f64 {
        self.pick(if self.is_for_gradients() {
            &[1.0, 2.0]
        } else if dtype == DType::F16 {
            &[1.0, 1.0, 6.0, 0.01, 300.0, 5000.0]
        } else {
            &[1.0, 1.0, 6.0, 0.001, 300.0, 1e-12, 1e12]
        })
    }

    /// Where a stream of random numbers starts. Both may use their high words.
    pub(crate) fn seed_and_offset(&mut self) -> (u64, u64) {
        let seed = self.pick(&[0, 11, 1 << 40 | 7, u64::MAX]);
        let offset = self.pick(&[0, 3, 1 << 33 | 5, u64::MAX]);
        (seed, offset)
    }

    /// Adds an input of floats within `scale`.
    pub(crate) fn floats(&mut self, name: &'static str, dtype: DType, shape: &[usize], scale: f64) {
        self.input(name, dtype, shape, |unit| unit * scale);
    }

    /// Adds an input of any type. Floats are sometimes sprinkled with special values, and integers
    /// reach beyond what an `f32` holds.
    pub(crate) fn any_values(&mut self, name: &'static str, dtype: DType, shape: &[usize]) {
        let scale = if dtype.is_float() { self.scale(dtype) } else { self.pick(&[3.0, 3e7]) };
        let has_specials = self.rarely();
        let is_for_gradients = self.is_for_gradients();
        self.input(name, dtype, shape, |unit| {
            if dtype == DType::Bool {
                f64::from(unit > 0.0)
            } else if dtype.is_index() {
                (unit * scale).round()
            } else if is_for_gradients {
                away_from_zero(unit) * scale
            } else if has_specials && unit.abs() > 0.9 {
                [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][(unit.abs() * 1e4) as usize % 4]
            } else {
                unit * scale
            }
        });
    }

    /// Adds an input of indices below `end`.
    pub(crate) fn indices(&mut self, name: &'static str, shape: &[usize], end: usize) {
        let dtype = self.pick(&[DType::I64, DType::I32]);
        self.input(name, dtype, shape, |unit| ((unit + 1.0) / 2.0 * end as f64).floor());
    }

    /// Adds an input in some layout. `value` makes each element from noise in ±1.
    pub(crate) fn input(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(f64) -> f64,
    ) {
        let placement = self.placement(dtype, shape.len());
        let steps = if let Placement::View(view) = &placement {
            view.steps.clone()
        } else {
            vec![1; shape.len()]
        };
        let salt = (self.below(256) << 8 | self.tensors.len()) as u64;
        // Along a repeated axis, every element takes the value of the first.
        let stride = |axis: usize| steps[axis].min(1) * shape[axis + 1..].iter().product::<usize>();
        let sources = strided_offsets(shape, &Vec::from_iter((0..shape.len()).map(stride)));
        let values = sources.into_iter().map(|position| value(noise(salt, position)));
        self.tensors.push((name, Array::from_values(dtype, shape, values)));
        self.setup.layouts.insert(name.to_owned(), placement);
    }

    /// Adds a quantised weight, packed or not.
    pub(crate) fn blocks(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: [usize; 2],
        blocks: BlockFormat,
        filling: Filling,
    ) {
        let bytes = filling.bytes(blocks, shape, (self.below(256) << 8 | 0x80) as u64);
        self.tensors.push((name, Ok(Array::of_blocks(dtype, &shape, blocks, bytes))));
        let placement = if self.rarely() { Placement::Nd } else { Placement::Packed };
        self.setup.layouts.insert(name.to_owned(), placement);
    }

    /// Keeps an input from being a broadcast view, because it is written or its values must differ.
    pub(crate) fn forbid_broadcast(&mut self, name: &str) {
        if let Some(Placement::View(view)) = self.setup.layouts.get_mut(name) {
            view.steps.iter_mut().for_each(|step| *step = (*step).max(1));
        }
    }

    /// Adds an input with these values, in plain ND.
    pub(crate) fn fixed(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(usize) -> f64,
    ) {
        let values = (0..shape.iter().product()).map(value);
        self.tensors.push((name, Array::from_values(dtype, shape, values)));
    }

    /// Gives an input that has its values any layout that keeps them.
    pub(crate) fn randomize_layout(&mut self, name: &str) {
        let Some((_, Ok(array))) = self.tensors.iter().find(|(own, _)| *own == name) else {
            return;
        };
        let placement = self.placement(array.dtype(), array.shape().len());
        self.setup.layouts.insert(name.to_owned(), placement);
        self.forbid_broadcast(name);
    }

    /// Sometimes makes an input the very same tensor as an earlier one of its type and shape.
    pub(crate) fn maybe_alias(&mut self, name: &'static str, earlier: &str) {
        let find = |wanted| self.tensors.iter().position(|(name, _)| *name == wanted);
        let (Some(at), Some(earlier_at)) = (find(name), find(earlier)) else { return };
        if self.rarely()
            && let (Ok(own), Ok(other)) = (&self.tensors[at].1, &self.tensors[earlier_at].1)
            && (own.dtype(), own.shape()) == (other.dtype(), other.shape())
        {
            self.tensors[at].1 = Ok(other.clone());
            self.setup.layouts.insert(name.to_owned(), Placement::SameAs(earlier.to_owned()));
        }
    }

    fn placement(&mut self, dtype: DType, rank: usize) -> Placement {
        match self.below(8) {
            3 if rank >= 2 => Placement::Nz,
            4 if rank == 2 && dtype.is_float() => Placement::Packed,
            5.. => {
                let mut order: Vec<_> = (0..rank).collect();
                if rank >= 2 && self.flag() {
                    order.swap(rank - 1 - self.below(rank - 1), self.below(rank - 1));
                }
                let steps = (0..rank).map(|_| self.pick(&[1, 1, 1, 1, 2, 0])).collect();
                let margins = (0..rank).map(|_| self.pick(&[0, 0, 1])).collect();
                Placement::View(ViewLayout { order, steps, margins })
            }
            _ => Placement::Nd,
        }
    }

    /// The case, with nothing expected yet.
    pub(crate) fn finish(self, op: &str, attrs: &Value) -> Result<Case> {
        let tensors = self.tensors.into_iter().map(|(name, array)| Ok((name, array?)));
        let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
        let case = Case::new(op, &attrs.to_string(), tensors)?.with_setup(self.setup)?;
        let case = Case { is_known_stable: self.is_known_stable, ..case };
        if self.is_exact { case.with_tolerance(0.0) } else { Ok(case) }
    }
}
