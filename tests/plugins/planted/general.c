/* The fused operations that are not particular to transformers. */
#include <stdlib.h>

#include "operands.h"

static float math_of_floats(uint32_t function, float a, float b) {
    if (function == TH_FUNCTION_FLOOR) return floorf(a);
    if (function == TH_FUNCTION_SIGMOID) return 1 / (1 + expf(-a));
    if (function == TH_FUNCTION_POW) return powf(a, b);
    float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t math_of_integers(uint32_t function, int64_t m, int64_t n) {
    bool is_quotient = function == TH_FUNCTION_FLOOR_DIV;
    if (n == 0) return 0;
    if (n == -1) return is_quotient ? -(uint64_t)m : 0;
    bool steps_down = m % n != 0 && (m < 0) != (n < 0);
    return is_quotient ? m / n - steps_down : m % n + steps_down * n;
}

static float convolve(const ThOp *op, Operand x, Operand weight, Operand bias, Position at) {
    const uint64_t *taps = weight.desc.shape + 2, *sizes = x.desc.shape + 2;
    uint64_t filter = at.at[1], channels = weight.desc.shape[1];
    uint64_t first = filter / (weight.desc.shape[0] / op->groups) * channels;
    float total = 0;
    for (uint64_t down = 0; down < taps[0]; down++)
        for (uint64_t across = 0; across < taps[1]; across++) {
            uint64_t row = at.at[2] * op->stride[0] + down * op->dilation[0] - op->padding[0];
            uint64_t column = at.at[3] * op->stride[1] + across * op->dilation[1] - op->padding[1];
            bool is_inside = row < sizes[0] && column < sizes[1];
            Line pixels = line_of(&x, AT(at.at[0], 0, is_inside ? row : 0, is_inside ? column : 0), 3);
            Line factors = line_of(&weight, AT(filter, 0, down, across), 3);
            for (uint64_t c = 0; c < channels; c++)
                total += (is_inside ? NTH(pixels, first + c) : 0) * NTH(factors, c);
        }
    return total + get(&bias, AT(filter));
}

typedef struct {
    float value;
    int64_t whole, place;
    int direction;
} Entry;

static int compare(const void *first, const void *second) {
    const Entry *a = first, *b = second;
    int order = (a->value > b->value) - (a->value < b->value) + !!isnan(a->value) - !!isnan(b->value);
    if (!order) order = (a->whole > b->whole) - (a->whole < b->whole);
    return order ? order * a->direction : a->place - b->place;
}

static void sort(const ThOp *op, const Operand *x, const Operand *out, Position at) {
    uint64_t length = x->desc.shape[op->axis];
    Entry *entries = calloc(length, sizeof *entries);
    if (!entries) abort();
    for (uint64_t i = 0; i < length; i++) {
        Position from = moved(at, op->axis, i);
        entries[i] = (Entry){get(x, from), is_float(x) ? 0 : get_integer(x, from), i,
                             op->descending ? -1 : 1};
    }
    qsort(entries, length, sizeof *entries, compare);
    for (uint64_t i = 0; i < out->desc.shape[op->axis]; i++) {
        Position to = moved(at, op->axis, i);
        memcpy(address_of(&out[0], to), address_of(x, moved(at, op->axis, entries[i].place)), width_of(x));
        put_integer(&out[1], to, entries[i].place);
    }
    free(entries);
}

/* y[to] = y[from] + x[at] */
static void add_to(const Operand *y, Position to, Position from, const Operand *x, Position at) {
    if (is_float(y)) put(y, to, get(y, from) + get(x, at));
    else put_integer(y, to, (uint64_t)get_integer(y, from) + get_integer(x, at));
}

void run_general(const Call *call) {
    const ThOp *op = &call->op;
    const Operand *in = call->in, *y = call->out, *walked = op->kind == TH_OP_SCATTER_ADD ? in : y;
    for (uint64_t number = 0, count = count_of(walked); number < count; number++) {
        Position at = position_of(walked, number), place;
        uint64_t step = at.at[op->axis];
        switch (op->kind) {
        case TH_OP_MATH:
            if (is_float(y)) put(y, at, math_of_floats(op->function, get(&in[0], at), get(&in[1], at)));
            else put_integer(y, at, math_of_integers(op->function, get_integer(&in[0], at),
                                                     get_integer(&in[1], at)));
            break;
        case TH_OP_CONVOLUTION: put(y, at, convolve(op, in[0], in[1], in[2], at)); break;
        case TH_OP_SORT:
            if (step == 0) sort(op, in, y, at);
            break;
        case TH_OP_CUMULATIVE_SUM:
            if (step == 0) memcpy(address_of(y, at), address_of(in, at), width_of(y));
            else add_to(y, at, moved(at, op->axis, step - 1), in, at);
            break;
        case TH_OP_GATHER_ELEMENTS:
            place = moved(at, op->axis, get_integer(&in[1], at));
            memcpy(address_of(y, at), address_of(in, place), width_of(y));
            break;
        default:
            place = moved(at, op->axis, get_integer(&in[1], AT(step)));
            add_to(y, place, place, in, at);
        }
    }
}
