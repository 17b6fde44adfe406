/* The C example with one flaw: the statements in the macro FLAW. Its own entry point is renamed. */
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

#define tensorhal_plugin toy_entry
#include "device.c"
#undef tensorhal_plugin

ThStatus failing_launch(void *kernel, const ThLaunch *call, ThError *error) {
    error->has_vendor_code = 1;
    error->vendor_code = 507015;
    strcpy(error->vendor_message, "core exception");
    return toy_refuse(error, TH_FAULT, "the core stopped");
}

ThStatus silent_synchronize(void *device, ThError *error) {
    return 77;
}

ThStatus endless_message(void *device, ThError *error) {
    memset(error->message, 0xff, sizeof error->message);
    return TH_FAULT;
}

ThStatus no_card(void *driver, uint32_t *count, ThError *error) {
    return toy_refuse(error, TH_ABSENT, "no card is plugged in");
}

ThStatus empty_info(void *device, ThDeviceInfo *info, ThError *error) {
    return TH_OK;
}

ThStatus newer_info(void *device, ThDeviceInfo *info, ThError *error) {
    info->revision = TH_REVISION_GRADIENTS + 1;
    info->dtypes = info->formats = info->fusions = UINT64_MAX;
    return TH_OK;
}

ThStatus odd_alloc(void *device, uint64_t bytes, uint64_t *address, ThError *error) {
    *address = 0x1010;
    return TH_OK;
}

void ignoring_free(void *device, uint64_t address, uint64_t bytes) {}

/* Fails if it is offered reduced precision. */
ThStatus rejecting_reduced_prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    if (op->precision != TH_PRECISION_FULL) return toy_refuse(error, TH_FAULT, "saw reduced precision");
    return toy_prepare(device, op, kernel, error);
}

/* Fails if it is offered a quantised weight. */
ThStatus rejecting_quantized_prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    for (uint32_t n = 0; n < op->input_count; n++) {
        const ThTensor *input = op->inputs[n];
        if (input && input->is_quantized) return toy_refuse(error, TH_FAULT, "saw a quantised weight");
    }
    return toy_prepare(device, op, kernel, error);
}

/* Asks for scratch in records of other sizes than today's. Zero is what a careless plugin of the
 * first release leaves. */
ThStatus resizing_launch(void *kernel, const ThLaunch *call, ThError *error) {
    const uint32_t sizes[] = {offsetof(ThRegion, offset_bytes), sizeof(ThRegion) + 8, 0};
    for (int n = 0; n < 3; n++) {
        struct { ThRegion region; uint64_t future; } record = {{sizes[n], .bytes = 77}, 77};
        if (call->scratch(call->scratch_context, 16, &record.region, error) != TH_OK) return TH_FAULT;
        const ThRegion *lent = &record.region;
        if (lent->size != sizes[n] || !lent->block_address || lent->bytes != (n == 0 ? 77 : 16) ||
            record.future != 77)
            return toy_refuse(error, TH_FAULT, "a region was not filled to its size");
    }
    return toy_launch(kernel, call, error);
}

/* Reports the first byte of the first input's host copy as its vendor code. */
ThStatus host_copy_launch(void *kernel, const ThLaunch *call, ThError *error) {
    const unsigned char *copy = call->host_copies[0];
    error->has_vendor_code = 1;
    error->vendor_code = copy ? copy[0] : -1;
    return TH_FAULT;
}

ThStatus accepting_prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    *kernel = NULL;
    return TH_OK;
}

ThStatus refusing_launch(void *kernel, const ThLaunch *call, ThError *error) {
    error->is_refusal = 1;
    return toy_refuse(error, TH_FAULT, "not these shapes");
}

/* No status makes a refusal, since a plugin of the first release may return any. */
ThStatus declining_launch(void *kernel, const ThLaunch *call, ThError *error) {
    return toy_refuse(error, TH_DECLINED, "too late");
}

/* These report from `synchronize` whether two calls were ever in progress together. */
static atomic_int calls_in_progress, overlaps;

static void linger(void) {
    overlaps += calls_in_progress++ > 0;
    for (volatile int spin = 0; spin < 100000; spin++) {}
    calls_in_progress--;
}

ThStatus lingering_upload(void *device, const ThRegion *to, const void *from, ThError *error) {
    linger();
    return toy_upload(device, to, from, error);
}

ThStatus lingering_launch(void *kernel, const ThLaunch *call, ThError *error) {
    linger();
    return toy_launch(kernel, call, error);
}

void lingering_release(void *kernel) {
    linger();
    toy_release_kernel(kernel);
}

ThStatus reporting_synchronize(void *device, ThError *error) {
    return overlaps ? toy_refuse(error, TH_FAULT, "two calls overlapped") : TH_OK;
}

const char *fatal_name(void *kernel) {
    abort();
}

uint32_t fatal_packing(void *device, const ThTensor *weight, uint32_t *id, uint64_t *bytes) {
    abort();
}

const ThPlugin *tensorhal_plugin(ThError *error) {
    static struct {
        ThPlugin table;
        void *future[4];
    } longer;
    ThPlugin *table = &longer.table;
    *table = *toy_entry(error);
    FLAW;
    return table;
}
