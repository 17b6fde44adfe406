//! Moves values between the host and a device. Bytes are row-major and little-endian.

use bytemuck::Pod;
use tensorhal_hal::{DType, Error, ErrorKind, Format, Result, TensorDesc};

use crate::{Context, Element, Tensor, check};

impl Context {
    /// Uploads row-major `values` as a tensor of `shape`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1, 2])?;
    /// cpu.write(&x, &[3, 4])?;
    /// assert_eq!(x.to_vec::<i32>()?, [3, 4]);
    /// let y = cpu.tensor_from_bytes(&[1], tensorhal::DType::F32, &1.5f32.to_le_bytes())?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.5]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn tensor<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<Tensor> {
        self.operation("tensor", || {
            let desc = TensorDesc::contiguous(T::DTYPE, shape)?;
            if desc.elements() != values.len() {
                let expected = format!("{} values for shape {shape:?}", desc.elements());
                return Err(wrong_length(expected, values.len()));
            }
            self.upload(desc, T::bytes_of(values))
        })
    }

    /// Uploads row-major, little-endian `bytes`, as a safetensors file holds them, at any
    /// alignment.
    ///
    /// `examples/block.rs` loads weights this way, with the `safetensors` crate. `tensorhal-models`
    /// has a `TensorFile` that does it for you, but that crate has many more dependencies.
    ///
    /// See the example of [`tensor`](Self::tensor).
    pub fn tensor_from_bytes(&self, shape: &[usize], dtype: DType, bytes: &[u8]) -> Result<Tensor> {
        self.operation("tensor_from_bytes", || {
            let desc = TensorDesc::contiguous(dtype, shape)?;
            if desc.span_bytes() != bytes.len() {
                let expected = format!("{} bytes for {dtype} {shape:?}", desc.span_bytes());
                return Err(wrong_length(expected, bytes.len()));
            }
            if dtype == DType::Bool {
                check::bools(bytes)?;
            }
            self.upload(desc, bytes)
        })
    }

    /// Replaces the elements of `tensor` with row-major `values` of its own type, in place. That
    /// is how the inputs of a [`Graph`](crate::Graph) change.
    ///
    /// See the example of [`tensor`](Self::tensor).
    pub fn write<T: Element>(&self, tensor: &Tensor, values: &[T]) -> Result<()> {
        self.operation("write", || {
            self.check_capturable()?;
            self.check_ownership([tensor])?;
            check::dtype("tensor", tensor, T::DTYPE)?;
            check::writable("tensor", tensor)?;
            // A tape sees a copy, and would not see an upload.
            if tensor.is_contiguous() && tensor.elements() == values.len() && self.tape.is_none() {
                return self.runtime().lock_device()?.upload(tensor, T::bytes_of(values));
            }
            self.assign(tensor, &self.tensor(tensor.shape(), values)?)
        })
    }

    pub(crate) fn upload(&self, desc: TensorDesc, bytes: &[u8]) -> Result<Tensor> {
        let tensor = Tensor::allocate(self.runtime(), desc)?;
        self.runtime().lock_device()?.upload(&tensor, bytes)?;
        Ok(tensor)
    }

    /// `tensor` on this context's device, or `tensor` itself if it is there already.
    ///
    /// NZ stays NZ, and quantised blocks stay as they are. A packed weight is [packed](Self::pack)
    /// anew.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let other = tensorhal::open("cpu")?;
    /// let x = other.transfer(&cpu.tensor(&[2], &[1, 2])?)?;
    /// assert_eq!(other.add(&x, &x)?.to_vec::<i32>()?, [2, 4]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn transfer(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.check_ownership([tensor]).is_ok() {
            return Ok(tensor.clone());
        }
        self.operation("transfer", || {
            let shape = tensor.shape();
            let dtype = tensor.dtype();
            let moved = match tensor.quantization() {
                Some(scheme) => {
                    self.quantized_from_bytes(shape, dtype, scheme, &tensor.to_quantized_bytes()?)?
                }
                None => self.tensor_from_bytes(shape, dtype, &tensor.to_bytes()?)?,
            };
            match tensor.format() {
                Format::Packed => self.pack(&moved),
                format => self.to_format(&moved, format),
            }
        })
    }
}

fn wrong_length(expected: String, actual: usize) -> Error {
    Error::mismatch(ErrorKind::InvalidShape, "data", expected, actual)
}

impl Tensor {
    /// Waits for the values and returns them in row-major order. `T` must be the element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.runtime().operation("to_vec", || {
            check::dtype("tensor", self, T::DTYPE)?;
            T::download(&self.context().contiguous(self)?)
        })
    }

    /// Waits for the values and returns them in row-major order, cast to `f32`.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        self.runtime().operation("to_f32_vec", || self.context().cast(self, DType::F32)?.download())
    }

    /// Waits for the values and returns their row-major, little-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.runtime().operation("to_bytes", || self.download())
    }

    fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let contiguous = self.context().contiguous(self)?;
        self.runtime().lock_device()?.read(&contiguous)
    }

    /// A context with the default policy, for the copies that reading a tensor needs. They do not
    /// count towards any caller's routes.
    pub(crate) fn context(&self) -> Context {
        Context::from_runtime(self.runtime().clone())
    }
}
