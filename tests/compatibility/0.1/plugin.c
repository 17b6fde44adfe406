/* A plugin of release 0.1 that touches every record: an RMS norm of contiguous f32, with its
 * optional operands, scratch and a kernel name, and a second device that fails with a vendor's code.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorhal.h"

enum { X, GAMMA, RESIDUAL = 4 };

typedef struct {
    uint64_t rows, width;
    double eps;
} Norm;

static void *at(const ThRegion *region) {
    return (void *)(uintptr_t)(region->block_address + region->offset_bytes);
}

static ThStatus say(ThError *error, ThStatus status, const char *reason) {
    snprintf(error->message, sizeof error->message, "%s", reason);
    return status;
}

static ThStatus count(void *driver, uint32_t *devices, ThError *error) {
    *devices = *(const uint32_t *)driver;
    return TH_OK;
}

static ThStatus open_device(void *driver, uint32_t index, void **device, ThError *error) {
    if (index == 0) return TH_OK;
    error->has_vendor_code = 1;
    error->vendor_code = -7;
    strcpy(error->vendor_message, "too hot");
    return say(error, TH_FAULT, "it will not start");
}

static void close_device(void *device) {}

static ThStatus describe(void *device, ThDeviceInfo *info, ThError *error) {
    info->revision = TH_REVISION_FIRST;
    info->name = "a device of release 0.1";
    info->memory_bytes = 1 << 30;
    info->dtypes = 1u << TH_DTYPE_F32;
    info->formats = 1u << TH_FORMAT_ND;
    info->fusions = 1u << TH_FUSION_NORM | 1u << TH_FUSION_RESIDUAL_NORM;
    return TH_OK;
}

static ThStatus allocate(void *device, uint64_t bytes, uint64_t *address, ThError *error) {
    *address = (uintptr_t)aligned_alloc(TH_ALIGNMENT, (bytes | (TH_ALIGNMENT - 1)) + 1);
    return *address ? TH_OK : say(error, TH_OUT_OF_MEMORY, "it is full");
}

static void release(void *device, uint64_t address, uint64_t bytes) {
    free((void *)(uintptr_t)address);
}

static ThStatus upload(void *device, const ThRegion *region, const void *host, ThError *error) {
    memcpy(at(region), host, region->bytes);
    return TH_OK;
}

static ThStatus download(void *device, const ThRegion *region, void *host, ThError *error) {
    memcpy(host, at(region), region->bytes);
    return TH_OK;
}

static ThStatus synchronize(void *device, ThError *error) {
    return TH_OK;
}

static int is_plain_or_absent(const ThTensor *tensor) {
    if (!tensor) return 1;
    if (tensor->dtype != TH_DTYPE_F32 || tensor->format != TH_FORMAT_ND) return 0;
    uint64_t stride = 1;
    for (uint32_t axis = tensor->rank; axis-- > 0; stride *= tensor->shape[axis])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return 0;
    return 1;
}

static ThStatus prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    int accepts = op->kind == TH_OP_RMS_NORM;
    for (uint32_t slot = 0; slot < op->input_count; slot++)
        accepts &= is_plain_or_absent(op->inputs[slot]);
    for (uint32_t slot = 0; slot < op->output_count; slot++)
        accepts &= is_plain_or_absent(op->outputs[slot]);
    if (!accepts) return say(error, TH_DECLINED, "it has only a plain RMS norm");

    Norm *norm = *kernel = malloc(sizeof *norm);
    if (!norm) return say(error, TH_OUT_OF_MEMORY, "the host is full");
    uint64_t width = op->inputs[GAMMA]->shape[0];
    *norm = (Norm){op->inputs[X]->span_bytes / sizeof(float) / width, width, op->eps};
    return TH_OK;
}

static ThStatus launch(void *kernel, const ThLaunch *call, ThError *error) {
    const Norm *norm = kernel;
    ThRegion row = {.size = sizeof row};
    ThStatus status = call->scratch(call->scratch_context, norm->width * sizeof(float), &row, error);
    if (status != TH_OK) return status;

    const float *x = at(call->inputs[X]), *gamma = at(call->inputs[GAMMA]);
    const float *residual = call->inputs[RESIDUAL] ? at(call->inputs[RESIDUAL]) : NULL;
    float *sum = at(&row), *y = at(call->outputs[0]);
    for (uint64_t start = 0; start < norm->rows * norm->width; start += norm->width) {
        double squares = 0;
        for (uint64_t i = 0; i < norm->width; i++) {
            sum[i] = x[start + i] + (residual ? residual[start + i] : 0);
            squares += (double)sum[i] * sum[i];
        }
        double root = sqrt(squares / norm->width + norm->eps);
        for (uint64_t i = 0; i < norm->width; i++) y[start + i] = sum[i] / root * gamma[i];
        if (call->output_count > 1) memcpy((float *)at(call->outputs[1]) + start, sum, row.bytes);
    }
    return TH_OK;
}

static const char *kernel_name(void *kernel) {
    return "relic.f32.rms_norm";
}

const ThPlugin *tensorhal_plugin(ThError *error) {
    static uint32_t devices = 2;
    /* By position, so that the order of the slots is held too. */
    static const ThPlugin table = {
        sizeof table, TH_ABI_VERSION, "relic", &devices, count, open_device, close_device, describe,
        allocate, release, upload, download, synchronize, prepare, launch, free, kernel_name, NULL,
    };
    return &table;
}
