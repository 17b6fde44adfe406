//! The Rust types that tensor elements are exchanged as.

use tensorhal_hal::{DType, Result, bf16, f16};

use crate::tensor::Tensor;

/// A Rust type that matches a [`DType`]: `f32`, `f16`, `bf16`, `i32`, `i64` or `bool`.
///
/// Only this crate can implement it.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    /// Methods rather than a bound, so that `bytemuck` stays out of the public interface.
    #[allow(unnameable_types, reason = "that is what seals it")]
    pub trait Sealed: Sized {
        fn bytes_of(values: &[Self]) -> &[u8];

        /// `tensor` is contiguous.
        fn download(tensor: &crate::tensor::Tensor) -> tensorhal_hal::Result<Vec<Self>>;
    }
}

/// `$raw` is a type of the same size for which any bytes from a device are valid.
macro_rules! elements {
    ($($type:ty => $dtype:ident from $raw:ty: $convert:expr;)+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            fn bytes_of(values: &[Self]) -> &[u8] {
                bytemuck::cast_slice(values)
            }

            fn download(tensor: &Tensor) -> Result<Vec<Self>> {
                let raw = tensor.runtime().lock_device()?.read::<$raw>(tensor)?;
                Ok(raw.into_iter().map($convert).collect())
            }
        }
    )+};
}

elements! {
    f32 => F32 from f32: Self::from;
    f16 => F16 from f16: Self::from;
    bf16 => BF16 from bf16: Self::from;
    i32 => I32 from i32: Self::from;
    i64 => I64 from i64: Self::from;
    bool => Bool from u8: |byte| byte != 0;
}
