//! The embedding layer.

use tensorhal_hal::{DType, Result};

use crate::{Context, Generator, Tensor, check};

/// A table of vectors, looked up by index.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let table = cpu.tensor(&[3, 1], &[10.0f32, 11.0, 12.0])?;
/// let layer = tensorhal::layers::Embedding::from_tensors(&cpu, &table)?;
/// assert_eq!(layer.forward(&cpu, &cpu.tensor(&[2], &[2, 0])?)?.to_f32_vec()?, [12.0, 10.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding {
    weight: Tensor,
}

impl Embedding {
    /// A table of `[entries, width]` standard normal values, as in PyTorch.
    pub fn new(
        context: &Context,
        entries: usize,
        width: usize,
        dtype: DType,
        generator: &mut Generator,
    ) -> Result<Self> {
        context.operation("Embedding", || {
            let weight =
                context.normal(&[entries, width], dtype, 0.0, 1.0, generator.next_seed())?;
            Ok(Self { weight })
        })
    }

    /// A layer that shares the table `weight [entries, width]`. To tie it to a
    /// [`Linear`](super::Linear), give it that layer's weight. A quantised table is
    /// [packed](Context::pack).
    pub fn from_tensors(context: &Context, weight: &Tensor) -> Result<Self> {
        context.operation("Embedding", || {
            check::float("weight", weight.dtype())?;
            check::sizes::<2>("weight", weight, "[entries, width]")?;
            context.check_ownership([weight])?;
            let is_quantized = weight.quantization().is_some();
            Ok(Self { weight: if is_quantized { context.pack(weight)? } else { weight.clone() } })
        })
    }

    /// The table.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// Maps integer `indices [..]` to `[.., width]`. An index outside the table is an error.
    pub fn forward(&self, context: &Context, indices: &Tensor) -> Result<Tensor> {
        context.operation("embedding", || context.gather(&self.weight, 0, indices))
    }
}
