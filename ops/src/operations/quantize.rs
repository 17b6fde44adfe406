//! Weights in quantised blocks: making them, reading them back, and readying them for a device.
//!
//! Blocks are made from floats only on the host, so every device gets the same ones. That, like the
//! decoding for a device without kernels, is part of loading a weight, and does not count as a
//! fallback.

use std::ops::Range;

use tensorhal_hal::{
    Activation, DType, Error, ErrorKind, Format, Op, OpDesc, Quantization, Result, TensorDesc, f16,
};

use crate::{Context, Tensor, check};

/// The host works on about this many elements at a time, so that it never holds a weight as floats.
pub(super) const BAND_ELEMENTS: usize = 1 << 20;

impl Context {
    /// A float `weight [N, K]` in the blocks of `scheme`, which must fill its rows. It keeps its
    /// type.
    ///
    /// It is an alias if it has that scheme already. A value that is not finite, or is beyond the
    /// range of the blocks' `f16` scales, is an error. [Pack](Self::pack) the result before use.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::{DType, Quantization};
    ///
    /// let ones = cpu.ones(&[1, 32], DType::F32)?;
    /// let weight = cpu.pack(&cpu.quantize(&ones, Quantization::Q4_0)?)?;
    /// assert_eq!(weight.to_quantized_bytes()?.len(), 18);
    /// assert_eq!(cpu.linear(&ones, &weight).run()?.to_vec::<f32>()?, [32.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn quantize(&self, weight: &Tensor, scheme: Quantization) -> Result<Tensor> {
        self.operation("quantize", || {
            if weight.quantization() == Some(scheme) {
                return self.alias(weight);
            }
            self.check_ownership([weight])?;
            self.refuse_gradient(weight)?;
            let desc = TensorDesc::quantized(weight.dtype(), weight.shape(), scheme)?;
            let floats = match weight.quantization() {
                Some(_) => self.decoded(weight)?,
                None => weight.context().to_format(weight, Format::Nd)?,
            };
            let host = self.on_host();
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(desc.span_bytes()).map_err(|_| {
                let message = format!("no host memory for {} bytes", desc.span_bytes());
                Error::new(ErrorKind::OutOfMemory, message)
            })?;
            for rows in bands(weight) {
                let band = host.transfer(&floats.slice(0, rows)?)?;
                bytes.extend(host.encoded(&band, scheme)?.to_quantized_bytes()?);
            }
            self.upload(desc, &bytes)
        })
    }

    /// Uploads the blocks of a weight `[N, K]`, as a GGUF file holds them, that decode to `dtype`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::{DType, Quantization, f16};
    ///
    /// // One block: its scale, and then 32 signed bytes.
    /// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[6; 32]].concat();
    /// let weight = cpu.quantized_from_bytes(&[1, 32], DType::F32, Quantization::Q8_0, &block)?;
    /// assert_eq!(weight.to_vec::<f32>()?, [3.0; 32]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn quantized_from_bytes(
        &self,
        shape: &[usize],
        dtype: DType,
        scheme: Quantization,
        bytes: &[u8],
    ) -> Result<Tensor> {
        self.operation("quantized_from_bytes", || {
            let desc = TensorDesc::quantized(dtype, shape, scheme)?;
            if desc.span_bytes() != bytes.len() {
                let expected = format!("{} bytes for {scheme} {shape:?}", desc.span_bytes());
                let kind = ErrorKind::InvalidShape;
                return Err(Error::mismatch(kind, "data", expected, bytes.len()));
            }
            self.upload(desc, bytes)
        })
    }

    /// Whether the device has kernels for a quantised `weight` in the layout given, or else why
    /// not.
    pub(super) fn takes_quantized(&self, weight: &TensorDesc) -> Result<Result<(), String>> {
        let dtype = weight.dtype();
        let &[width, depth] = weight.shape() else {
            unreachable!("a quantised weight is a matrix")
        };
        let row = |length| TensorDesc::contiguous(dtype, &[1, length]);
        let weight = Some(weight.clone());
        let index = TensorDesc::contiguous(DType::I64, &[1])?;
        let factors = vec![Some(row(depth)?), weight.clone(), None];
        let product = OpDesc::new(Op::linear(Activation::None), factors, vec![row(width)?]);
        let look_up = OpDesc::new(Op::gather(0), vec![weight, Some(index)], vec![row(depth)?]);
        let locked = self.runtime().lock_device()?;
        Ok(locked
            .would_run(product, self.precision())?
            .and(locked.would_run(look_up, self.precision())?))
    }

    /// A quantised `weight` as contiguous floats, which asks nothing of the device but copies.
    pub(super) fn decoded(&self, weight: &Tensor) -> Result<Tensor> {
        let host = self.on_host();
        let own = weight.context();
        let blocks = own.unpacked(weight)?;
        let floats = self.output_like(weight)?;
        for rows in bands(weight) {
            let band = host.transfer(&blocks.rows_of_blocks(rows.clone())?)?.to_bytes()?;
            self.runtime().lock_device()?.upload(&floats.slice(0, rows)?, &band)?;
        }
        Ok(floats)
    }

    /// A quantised `weight` in GGUF's layout: an alias if it is so already, and otherwise a copy.
    pub(crate) fn unpacked(&self, weight: &Tensor) -> Result<Tensor> {
        let Some(scheme) = weight.quantization() else {
            let kind = ErrorKind::InvalidLayout;
            let actual = format!("format {}", weight.format());
            return Err(Error::mismatch(kind, "tensor", "a quantised weight", actual));
        };
        if weight.format() == Format::Quantized {
            return self.alias(weight);
        }
        self.copy_to(TensorDesc::quantized(weight.dtype(), weight.shape(), scheme)?, weight)
    }

    /// A band of a weight as blocks that decode to `f32`. This context is the host's.
    pub(super) fn encoded(&self, band: &Tensor, scheme: Quantization) -> Result<Tensor> {
        let values = self.cast(band, DType::F32)?;
        self.check_range(&values)?;
        self.copy_to(TensorDesc::quantized(DType::F32, band.shape(), scheme)?, &values)
    }

    fn check_range(&self, values: &Tensor) -> Result<()> {
        let magnitudes = self.abs(values)?.reshape(&[values.elements()])?;
        let largest = self.max(&magnitudes, 0)?.to_vec::<f32>()?[0];
        if largest <= f16::MAX.to_f32() {
            return Ok(());
        }
        let expected = format_args!("finite values of at most {} in magnitude", f16::MAX);
        Err(check::wrong_option("weight", expected, largest))
    }

    pub(super) fn on_host(&self) -> Self {
        Self::from_runtime(self.runtime().host().unwrap_or(self.runtime()).clone())
    }
}

fn bands(weight: &Tensor) -> impl Iterator<Item = Range<usize>> {
    let rows = if weight.is_empty() { 0 } else { weight.shape()[0] };
    let step = BAND_ELEMENTS.div_ceil(weight.shape()[1].max(1));
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
}

impl Tensor {
    /// Waits for a quantised weight and returns its blocks as a GGUF file holds them.
    /// [`to_bytes`](Self::to_bytes) gives the values that they decode to.
    pub fn to_quantized_bytes(&self) -> Result<Vec<u8>> {
        self.runtime().operation("to_quantized_bytes", || {
            let blocks = self.context().unpacked(self)?;
            self.runtime().lock_device()?.read(&blocks)
        })
    }
}
