/* The released layout and codes, on 64-bit targets. Plugins are compiled against these numbers, so
 * lines are only ever added here. */
#include <stddef.h>

#include "tensorhal.h"

#define FIELD(record, field, offset, bytes)                                                     \
    _Static_assert(offsetof(record, field) == offset && sizeof(((record *)0)->field) == bytes, \
                   #record "." #field " has moved or changed its size")
#define CODE(name, value) _Static_assert(name == value, #name " has changed")

FIELD(ThError, size, 0, 4);
FIELD(ThError, has_vendor_code, 4, 4);
FIELD(ThError, vendor_code, 8, 8);
FIELD(ThError, message, 16, 1024);
FIELD(ThError, vendor_message, 1040, 1024);

FIELD(ThDeviceInfo, size, 0, 4);
FIELD(ThDeviceInfo, revision, 4, 4);
FIELD(ThDeviceInfo, name, 8, 8);
FIELD(ThDeviceInfo, memory_bytes, 16, 8);
FIELD(ThDeviceInfo, dtypes, 24, 8);
FIELD(ThDeviceInfo, formats, 32, 8);
FIELD(ThDeviceInfo, fusions, 40, 8);

FIELD(ThRegion, size, 0, 4);
FIELD(ThRegion, reserved, 4, 4);
FIELD(ThRegion, block_address, 8, 8);
FIELD(ThRegion, block_bytes, 16, 8);
FIELD(ThRegion, offset_bytes, 24, 8);
FIELD(ThRegion, bytes, 32, 8);

FIELD(ThTensor, size, 0, 4);
FIELD(ThTensor, dtype, 4, 4);
FIELD(ThTensor, format, 8, 4);
FIELD(ThTensor, rank, 12, 4);
FIELD(ThTensor, shape, 16, 64);
FIELD(ThTensor, strides, 80, 64);
FIELD(ThTensor, span_bytes, 144, 8);
FIELD(ThTensor, alignment, 152, 4);
FIELD(ThTensor, packing_id, 156, 4);

FIELD(ThOp, size, 0, 4);
FIELD(ThOp, kind, 4, 4);
FIELD(ThOp, input_count, 8, 4);
FIELD(ThOp, output_count, 12, 4);
FIELD(ThOp, inputs, 16, 8);
FIELD(ThOp, outputs, 24, 8);
FIELD(ThOp, function, 32, 4);
FIELD(ThOp, activation, 36, 4);
FIELD(ThOp, axis, 40, 4);
FIELD(ThOp, transpose_b, 44, 4);
FIELD(ThOp, interleaved, 48, 4);
FIELD(ThOp, causal, 52, 4);
FIELD(ThOp, ranks, 56, 8);
FIELD(ThOp, value, 64, 8);
FIELD(ThOp, eps, 72, 8);
FIELD(ThOp, scale, 80, 8);
FIELD(ThOp, dropout, 88, 8);
FIELD(ThOp, precision, 96, 4);
FIELD(ThOp, reserved, 100, 4);

FIELD(ThLaunch, size, 0, 4);
FIELD(ThLaunch, input_count, 4, 4);
FIELD(ThLaunch, output_count, 8, 4);
FIELD(ThLaunch, reserved, 12, 4);
FIELD(ThLaunch, inputs, 16, 8);
FIELD(ThLaunch, outputs, 24, 8);
FIELD(ThLaunch, scratch_context, 32, 8);
FIELD(ThLaunch, scratch, 40, 8);

FIELD(ThPlugin, size, 0, 4);
FIELD(ThPlugin, abi_version, 4, 4);
FIELD(ThPlugin, name, 8, 8);
FIELD(ThPlugin, driver, 16, 8);
FIELD(ThPlugin, count, 24, 8);
FIELD(ThPlugin, open, 32, 8);
FIELD(ThPlugin, close, 40, 8);
FIELD(ThPlugin, info, 48, 8);
FIELD(ThPlugin, alloc, 56, 8);
FIELD(ThPlugin, free, 64, 8);
FIELD(ThPlugin, upload, 72, 8);
FIELD(ThPlugin, download, 80, 8);
FIELD(ThPlugin, synchronize, 88, 8);
FIELD(ThPlugin, prepare, 96, 8);
FIELD(ThPlugin, launch, 104, 8);
FIELD(ThPlugin, release_kernel, 112, 8);
FIELD(ThPlugin, kernel_name, 120, 8);
FIELD(ThPlugin, packing, 128, 8);

CODE(TH_REVISION_FIRST, 1);
CODE(TH_REVISION_REDUCED_PRECISION, 2);
CODE(TH_DTYPE_F32, 0);
CODE(TH_DTYPE_F16, 1);
CODE(TH_DTYPE_BF16, 2);
CODE(TH_DTYPE_I32, 3);
CODE(TH_DTYPE_I64, 4);
CODE(TH_DTYPE_BOOL, 5);
CODE(TH_FORMAT_ND, 0);
CODE(TH_FORMAT_NZ, 1);
CODE(TH_FORMAT_PACKED, 2);
CODE(TH_FUSION_ATTENTION, 0);
CODE(TH_FUSION_LINEAR_EPILOGUE, 1);
CODE(TH_FUSION_NORM, 2);
CODE(TH_FUSION_RESIDUAL_NORM, 3);
CODE(TH_FUSION_RESIDUAL_ADD, 4);
CODE(TH_FUSION_ACTIVATION, 5);
CODE(TH_FUSION_GATED_ACTIVATION, 6);
CODE(TH_FUSION_SOFTMAX, 7);
CODE(TH_FUSION_ROPE, 8);
CODE(TH_FUSION_DROPOUT, 9);
CODE(TH_OP_COPY, 0);
CODE(TH_OP_FILL, 1);
CODE(TH_OP_ARANGE, 2);
CODE(TH_OP_UNARY, 3);
CODE(TH_OP_BINARY, 4);
CODE(TH_OP_SELECT, 5);
CODE(TH_OP_REDUCE, 6);
CODE(TH_OP_MATMUL, 7);
CODE(TH_OP_GATHER, 8);
CODE(TH_OP_SCATTER, 9);
CODE(TH_OP_RANDOM_UNIFORM, 10);
CODE(TH_OP_RANDOM_KEEP, 11);
CODE(TH_OP_ACTIVATION, 12);
CODE(TH_OP_GATED_ACTIVATION, 13);
CODE(TH_OP_LINEAR, 14);
CODE(TH_OP_SOFTMAX, 15);
CODE(TH_OP_LAYER_NORM, 16);
CODE(TH_OP_RMS_NORM, 17);
CODE(TH_OP_RESIDUAL_ADD, 18);
CODE(TH_OP_ROPE, 19);
CODE(TH_OP_DROPOUT, 20);
CODE(TH_OP_ATTENTION, 21);
CODE(TH_UNARY_NEG, 0);
CODE(TH_UNARY_ABS, 1);
CODE(TH_UNARY_SQRT, 2);
CODE(TH_UNARY_EXP, 3);
CODE(TH_UNARY_LOG, 4);
CODE(TH_UNARY_SIN, 5);
CODE(TH_UNARY_COS, 6);
CODE(TH_UNARY_TANH, 7);
CODE(TH_UNARY_ERF, 8);
CODE(TH_UNARY_ERFC, 9);
CODE(TH_BINARY_ADD, 0);
CODE(TH_BINARY_SUB, 1);
CODE(TH_BINARY_MUL, 2);
CODE(TH_BINARY_DIV, 3);
CODE(TH_BINARY_MAX, 4);
CODE(TH_BINARY_MIN, 5);
CODE(TH_BINARY_EQUAL, 6);
CODE(TH_BINARY_LESS, 7);
CODE(TH_BINARY_LESS_EQUAL, 8);
CODE(TH_REDUCTION_SUM, 0);
CODE(TH_REDUCTION_MAX, 1);
CODE(TH_REDUCTION_MIN, 2);
CODE(TH_REDUCTION_ARGMAX, 3);
CODE(TH_ACTIVATION_NONE, 0);
CODE(TH_ACTIVATION_RELU, 1);
CODE(TH_ACTIVATION_GELU, 2);
CODE(TH_ACTIVATION_GELU_TANH, 3);
CODE(TH_ACTIVATION_SILU, 4);
CODE(TH_ACTIVATION_TANH, 5);
CODE(TH_CAUSAL_NONE, 0);
CODE(TH_CAUSAL_TOP_LEFT, 1);
CODE(TH_CAUSAL_BOTTOM_RIGHT, 2);
CODE(TH_PRECISION_FULL, 0);
CODE(TH_PRECISION_REDUCED, 1);
CODE(TH_ABI_VERSION, 1);
CODE(TH_MAX_RANK, 8);
CODE(TH_ALIGNMENT, 64);
CODE(TH_MESSAGE_BYTES, 1024);
CODE(TH_OK, 0);
CODE(TH_DECLINED, 1);
CODE(TH_FAULT, 2);
CODE(TH_OUT_OF_MEMORY, 3);
CODE(TH_ABSENT, 4);
CODE(TH_INVALID_OPTION, 5);
CODE(TH_UNSUPPORTED, 6);
