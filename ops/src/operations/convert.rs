//! Copies: between types, layouts and formats.

use tensorhal_hal::{DType, Format, NzLayout, Op, Result, TensorDesc};

use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Overwrites `destination` with `source`, converting type and format, packed weights included.
    ///
    /// The shapes must be equal. The two may overlap. A quantised weight cannot be overwritten.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1, 2])?;
    /// let copy = cpu.duplicate(&x)?;
    /// cpu.assign(&x, &cpu.tensor(&[2], &[3.0f32, 4.0])?)?;
    /// assert_eq!(x.to_vec::<i32>()?, [3, 4]);
    /// assert_eq!(copy.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn assign(&self, destination: &Tensor, source: &Tensor) -> Result<()> {
        self.operation("assign", || {
            check::shape("source", source, destination.shape())?;
            check::writable("destination", destination)?;
            self.dispatch_primitive(Call::new(Op::Copy, &[Some(source)], &[destination]))
        })
    }

    /// A contiguous copy of `x` with storage of its own.
    ///
    /// See the example of [`assign`](Self::assign).
    pub fn duplicate(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("duplicate", || self.copy_as(x, x.dtype()))
    }

    /// `x` with storage of its own: `x` itself if nothing else shares it, and otherwise a
    /// copy, which is contiguous unless `x` is quantised.
    ///
    /// It is public only for `tensorhal-models`, which takes over freshly loaded weights with it.
    #[doc(hidden)]
    pub fn unshare(&self, x: Tensor) -> Result<Tensor> {
        self.operation("unshare", || {
            self.check_ownership([&x])?;
            if x.is_sole_owner() { Ok(x) } else { self.copy_of_weight(&x) }
        })
    }

    /// `x` as a row-major ND tensor: an alias if it is one already, and otherwise a copy.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let transposed = cpu.tensor(&[2, 2], &[1, 2, 3, 4])?.transpose(0, 1)?;
    /// assert_eq!(cpu.contiguous(&transposed)?.reshape(&[4])?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn contiguous(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("contiguous", || {
            if x.is_contiguous() { self.alias(x) } else { self.copy_as(x, x.dtype()) }
        })
    }

    /// `x` as an ND tensor of `dtype`: an alias if it is one already, and otherwise a copy.
    ///
    /// Floats round to nearest even. Conversion to an integer truncates and saturates, with NaN
    /// giving 0. Non-zero is true.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1.75f32, -1.75])?;
    /// assert_eq!(cpu.cast(&x, tensorhal::DType::I32)?.to_vec::<i32>()?, [1, -1]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn cast(&self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        self.operation("cast", || {
            let is_ready = x.dtype() == dtype && x.format() == Format::Nd;
            if is_ready { self.alias(x) } else { self.copy_as(x, dtype) }
        })
    }

    /// `x` in ND or NZ: an alias if it is so already, and otherwise a copy. NZ needs two axes.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::Format;
    ///
    /// let x = cpu.to_format(&cpu.tensor(&[1, 2], &[1.0f32, 2.0])?, Format::Nz)?;
    /// assert_eq!((x.format(), x.shape()), (Format::Nz, &[1, 2][..]));
    /// assert_eq!(cpu.add(&x, &x)?.to_f32_vec()?, [2.0, 4.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn to_format(&self, x: &Tensor, format: Format) -> Result<Tensor> {
        self.operation("to_format", || {
            if x.format() == format {
                return self.alias(x);
            }
            let converted = self.output_in(format, x.dtype(), x.shape())?;
            self.assign(&converted, x)?;
            Ok(converted)
        })
    }

    /// A linear layer's `[N, K]` weight in the layout that the device multiplies fastest.
    ///
    /// Do this once, when the weight is loaded. The result keeps its type, works in every
    /// operation and can be read back. It is an alias if the device has no layout of its own.
    ///
    /// A quantised weight or embedding table keeps its blocks if the device has kernels for them at
    /// this context's precision. Otherwise it is decoded here, once, with a warning.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let weight = cpu.pack(&cpu.tensor(&[1, 2], &[3.0f32, 4.0])?)?;
    /// assert_eq!(weight.to_vec::<f32>()?, [3.0, 4.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn pack(&self, weight: &Tensor) -> Result<Tensor> {
        self.operation("pack", || {
            check::float("weight", weight.dtype())?;
            check::sizes::<2>("weight", weight, "[N, K]")?;
            if weight.is_empty() || weight.format() == Format::Packed {
                return self.alias(weight);
            }
            self.check_ownership([weight])?;
            let kept = self.packed_layout(weight.desc())?;
            let is_expanded = kept.quantization() != weight.quantization();
            let source = if is_expanded { self.decoded(weight)? } else { weight.clone() };
            if kept.packing().is_some() { self.copy_to(kept, &source) } else { Ok(source) }
        })
    }

    /// What [`pack`](Self::pack) makes of a `weight` that is not packed.
    pub(super) fn packed_layout(&self, weight: &TensorDesc) -> Result<TensorDesc> {
        let packing = self.runtime().lock_device()?.packing(weight);
        let kept = packing.map_or_else(|| Ok(weight.clone()), |own| weight.with_packing(own))?;
        if let Some(scheme) = weight.quantization()
            && let Err(reason) = self.takes_quantized(&kept)?
        {
            let device = self.device();
            let dtype = weight.dtype();
            if self.runtime().is_first_fallback(scheme.name()) {
                log::warn!(
                    "{device} declined {scheme} weights ({reason}), so they are expanded to {dtype}"
                );
            }
            return self.packed_layout(&TensorDesc::contiguous(dtype, weight.shape())?);
        }
        Ok(kept)
    }

    /// The storage that `x [.., M, N]` has in NZ, padding included, as a new ND tensor.
    ///
    /// Its shape is `[.., ⌈N/C0⌉, ⌈M/16⌉, 16, C0]`, where C0 elements take 32 bytes.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let storage = cpu.nz_storage(&cpu.tensor(&[2, 1], &[1.0f32, 2.0])?)?;
    /// assert_eq!(storage.shape(), [1, 1, 16, 8]);
    /// assert_eq!(storage.to_vec::<f32>()?[..9], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn nz_storage(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("nz_storage", || {
            let nz = self.output_in(Format::Nz, x.dtype(), x.shape())?;
            let layout = nz.desc().nz_layout().expect("the tensor was made in NZ");
            let fractals = layout.padded_rows() / NzLayout::FRACTAL_ROWS;
            let mut shape = x.shape()[..x.rank() - 2].to_vec();
            shape.extend([layout.strips(), fractals, NzLayout::FRACTAL_ROWS, layout.strip_width()]);
            let storage = nz.view(TensorDesc::contiguous(x.dtype(), &shape)?, 0);
            self.assign(&nz, x)?;
            Ok(storage)
        })
    }

    pub(crate) fn copy_as(&self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        let copy = self.output(dtype, x.shape())?;
        self.assign(&copy, x)?;
        Ok(copy)
    }

    /// `x` under another shape, copied only if no view can express that.
    pub(crate) fn reshaped(&self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        x.reshape(shape).or_else(|_| self.contiguous(x)?.reshape(shape))
    }

    /// A copy of `x` that `desc`, which has its shape, describes.
    pub(crate) fn copy_to(&self, desc: TensorDesc, x: &Tensor) -> Result<Tensor> {
        let copy = Tensor::allocate(self.runtime(), desc)?;
        self.dispatch_primitive(Call::new(Op::Copy, &[Some(x)], &[&copy]))?;
        Ok(copy)
    }

    /// A contiguous copy, unless that would expand a quantised weight.
    pub(crate) fn copy_of_weight(&self, weight: &Tensor) -> Result<Tensor> {
        if weight.quantization().is_none() {
            return self.copy_as(weight, weight.dtype());
        }
        // No device need have a kernel for this.
        let bytes = self.runtime().lock_device()?.read::<u8>(weight)?;
        self.upload(weight.desc().clone(), &bytes)
    }

    /// `x` as ND `f32`, which is what decompositions compute in.
    pub(crate) fn widen(&self, x: &Tensor) -> Result<Tensor> {
        self.warn_of_expansion("kernel for this use", x);
        self.cast(x, DType::F32)
    }

    pub(crate) fn output_in(
        &self,
        format: Format,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        match format {
            Format::Nd => self.output(dtype, shape),
            Format::Nz => Tensor::allocate(self.runtime(), TensorDesc::nz(dtype, shape)?),
            Format::Quantized => Err(check::wrong_option(
                "format",
                "nd or nz",
                format!("{format}; use Context::quantize"),
            )),
            _ => Err(check::wrong_option(
                "format",
                "nd or nz",
                format!("{format}; use Context::pack"),
            )),
        }
    }

    pub(super) fn alias(&self, x: &Tensor) -> Result<Tensor> {
        self.check_ownership([x])?;
        Ok(x.clone())
    }
}
