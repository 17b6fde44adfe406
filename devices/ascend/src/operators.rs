//! The aclnn operators. Each is a struct whose fields are the parameters of its first phase,
//! `aclnn<Name>GetWorkspaceSize`, in order and under the vendor's names, with `this` for `self`.

use std::ffi::CStr;
use std::sync::Mutex;

use tensorhal_hal::Result;

use crate::arguments::{
    Argument, Frame, Integers, Lengths, Nchw, NzWeight, Quants, Scalar, ViewList,
};
use crate::sys::functions::FirstPhase;
use crate::sys::{AclOpExecutor, DataType, Status};
use crate::view::AscendView;

/// `aclnnRotaryPositionEmbedding` plans in a global variable, which two threads must not share.
static ROTARY_LOCK: Mutex<()> = Mutex::new(());

/// One call of an operator, with its arguments.
pub(crate) trait Operator: Send + Sync + 'static {
    /// The name of the second phase.
    fn name(&self) -> &'static str;

    /// The lock to hold across both phases, for an operator that is not thread-safe.
    fn lock(&self) -> Option<&'static Mutex<()>> {
        None
    }

    /// Runs the first phase, leaving the descriptors that it needs in `frame`.
    ///
    /// # Safety
    ///
    /// `function` is this operator's first phase, and a context is bound.
    unsafe fn run_first_phase(
        &self,
        function: FirstPhase,
        frame: &mut Frame<'_>,
        workspace_bytes: &mut u64,
        executor: &mut *mut AclOpExecutor,
    ) -> Result<Status>;
}

macro_rules! operators {
    ($($(#[lock($lock:ident)])? $name:ident { $($parameter:ident: $type:ty),+ $(,)? })+) => {
        $(
            pub(crate) struct $name {
                $(pub(crate) $parameter: $type,)+
            }

            impl Operator for $name {
                fn name(&self) -> &'static str {
                    concat!("aclnn", stringify!($name))
                }

                $(fn lock(&self) -> Option<&'static Mutex<()>> {
                    Some(&$lock)
                })?

                unsafe fn run_first_phase(
                    &self,
                    function: FirstPhase,
                    frame: &mut Frame<'_>,
                    workspace_bytes: &mut u64,
                    executor: &mut *mut AclOpExecutor,
                ) -> Result<Status> {
                    type Signature = unsafe extern "C" fn(
                        $(<$type as Argument>::Raw,)+ *mut u64, *mut *mut AclOpExecutor
                    ) -> Status;
                    // SAFETY: The caller vouches for the function, and `frame` keeps what the
                    // arguments point to.
                    unsafe {
                        let function = std::mem::transmute::<FirstPhase, Signature>(function);
                        Ok(function($(self.$parameter.pass(frame)?,)+ workspace_bytes, executor))
                    }
                }
            }
        )+

        /// The first phases, without the two parameters that they all end in.
        #[cfg(test)]
        pub(crate) fn declarations() -> Vec<crate::sys::declaration::Declaration> {
            use crate::sys::declaration::{CType, Declaration};
            vec![$(Declaration {
                name: stringify!($name),
                parameters: vec![$((stringify!($parameter), <$type as Argument>::Raw::C_TYPE)),+],
                result: Status::C_TYPE,
            }),+]
        }
    };
}

