/* A plugin of release 0.2 that uses what that release added: a sort of one line of i32, which reads
 * host copies, refuses long lines at launch and can be recorded, on a software device with a stream
 * and a limit on its blocks.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorhal.h"

/* Whether the host's record is long enough to have the field. */
#define HAS(record, type, field) ((record)->size >= offsetof(type, field) + sizeof(record)->field)

enum { MAX_BLOCK_BYTES = 1000000, MAX_LENGTH = 4 };

typedef struct Recording Recording;

/* The stream's handle is the address of these, so that a test can read them. */
typedef struct {
    uint64_t host_copies;
    uint64_t refusals;
    uint64_t replays;
    uint64_t live_recordings;
} Counts;

typedef struct {
    Counts counts;
    /* While this is set, launches go into it and do not run. */
    Recording *recording;
} Device;

typedef struct {
    Device *device;
    uint64_t length;
    uint64_t kept;
    int is_descending;
} Sort;

typedef struct {
    const Sort *sort;
    const void *x;
    int32_t *values;
    int64_t *indices;
} Job;

struct Recording {
    Device *device;
    uint64_t count;
    Job jobs[];
};

static void *at(const ThRegion *region) {
    return (void *)(uintptr_t)(region->block_address + region->offset_bytes);
}

static ThStatus say(ThError *error, ThStatus status, const char *reason) {
    snprintf(error->message, sizeof error->message, "%s", reason);
    return status;
}

static ThStatus count(void *driver, uint32_t *devices, ThError *error) {
    *devices = 1;
    return TH_OK;
}

static ThStatus open_device(void *driver, uint32_t index, void **device, ThError *error) {
    *device = calloc(1, sizeof(Device));
    return *device ? TH_OK : say(error, TH_OUT_OF_MEMORY, "the host is full");
}

static ThStatus describe(void *device, ThDeviceInfo *info, ThError *error) {
    info->revision = TH_REVISION_GRADIENTS;
    info->name = "a software device of release 0.2";
    info->dtypes = 1u << TH_DTYPE_I32 | 1u << TH_DTYPE_I64;
    info->formats = 1u << TH_FORMAT_ND;
    info->fusions = 1u << TH_FUSION_SORT;
    if (HAS(info, ThDeviceInfo, is_software)) {
        info->max_block_bytes = MAX_BLOCK_BYTES;
        info->is_software = 1;
    }
    return TH_OK;
}

static ThStatus allocate(void *device, uint64_t bytes, uint64_t *address, ThError *error) {
    if (bytes > MAX_BLOCK_BYTES) return say(error, TH_OUT_OF_MEMORY, "the block is too large");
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

static int is_line(const ThTensor *tensor) {
    if (HAS(tensor, ThTensor, is_quantized) && tensor->is_quantized) return 0;
    return tensor->format == TH_FORMAT_ND && tensor->rank == 1 &&
           (tensor->shape[0] == 1 || tensor->strides[0] == 1);
}

static ThStatus prepare(void *device, const ThOp *op, void **kernel, ThError *error) {
    if (op->kind != TH_OP_SORT || !HAS(op, ThOp, descending))
        return say(error, TH_DECLINED, "it only sorts");
    const ThTensor *x = op->inputs[TH_SORT_IN_X];
    const ThTensor *values = op->outputs[TH_SORT_OUT_VALUES];
    const ThTensor *indices = op->outputs[TH_SORT_OUT_INDICES];
    if (x->dtype != TH_DTYPE_I32 || !is_line(x) || !is_line(values) || !is_line(indices))
        return say(error, TH_DECLINED, "it sorts only one contiguous line of i32");

    Sort *sort = malloc(sizeof *sort);
    if (!sort) return say(error, TH_OUT_OF_MEMORY, "the host is full");
    *sort = (Sort){device, x->shape[0], values->shape[0], op->descending != 0};
    *kernel = sort;
    return TH_OK;
}

/* Each element's place is the number of elements that come before it. */
static void run(const Job *job) {
    const Sort *sort = job->sort;
    int32_t x[MAX_LENGTH];
    /* A host copy may have any alignment. */
    memcpy(x, job->x, sort->length * sizeof *x);
    for (uint64_t i = 0; i < sort->length; i++) {
        uint64_t place = 0;
        for (uint64_t j = 0; j < sort->length; j++)
            place += x[j] == x[i] ? j < i : (x[j] > x[i]) == sort->is_descending;
        if (place >= sort->kept) continue;
        job->values[place] = x[i];
        job->indices[place] = i;
    }
}

static ThStatus launch(void *kernel, const ThLaunch *call, ThError *error) {
    const Sort *sort = kernel;
    Device *device = sort->device;
    if (sort->length > MAX_LENGTH) {
        device->counts.refusals++;
        if (HAS(error, ThError, is_refusal)) error->is_refusal = 1;
        return say(error, TH_FAULT, "the line is too long");
    }

    Job job = {
        .sort = sort,
        .x = at(call->inputs[TH_SORT_IN_X]),
        .values = at(call->outputs[TH_SORT_OUT_VALUES]),
        .indices = at(call->outputs[TH_SORT_OUT_INDICES]),
    };
    /* A recorded job reads the device's memory, so that no value is frozen in it. */
    if (device->recording) {
        device->recording->jobs[device->recording->count++] = job;
        return TH_OK;
    }
    if (HAS(call, ThLaunch, host_copies) && call->host_copies && call->host_copies[TH_SORT_IN_X]) {
        job.x = call->host_copies[TH_SORT_IN_X];
        device->counts.host_copies++;
    }
    run(&job);
    return TH_OK;
}

static uint64_t stream(void *handle) {
    Device *device = handle;
    return (uintptr_t)&device->counts;
}

static ThStatus record(void *handle, const ThSteps *steps, void **result, ThError *error) {
    Device *device = handle;
    Recording *recording = calloc(1, sizeof *recording + steps->count * sizeof(Job));
    if (!recording) return say(error, TH_OUT_OF_MEMORY, "the host is full");
    recording->device = device;

    ThStatus status = TH_OK;
    device->recording = recording;
    for (uint64_t step = 0; step < steps->count && status == TH_OK; step++)
        status = steps->launch(steps->context, step, error);
    device->recording = NULL;
    if (status != TH_OK) {
        free(recording);
        return status;
    }
    device->counts.live_recordings++;
    *result = recording;
    return TH_OK;
}

static ThStatus replay(void *handle, const ThSteps *steps, ThError *error) {
    const Recording *recording = handle;
    for (uint64_t step = 0; step < recording->count; step++) run(&recording->jobs[step]);
    recording->device->counts.replays++;
    return TH_OK;
}

static void release_recording(void *handle) {
    Recording *recording = handle;
    recording->device->counts.live_recordings--;
    free(recording);
}

const ThPlugin *tensorhal_plugin(ThError *error) {
    /* By position, so that the order of the slots is held too. */
    static const ThPlugin table = {
        sizeof table, TH_ABI_VERSION, "sorter", NULL, count, open_device, free, describe,
        allocate, release, upload, download, synchronize, prepare, launch, free, NULL, NULL,
        stream, record, replay, release_recording,
    };
    return &table;
}
