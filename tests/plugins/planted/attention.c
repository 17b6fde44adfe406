/* Attention, a query at a time. */
#include <stdlib.h>

#include "operands.h"

static void attend(const Call *call, uint64_t batch, uint64_t head, uint64_t query, float *scores) {
    const ThOp *op = &call->op;
    Operand q = call->in[0], k = call->in[1], v = call->in[2], mask = call->in[3], keep = call->in[4];
    Operand lengths = call->in[5], seed = call->in[6], y = call->out[0];
    uint64_t heads = q.desc.shape[1], queries = q.desc.shape[2], size = q.desc.shape[3];
    uint64_t key_heads = k.desc.shape[1], keys = k.desc.shape[2], value_size = v.desc.shape[3];
    uint64_t key_head = head / (heads / key_heads), row = (batch * heads + head) * queries + query;
    uint64_t length = lengths.data ? get_integer(&lengths, AT(batch)) : keys;
    float scale = op->scale, peak = -INFINITY, total = 0;

    for (uint64_t key = 0; key < length; key++) {
        Position at = AT(batch, head, query, key);
        Line asked = line_of(&q, at, 1), offered = line_of(&k, AT(batch, key_head, key, 0), 1);
        float dot = 0;
        for (uint64_t i = 0; i < size; i++) dot += NTH(asked, i) * NTH(offered, i);
        float scaled = scale * dot, cap = op->soft_cap;
        scores[key] = (cap > 0 ? cap * tanhf(scaled / cap) : scaled) + get(&mask, at);
        bool is_hidden = keep.data && !get_integer(&keep, at);
        if (op->causal == TH_CAUSAL_TOP_LEFT) is_hidden |= key > query;
        if (op->causal == TH_CAUSAL_BOTTOM_RIGHT) is_hidden |= key + queries > query + length;
        int64_t own = op->causal == TH_CAUSAL_BOTTOM_RIGHT ? query + length - queries : query;
        if (op->window) is_hidden |= (uint64_t)llabs(own - (int64_t)key) >= op->window;
        if (is_hidden) scores[key] = -INFINITY;
        peak = fmaxf(peak, scores[key]);
    }
    for (uint64_t key = 0; key < length; key++) {
        scores[key] = peak == -INFINITY ? 0 : expf(scores[key] - peak);
        total += scores[key];
        if (seed.data)
            scores[key] = is_kept(&seed, row * keys + key, op->dropout) ? scores[key] / (float)(1 - op->dropout) : 0;
    }
    for (uint64_t i = 0; i < value_size; i++) {
        Line values = line_of(&v, AT(batch, key_head, 0, i), 2);
        float mixed = 0;
        for (uint64_t key = 0; key < length; key++) mixed += scores[key] * NTH(values, key);
        put(&y, AT(batch, head, query, i), total == 0 ? 0 : mixed / total);
    }
}

ThStatus run_attention(const Call *call, const ThLaunch *launch, ThError *error) {
    const uint64_t *shape = call->out[0].desc.shape;
    uint64_t room = size_from_end(&call->in[TH_ATTENTION_IN_K], 2) * sizeof(float);
    ThRegion scratch = {.size = sizeof scratch};
    ThStatus status = launch->scratch(launch->scratch_context, room, &scratch, error);
    if (status != TH_OK) return status;
    float *scores = toy_pointer(&scratch);
    for (uint64_t batch = 0; batch < shape[0]; batch++)
        for (uint64_t head = 0; head < shape[1]; head++)
            for (uint64_t query = 0; query < shape[2]; query++) attend(call, batch, head, query, scores);
    return TH_OK;
}
