//! Seeded random tensors. There is no hidden state: a [`Seed`] decides every value.

use std::f64::consts::TAU;
use std::ops::Range;

use tensorhal_hal::{DType, Op, Probability, Result, TensorDesc, f16};

use crate::execute::Call;
use crate::execute::capture;
use crate::{Context, Tensor, check};

/// Chooses one Philox4x32-10 stream, which is the same on every device and in every format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seed {
    key: u64,
    offset: u64,
}

impl Seed {
    /// The stream of `key` at offset 0.
    pub const fn new(key: u64) -> Self {
        Self { key, offset: 0 }
    }

    /// The stream of the same key at `offset`. Streams at different offsets are independent.
    #[must_use]
    pub const fn with_offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// The generator's key.
    pub const fn key(self) -> u64 {
        self.key
    }

    /// The upper half of the generator's counter.
    pub const fn offset(self) -> u64 {
        self.offset
    }

    /// As a kernel takes it.
    pub(crate) fn words(self) -> [i64; 2] {
        [self.key.cast_signed(), self.offset.cast_signed()]
    }
}

/// A reproducible supply of [`Seed`]s, so that each layer or tensor gets values of its own.
#[derive(Clone, Debug)]
pub struct Generator {
    next: Seed,
}

impl Generator {
    /// Supplies the streams of `key`, from offset 0 on.
    pub const fn new(key: u64) -> Self {
        Self { next: Seed::new(key) }
    }

    /// A seed that this generator has not given before.
    pub fn next_seed(&mut self) -> Seed {
        let seed = self.next;
        self.next.offset = seed.offset.wrapping_add(1);
        seed
    }

    /// A key for something that draws many streams of its own, such as a layer's dropout.
    pub(crate) fn next_key(&mut self) -> u64 {
        // An odd multiplier gives each offset another key; Philox does the mixing.
        let seed = self.next_seed();
        seed.key ^ seed.offset.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Context {
    /// Floats spread evenly over `range`, with the same bits on every device. Rounding may reach
    /// its end.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let draw = || cpu.uniform(&[8], tensorhal::DType::F32, 2.0..3.0, tensorhal::Seed::new(7));
    /// let values = draw()?.to_vec::<f32>()?;
    /// assert!(values.iter().all(|value| (2.0..=3.0).contains(value)));
    /// assert_eq!(draw()?.to_vec::<f32>()?, values);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn uniform(
        &self,
        shape: &[usize],
        dtype: DType,
        range: Range<f64>,
        seed: Seed,
    ) -> Result<Tensor> {
        let Range { start: low, end: high } = range;
        self.operation("uniform", || {
            check::float("result", dtype)?;
            check::finite("the range's start", low)?;
            check::finite("the range's end", high)?;
            check::finite("the range's width", high - low)?;
            if dtype == DType::F16 && low.abs().max(high.abs()) > f16::MAX.into() {
                let actual = format!("{low:?} to {high:?}");
                return Err(check::wrong_option("range", "one that f16 holds", actual));
            }
            if low > high {
                return Err(check::wrong_option(
                    "the range's end",
                    format_args!("{low} or more"),
                    high,
                ));
            }
            let unit = self.unit_uniform(shape, seed)?;
            self.scale_and_shift(unit, high - low, low, dtype)
        })
    }

    /// Normal floats with this mean and standard deviation. Devices agree on them to rounding.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.normal(&[1000], tensorhal::DType::F32, 5.0, 1.0, tensorhal::Seed::new(7))?;
    /// assert!((cpu.mean(&x, 0)?.to_vec::<f32>()?[0] - 5.0).abs() < 0.2);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn normal(
        &self,
        shape: &[usize],
        dtype: DType,
        mean: f64,
        deviation: f64,
        seed: Seed,
    ) -> Result<Tensor> {
        self.operation("normal", || {
            check::float("result", dtype)?;
            check::finite("mean", mean)?;
            check::finite("deviation", deviation)?;
            if deviation < 0.0 {
                return Err(check::wrong_option("deviation", "0 or more", deviation));
            }
            // Box and Muller's transform. `1 - u` is never 0, so the logarithm is finite.
            let count = TensorDesc::contiguous(dtype, shape)?.elements();
            let pairs = self.unit_uniform(&[2, count], seed)?;
            let mut radius = self.sub(&self.constant(1.0)?, &pairs.slice(0, ..1)?)?;
            radius = self.sqrt(&self.mul_scalar(&self.log(&radius)?, -2.0)?)?;
            let cosine = self.cos(&self.mul_scalar(&pairs.slice(0, 1..)?, TAU)?)?;
            self.scale_and_shift(
                self.mul(&radius, &cosine)?.reshape(shape)?,
                deviation,
                mean,
                dtype,
            )
        })
    }

    fn scale_and_shift(
        &self,
        mut x: Tensor,
        scale: f64,
        shift: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        x = self.mul_scalar(&x, scale)?;
        x = self.add_scalar(&x, shift)?;
        self.cast(&x, dtype)
    }

    /// The dropout mask of a tensor of `shape`: true where an element is kept.
    pub(crate) fn keep_mask(
        &self,
        shape: &[usize],
        p: Probability,
        seed: &Tensor,
    ) -> Result<Tensor> {
        let keep = self.output(DType::Bool, shape)?;
        self.dispatch_primitive(Call::new(Op::RandomKeep(p), &[Some(seed)], &[&keep]))?;
        Ok(keep)
    }

    fn unit_uniform(&self, shape: &[usize], seed: Seed) -> Result<Tensor> {
        let y = self.output(DType::F32, shape)?;
        let seed = self.upload_seed(seed)?;
        self.dispatch_primitive(Call::new(Op::RandomUniform, &[Some(&seed)], &[&y]))?;
        Ok(y)
    }

    pub(crate) fn upload_seed(&self, seed: Seed) -> Result<Tensor> {
        self.repeatable_seed(|| {
            capture::unrecorded(|| self.tensor(&[2], &seed.words())).inspect(capture::add_seed)
        })
    }
}
