//! The table of operations. A row's position is its code in C, so rows are added only at the end.

use super::Bound::*;
use super::Holds::*;
use super::Presence::*;
use super::Writing::*;
use super::{Signature, Slot};
use crate::Revision;

const FIRST: Revision = Revision::FIRST;
const CONVOLUTION_AND_SORT: Revision = Revision::CONVOLUTION_AND_SORT;
const PAGED_CACHE: Revision = Revision::PAGED_CACHE;
const GRADIENTS: Revision = Revision::GRADIENTS;

/// Gives each of `names` its position as a constant.
macro_rules! number_slots {
    ($position:expr, $role:literal:) => {};
    ($position:expr, $role:literal: $name:ident $($later:ident)*) => {
        #[doc = $role]
        pub const $name: usize = $position;
        number_slots!($position + 1, $role: $($later)*);
    };
}

macro_rules! operations {
    ($(
        $kind:ident = $module:ident {
            name: $name:literal, since: $since:ident, is_primitive: $is_primitive:literal,
            writing: $writing:expr,
            inputs: [$($input:ident: ($input_presence:expr, $input_holds:expr)),* $(,)?],
            outputs: [$($output:ident: ($output_presence:expr, $output_holds:expr)),+ $(,)?],
        }
    )+) => {
        /// The variant of an [`Op`](crate::Op), without its options.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum OpKind {
            $(#[doc = stringify!($module)] $kind,)+
        }

        /// The position of each operand among the inputs or the outputs of its operation.
        ///
        /// ```
        /// use tensorhal_hal::{OpDesc, slots};
        ///
        /// fn has_mask(attention: &OpDesc) -> bool {
        ///     attention.input(slots::attention::MASK).is_some()
        /// }
        /// ```
        pub mod slots {$(
            #[doc = concat!("Those of [`Op::", stringify!($kind), "`](crate::Op::", stringify!($kind), ").")]
            pub mod $module {
                number_slots!(0, "An input.": $($input)*);
                number_slots!(0, "An output.": $($output)+);
            }
        )+}

        impl OpKind {
            /// In the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            /// As its module in [`slots`] is spelt.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($module),)+
                }
            }

            /// Its row of the table.
            pub const fn signature(self) -> &'static Signature {
                match self {$(
                    Self::$kind => {
                        #[allow(unused_imports, reason = "few rows name a slot")]
                        use slots::$module::*;
                        &Signature {
                            name: $name,
                            since: $since,
                            is_primitive: $is_primitive,
                            writing: $writing,
                            inputs: &[$(Slot {
                                name: stringify!($input),
                                presence: $input_presence,
                                holds: $input_holds,
                            }),*],
                            outputs: &[$(Slot {
                                name: stringify!($output),
                                presence: $output_presence,
                                holds: $output_holds,
                            }),+],
                        }
                    }
                )+}
            }
        }
    };
}

