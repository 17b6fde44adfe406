/* Takes the place of the example's kernels.c, with a kernel for each forward operation in strided ND.
 *
 * Data is f32, with integers and bools where a primitive takes them. Copies and products also take
 * 16-bit floats. Every sum is a plain f32 loop, which is the least that the contract allows.
 */
#include <stdlib.h>

#include "operands.h"

static bool is_taken(const ThOp *op, const ThTensor *tensor) {
    if (!tensor) return true;
    bool is_half = tensor->dtype == TH_DTYPE_F16 || tensor->dtype == TH_DTYPE_BF16;
    bool takes_halves = op->kind == TH_OP_COPY || op->kind == TH_OP_MATMUL;
    return tensor->format == TH_FORMAT_ND && (takes_halves || !is_half);
}

ThStatus toy_prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    bool is_supported = op->kind <= TH_OP_GATHER_ELEMENTS && op->input_count <= MAX_INPUTS;
    for (uint32_t slot = 0; slot < op->input_count; slot++) is_supported &= is_taken(op, op->inputs[slot]);
    for (uint32_t slot = 0; slot < op->output_count; slot++) is_supported &= is_taken(op, op->outputs[slot]);
    if (!is_supported) return toy_refuse(error, TH_DECLINED, "not this type or format");

    Call *call = calloc(1, sizeof *call);
    if (!call) return toy_refuse(error, TH_OUT_OF_MEMORY, "out of memory");
    call->op = *op;
    for (uint32_t slot = 0; slot < op->input_count; slot++)
        if (op->inputs[slot]) call->in[slot].desc = *op->inputs[slot];
    for (uint32_t slot = 0; slot < op->output_count; slot++) call->out[slot].desc = *op->outputs[slot];
    *kernel = call;
    return TH_OK;
}

ThStatus toy_launch(void *kernel, const ThLaunch *launch, ThError *error) {
    Call call = *(Call *)kernel;
    for (uint32_t slot = 0; slot < launch->input_count; slot++)
        if (launch->inputs[slot]) call.in[slot].data = toy_pointer(launch->inputs[slot]);
    for (uint32_t slot = 0; slot < launch->output_count; slot++)
        call.out[slot].data = toy_pointer(launch->outputs[slot]);
    if (call.op.kind == TH_OP_ATTENTION) return run_attention(&call, launch, error);
    if (call.op.kind > TH_OP_ATTENTION) run_general(&call);
    else if (call.op.kind > TH_OP_RANDOM_KEEP) run_fused(&call);
    else run_primitive(&call);
    return TH_OK;
}

void toy_release_kernel(void *kernel) {
    free(kernel);
}
