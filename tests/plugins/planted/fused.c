/* The fused operations of a transformer, except attention. */
#include "operands.h"

static float activate(uint32_t activation, float x) {
    switch (activation) {
    case TH_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case TH_ACTIVATION_GELU: return x / 2 * erfcf(-x * 0.70710678f);
    case TH_ACTIVATION_GELU_TANH: return x / (1 + expf(-1.59576912f * (x + 0.044715f * x * x * x)));
    case TH_ACTIVATION_SILU: return x / (1 + expf(-x));
    case TH_ACTIVATION_TANH: return tanhf(x);
    default: return x;
    }
}

static float gated(uint32_t activation, Operand gate, Operand up, Position at) {
    return activate(activation, get(&gate, at)) * get(&up, at);
}

static float linear(uint32_t activation, Operand x, Operand weight, Operand bias, Position at) {
    uint64_t unit = at.at[at.rank - 1], depth = size_from_end(&x, 1);
    Line inputs = line_of(&x, at, 1), weights = line_of(&weight, AT(unit, 0), 1);
    float dot = 0;
    for (uint64_t k = 0; k < depth; k++) dot += NTH(inputs, k) * NTH(weights, k);
    return activate(activation, dot + get(&bias, at));
}

static void softmax(uint32_t axis, const Operand *x, const Operand *y, Position at) {
    uint64_t length = x->desc.shape[axis];
    float peak = -INFINITY, total = 0;
    for (uint64_t i = 0; i < length; i++) {
        float score = get(x, moved(at, axis, i));
        if (score > peak || isnan(score)) peak = score;
    }
    for (uint64_t i = 0; i < length; i++) total += expf(get(x, moved(at, axis, i)) - peak);
    for (uint64_t i = 0; i < length; i++) {
        float share = expf(get(x, moved(at, axis, i)) - peak) / total;
        put(y, moved(at, axis, i), peak == -INFINITY ? 0 : share);
    }
}

static float summed(const Operand *in, Position at) {
    return get(&in[TH_LAYER_NORM_IN_X], at) + get(&in[TH_LAYER_NORM_IN_BIAS], at) +
           get(&in[TH_LAYER_NORM_IN_RESIDUAL], at);
}

static void norm(Call call, Position at) {
    const Operand *in = call.in, *gamma = &in[TH_LAYER_NORM_IN_GAMMA], *beta = &in[TH_LAYER_NORM_IN_BETA];
    uint32_t last = at.rank - 1;
    uint64_t width = size_from_end(in, 1);
    /* Measuring from the first element keeps a large mean from swamping the deviations. */
    bool is_centred = call.op.kind == TH_OP_LAYER_NORM;
    float origin = is_centred ? summed(in, at) : 0, mean = 0, squares = 0, eps = call.op.eps;
    for (uint64_t i = 0; i < width && is_centred; i++) mean += summed(in, moved(at, last, i)) - origin;
    mean /= width;
    for (uint64_t i = 0; i < width; i++) {
        float deviation = summed(in, moved(at, last, i)) - origin - mean;
        squares += deviation * deviation;
    }
    float root = sqrtf(squares / width + eps);
    for (uint64_t i = 0; i < width; i++) {
        Position here = moved(at, last, i);
        float sum = summed(in, here);
        put(&call.out[0], here, (sum - origin - mean) / root * get(gamma, here) + get(beta, here));
        if (call.out[1].data) put(&call.out[1], here, sum);
    }
}

static float residual_add(uint64_t ranks, const Operand *in, Position at) {
    float hidden = get(&in[0], at), whole = get(&in[1], at), residual = get(&in[2], at);
    float shared = get(&in[3], at), attn_bias = get(&in[4], at), final_bias = get(&in[5], at);
    return hidden + whole + (residual + shared + attn_bias + final_bias) / ranks;
}

static float rope(bool interleaved, const Operand *in, Position at) {
    Operand x = in[0], cosines = in[1], sines = in[2], positions = in[3];
    uint64_t pairs = size_from_end(&cosines, 1), feature = at.at[3];
    if (feature >= 2 * pairs) return get(&x, at);
    uint64_t position = get_integer(&positions, AT(at.at[0], at.at[2]));
    uint64_t pair = interleaved ? feature / 2 : feature % pairs, distance = interleaved ? 1 : pairs;
    bool is_first = interleaved ? feature % 2 == 0 : feature < pairs;
    float partner = is_first ? -get(&x, moved(at, 3, feature + distance))
                             : get(&x, moved(at, 3, feature - distance));
    return get(&x, at) * get(&cosines, AT(position, pair)) + partner * get(&sines, AT(position, pair));
}

static float dropout(double p, const Operand *x, const Operand *seed, Position at, uint64_t index) {
    return is_kept(seed, index, p) ? get(x, at) / (float)(1 - p) : 0;
}

void run_fused(const Call *call) {
    const ThOp *op = &call->op;
    const Operand *in = call->in, *y = call->out;
    uint64_t count = count_of(y);
    for (uint64_t index = 0; index < count; index++) {
        Position at = position_of(y, index);
        switch (op->kind) {
        case TH_OP_ACTIVATION: put(y, at, activate(op->activation, get(in, at))); break;
        case TH_OP_GATED_ACTIVATION: put(y, at, gated(op->activation, in[0], in[1], at)); break;
        case TH_OP_LINEAR: put(y, at, linear(op->activation, in[0], in[1], in[2], at)); break;
        case TH_OP_RESIDUAL_ADD: put(y, at, residual_add(op->ranks, in, at)); break;
        case TH_OP_ROPE: put(y, at, rope(op->interleaved, in, at)); break;
        case TH_OP_DROPOUT: put(y, at, dropout(op->dropout, &in[0], &in[1], at, index)); break;
        case TH_OP_SOFTMAX:
            if (at.at[op->axis] == 0) softmax(op->axis, in, y, at);
            break;
        default:
            if (at.at[at.rank - 1] == 0) norm(*call, at);
        }
    }
}