operations! {
    Copy = copy {
        name: "copy", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [X: (Required, Data)],
        outputs: [Y: (Required, Other)],
    }
    Fill = fill {
        name: "fill", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [],
        outputs: [Y: (Required, Data)],
    }
    // This and the two random operations keep the names that release 0.1 wrote in its reports.
    Arange = arange {
        name: "fill", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [],
        outputs: [Y: (Required, Other)],
    }
    Unary = unary {
        name: "unary", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [X: (Required, Floats)],
        outputs: [Y: (Required, Floats)],
    }
    Binary = binary {
        name: "binary", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [A: (Required, Data), B: (Required, Data)],
        outputs: [Y: (Required, Other)],
    }
    Select = select {
        name: "select", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [
            CONDITION: (Required, Bools),
            IF_TRUE: (Required, Data),
            IF_FALSE: (Required, Data),
        ],
        outputs: [Y: (Required, Data)],
    }
    Reduce = reduce {
        name: "reduce", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [X: (Required, Data)],
        outputs: [Y: (Required, Other)],
    }
    Matmul = matmul {
        name: "matmul", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [A: (Required, Floats), B: (Required, Floats)],
        outputs: [Y: (Required, FloatsOrF32)],
    }
    Gather = gather {
        name: "gather", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [X: (Required, Data), INDICES: (Required, Indices(ChosenAxisOfInput(X)))],
        outputs: [Y: (Required, Data)],
    }
    Scatter = scatter {
        name: "scatter", since: FIRST, is_primitive: true, writing: PartOf(Y),
        inputs: [X: (Required, Data), INDICES: (Required, Indices(ChosenAxisOfOutput(Y)))],
        outputs: [Y: (Required, Data)],
    }
    RandomUniform = random_uniform {
        name: "random", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [SEED: (Required, Seed)],
        outputs: [Y: (Required, Other)],
    }
    RandomKeep = random_keep {
        name: "random", since: FIRST, is_primitive: true, writing: Whole,
        inputs: [SEED: (Required, Seed)],
        outputs: [Y: (Required, Bools)],
    }
    Activation = activation {
        name: "activation", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Floats)],
        outputs: [Y: (Required, Floats)],
    }
    GatedActivation = gated_activation {
        name: "gated_activation", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [GATE: (Required, Floats), UP: (Required, Floats)],
        outputs: [Y: (Required, Floats)],
    }
    Linear = linear {
        name: "linear", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            WEIGHT: (Required, Floats),
            BIAS: (Optional(FIRST), Floats),
        ],
        outputs: [Y: (Required, Floats)],
    }
    Softmax = softmax {
        name: "softmax", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Floats)],
        outputs: [Y: (Required, Floats)],
    }
    LayerNorm = layer_norm {
        name: "layer_norm", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            GAMMA: (Required, Floats),
            BETA: (Optional(FIRST), Floats),
            BIAS: (Optional(FIRST), Floats),
            RESIDUAL: (Optional(FIRST), Floats),
        ],
        outputs: [Y: (Required, Floats), SUM: (Optional(FIRST), Floats)],
    }
    RmsNorm = rms_norm {
        name: "rms_norm", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            GAMMA: (Required, Floats),
            BETA: (Optional(FIRST), Floats),
            BIAS: (Optional(FIRST), Floats),
            RESIDUAL: (Optional(FIRST), Floats),
        ],
        outputs: [Y: (Required, Floats), SUM: (Optional(FIRST), Floats)],
    }
    ResidualAdd = residual_add {
        name: "residual_add", since: FIRST, is_primitive: false, writing: WholeOrInPlace,
        inputs: [
            HIDDEN: (Required, Floats),
            WHOLE: (Optional(FIRST), Floats),
            RESIDUAL: (Required, Floats),
            SHARED: (Optional(FIRST), Floats),
            ATTN_BIAS: (Optional(FIRST), Floats),
            FINAL_BIAS: (Optional(FIRST), Floats),
        ],
        outputs: [Y: (Required, Floats)],
    }
    Rope = rope {
        name: "rope", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            COS: (Required, FloatsOrF32),
            SIN: (Required, FloatsOrF32),
            POSITIONS: (Required, Indices(Below { input: COS, axis: 0 })),
        ],
        outputs: [Y: (Required, Floats)],
    }
    Dropout = dropout {
        name: "dropout", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Floats), SEED: (Required, Seed)],
        outputs: [Y: (Required, Floats)],
    }
    Attention = attention {
        name: "attention", since: FIRST, is_primitive: false, writing: Whole,
        inputs: [
            Q: (Required, Floats),
            K: (Required, Floats),
            V: (Required, Floats),
            MASK: (Optional(FIRST), FloatsOrF32),
            KEEP: (Optional(FIRST), Bools),
            KEY_LENGTHS: (Optional(FIRST), Indices(UpTo { input: K, axis: 2 })),
            SEED: (Optional(FIRST), Seed),
        ],
        outputs: [Y: (Required, Floats)],
    }
    Math = math {
        name: "math", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: Whole,
        inputs: [A: (Required, Data), B: (Optional(CONVOLUTION_AND_SORT), Data)],
        outputs: [Y: (Required, Data)],
    }
    Convolution = convolution {
        name: "convolution", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            WEIGHT: (Required, Floats),
            BIAS: (Optional(CONVOLUTION_AND_SORT), Floats),
        ],
        outputs: [Y: (Required, Floats)],
    }
    Sort = sort {
        name: "sort", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Data)],
        outputs: [VALUES: (Required, Data), INDICES: (Required, Other)],
    }
    CumulativeSum = cumulative_sum {
        name: "cumulative_sum", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Data)],
        outputs: [Y: (Required, Data)],
    }
    ScatterAdd = scatter_add {
        name: "scatter_add", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: PartOf(Y),
        inputs: [X: (Required, Data), INDICES: (Required, Indices(ChosenAxisOfOutput(Y)))],
        outputs: [Y: (Required, Data)],
    }
    GatherElements = gather_elements {
        name: "gather_elements", since: CONVOLUTION_AND_SORT, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Data), INDICES: (Required, Indices(ChosenAxisOfInput(X)))],
        outputs: [Y: (Required, Data)],
    }
    PagedAttention = paged_attention {
        name: "paged_attention", since: PAGED_CACHE, is_primitive: false, writing: Whole,
        inputs: [
            Q: (Required, Floats),
            K: (Required, Floats),
            V: (Required, Floats),
            PAGE_TABLE: (Required, Indices(Below { input: K, axis: 0 })),
            KEY_LENGTHS: (Required, Indices(UpToPages { table: PAGE_TABLE, pages: K })),
        ],
        outputs: [Y: (Required, Floats)],
    }
    RopeAndCache = rope_and_cache {
        name: "rope_and_cache", since: PAGED_CACHE, is_primitive: false, writing: PartOf(CACHE),
        inputs: [
            Q: (Required, Floats),
            K: (Required, Floats),
            V: (Required, Floats),
            COS: (Required, FloatsOrF32),
            SIN: (Required, FloatsOrF32),
            SLOTS: (Required, Indices(BelowOutput { output: CACHE, axis: 1 })),
        ],
        outputs: [Y: (Required, Floats), CACHE: (Required, Floats)],
    }
    ActivationGradient = activation_gradient {
        name: "activation_gradient", since: GRADIENTS, is_primitive: false, writing: Whole,
        inputs: [X: (Required, Floats), DY: (Required, F32), UP: (Optional(GRADIENTS), Floats)],
        outputs: [DX: (Required, F32), D_UP: (Optional(GRADIENTS), F32)],
    }
    LayerNormGradient = layer_norm_gradient {
        name: "layer_norm_gradient", since: GRADIENTS, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            GAMMA: (Required, F32),
            DY: (Required, F32),
            D_SUM: (Optional(GRADIENTS), F32),
        ],
        outputs: [DX: (Required, F32)],
    }
    RmsNormGradient = rms_norm_gradient {
        name: "rms_norm_gradient", since: GRADIENTS, is_primitive: false, writing: Whole,
        inputs: [
            X: (Required, Floats),
            GAMMA: (Required, F32),
            DY: (Required, F32),
            D_SUM: (Optional(GRADIENTS), F32),
        ],
        outputs: [DX: (Required, F32)],
    }
    AttentionGradient = attention_gradient {
        name: "attention_gradient", since: GRADIENTS, is_primitive: false, writing: Whole,
        inputs: [
            Q: (Required, Floats),
            K: (Required, Floats),
            V: (Required, Floats),
            MASK: (Optional(GRADIENTS), FloatsOrF32),
            KEEP: (Optional(GRADIENTS), Bools),
            KEY_LENGTHS: (Optional(GRADIENTS), Indices(UpTo { input: K, axis: 2 })),
            SEED: (Optional(GRADIENTS), Seed),
            DY: (Required, F32),
        ],
        outputs: [DQ: (Required, F32), DK: (Required, F32), DV: (Required, F32)],
    }
    CrossEntropy = cross_entropy {
        name: "cross_entropy", since: GRADIENTS, is_primitive: false, writing: Whole,
        inputs: [
            LOGITS: (Required, F32),
            LABELS: (Required, Indices(Below { input: LOGITS, axis: 1 })),
        ],
        outputs: [LOSS: (Required, F32), GRADIENT: (Optional(GRADIENTS), F32)],
    }
}