operators! {
    InplaceCopy { this: AscendView, src: AscendView }
    Cast { this: AscendView, dtype: DataType, out: AscendView }
    InplaceFillScalar { this: AscendView, value: Scalar }
    Arange { start: Scalar, end: Scalar, step: Scalar, out: AscendView }

    Neg { this: AscendView, out: AscendView }
    Abs { this: AscendView, out: AscendView }
    Sqrt { this: AscendView, out: AscendView }
    Exp { this: AscendView, out: AscendView }
    Log { this: AscendView, out: AscendView }
    Sin { this: AscendView, out: AscendView }
    Cos { input: AscendView, out: AscendView }
    Tanh { this: AscendView, out: AscendView }
    Erf { this: AscendView, out: AscendView }
    Erfc { this: AscendView, out: AscendView }
    Trunc { this: AscendView, out: AscendView }
    Floor { this: AscendView, out: AscendView }
    Sigmoid { this: AscendView, out: AscendView }
    Silu { this: AscendView, out: AscendView }
    SwiGlu { x: AscendView, dim: i64, out: AscendView }
    GeluV2 { x: AscendView, approximate: i64, y: AscendView }

    Add { this: AscendView, other: AscendView, alpha: Scalar, out: AscendView }
    Sub { this: AscendView, other: AscendView, alpha: Scalar, out: AscendView }
    Mul { this: AscendView, other: AscendView, out: AscendView }
    Div { this: AscendView, other: AscendView, out: AscendView }
    PowTensorTensor { this: AscendView, exponent: AscendView, out: AscendView }
    FloorDivide { this: AscendView, other: AscendView, out: AscendView }
    RemainderTensorTensor { this: AscendView, other: AscendView, out: AscendView }
    EqTensor { this: AscendView, other: AscendView, out: AscendView }
    NeTensor { this: AscendView, other: AscendView, out: AscendView }
    LtTensor { this: AscendView, other: AscendView, out: AscendView }
    LeTensor { this: AscendView, other: AscendView, out: AscendView }
    LogicalNot { this: AscendView, out: AscendView }
    LogicalOr { this: AscendView, other: AscendView, out: AscendView }
    SWhere { condition: AscendView, this: AscendView, other: AscendView, out: AscendView }

    ReduceSum {
        this: AscendView, dims: Integers, keep_dims: bool, dtype: DataType, out: AscendView,
    }
    Amax { this: AscendView, dim: Integers, keep_dim: bool, out: AscendView }
    Amin { this: AscendView, dim: Integers, keep_dim: bool, out: AscendView }
    ArgMax { this: AscendView, dim: i64, keepdim: bool, out: AscendView }
    MaxDim { this: AscendView, dim: i64, keepdim: bool, out: AscendView, indices: AscendView }
    Softmax { this: AscendView, dim: i64, out: AscendView }
    CumsumV2 { this: AscendView, dim: i64, exclusive: bool, reverse: bool, out: AscendView }
    Sort {
        this: AscendView, stable: bool, dim: i64, descending: bool, values_out: AscendView,
        indices_out: AscendView,
    }

    IndexSelect { this: AscendView, dim: i64, index: AscendView, out: AscendView }
    InplaceIndexCopy { this: AscendView, dim: i64, index: AscendView, source: AscendView }
    IndexAdd {
        this: AscendView, dim: i64, index: AscendView, source: AscendView, alpha: Scalar,
        out: AscendView,
    }
    Gather { this: AscendView, dim: i64, index: AscendView, out: AscendView }

    Matmul { this: AscendView, mat2: AscendView, out: AscendView, cube_math_type: i8 }
    MatmulWeightNz { this: AscendView, mat2: NzWeight, out: AscendView, cube_math_type: i8 }
    Addmm {
        this: AscendView, mat1: AscendView, mat2: AscendView, beta: Scalar, alpha: Scalar,
        out: AscendView, cube_math_type: i8,
    }
    AddmmWeightNz {
        this: AscendView, mat1: AscendView, mat2: NzWeight, beta: Scalar, alpha: Scalar,
        out: AscendView, cube_math_type: i8,
    }
    WeightQuantBatchMatmulV2 {
        x: AscendView, weight: Quants, antiquant_scale: AscendView,
        antiquant_offset: Option<AscendView>, quant_scale: Option<AscendView>,
        quant_offset: Option<AscendView>, bias: Option<AscendView>, antiquant_group_size: i32,
        y: AscendView,
    }
    AscendAntiQuant {
        x: Quants, scale: AscendView, offset: Option<AscendView>, dst_type: i64, sqrt_mode: bool,
        y: AscendView,
    }
    Convolution {
        input: Nchw, weight: Nchw, bias: Option<AscendView>, stride: Integers, padding: Integers,
        dilation: Integers, transposed: bool, output_padding: Integers, groups: i64, output: Nchw,
        cube_math_type: i8,
    }

    LayerNorm {
        input: AscendView, normalized_shape: Integers, weight: AscendView, bias: Option<AscendView>,
        eps: f64, out: AscendView, mean_out: Option<AscendView>, rstd_out: Option<AscendView>,
    }
    AddLayerNorm {
        x1: AscendView, x2: AscendView, gamma: AscendView, beta: AscendView,
        bias: Option<AscendView>, epsilon: f64, additional_output: bool, y_out: AscendView,
        mean_out: AscendView, rstd_out: AscendView, x_out: AscendView,
    }
    RmsNorm {
        x: AscendView, gamma: AscendView, epsilon: f64, y_out: AscendView, rstd_out: AscendView,
    }
    AddRmsNorm {
        x1: AscendView, x2: AscendView, gamma: AscendView, epsilon: f64, y_out: AscendView,
        rstd_out: AscendView, x_out: AscendView,
    }

    #[lock(ROTARY_LOCK)]
    RotaryPositionEmbedding {
        x: AscendView, cos: AscendView, sin: AscendView, mode: i64, out: AscendView,
    }
    FlashAttentionScoreV2 {
        query: AscendView, key: AscendView, value: AscendView, real_shift: Option<AscendView>,
        drop_mask: Option<AscendView>, padding_mask: Option<AscendView>,
        atten_mask: Option<AscendView>, prefix: Option<Integers>, q_start_idx: Option<Integers>,
        kv_start_idx: Option<Integers>, scale_value: f64, keep_prob: f64, pre_tokens: i64,
        next_tokens: i64, head_num: i64, input_layout: &'static CStr, inner_precise: i64,
        sparse_mode: i64, pse_type: i64, softmax_max_out: AscendView, softmax_sum_out: AscendView,
        softmax_out_out: Option<AscendView>, attention_out_out: AscendView,
    }
    FusedInferAttentionScoreV2 {
        query: AscendView, key: ViewList, value: ViewList, pse_shift: Option<AscendView>,
        atten_mask: Option<AscendView>, actual_seq_lengths: Option<Integers>,
        actual_seq_lengths_kv: Lengths, deq_scale1: Option<AscendView>,
        quant_scale1: Option<AscendView>, deq_scale2: Option<AscendView>,
        quant_scale2: Option<AscendView>, quant_offset2: Option<AscendView>,
        antiquant_scale: Option<AscendView>, antiquant_offset: Option<AscendView>,
        block_table: Option<AscendView>, query_padding_size: Option<AscendView>,
        kv_padding_size: Option<AscendView>, key_antiquant_scale: Option<AscendView>,
        key_antiquant_offset: Option<AscendView>, value_antiquant_scale: Option<AscendView>,
        value_antiquant_offset: Option<AscendView>, key_shared_prefix: Option<AscendView>,
        value_shared_prefix: Option<AscendView>, actual_shared_prefix_len: Option<Integers>,
        num_heads: i64, scale_value: f64, pre_tokens: i64, next_tokens: i64,
        input_layout: &'static CStr, num_key_value_heads: i64, sparse_mode: i64, inner_precise: i64,
        block_size: i64, antiquant_mode: i64, softmax_lse_flag: bool, key_antiquant_mode: i64,
        value_antiquant_mode: i64, attention_out: AscendView, softmax_lse: Option<AscendView>,
    }
}
