/* Every primitive, an element at a time. */
#include "operands.h"

static int64_t saturated(double value, const Operand *y) {
    bool is_wide = y->desc.dtype == TH_DTYPE_I64;
    double limit = is_wide ? 0x1p63 : 0x1p31;
    if (isnan(value)) return 0;
    if (value >= limit) return is_wide ? INT64_MAX : INT32_MAX;
    if (value < -limit) return is_wide ? INT64_MIN : INT32_MIN;
    return (int64_t)value;
}

static void copy(const Operand *x, const Operand *y, Position at) {
    if (x->desc.dtype == y->desc.dtype) memcpy(address_of(y, at), address_of(x, at), width_of(y));
    else if (is_float(y)) put(y, at, get(x, at));
    else if (y->desc.dtype == TH_DTYPE_BOOL) put_integer(y, at, get(x, at) != 0);
    else if (is_float(x)) put_integer(y, at, saturated(get(x, at), y));
    else if (y->desc.dtype == TH_DTYPE_I64) put_integer(y, at, get_integer(x, at));
    else put_integer(y, at, saturated(get_integer(x, at), y));
}

static void fill(double value, const Operand *y, Position at) {
    if (is_float(y)) put(y, at, (float)value);
    else put_integer(y, at, (int64_t)value);
}

static float unary(uint32_t function, float x) {
    switch (function) {
    case TH_UNARY_NEG: return -x;
    case TH_UNARY_ABS: return fabsf(x);
    case TH_UNARY_SQRT: return sqrtf(x);
    case TH_UNARY_EXP: return expf(x);
    case TH_UNARY_LOG: return logf(x);
    case TH_UNARY_SIN: return sinf(x);
    case TH_UNARY_COS: return cosf(x);
    case TH_UNARY_TANH: return tanhf(x);
    case TH_UNARY_ERF: return erff(x);
    default: return erfcf(x);
    }
}

static float of_floats(uint32_t function, float a, float b) {
    switch (function) {
    case TH_BINARY_ADD: return a + b;
    case TH_BINARY_SUB: return a - b;
    case TH_BINARY_MUL: return a * b;
    case TH_BINARY_DIV: return a / b;
    case TH_BINARY_MAX: return a > b || isnan(a) ? a : b;
    case TH_BINARY_MIN: return a < b || isnan(a) ? a : b;
    case TH_BINARY_EQUAL: return a == b;
    case TH_BINARY_LESS: return a < b;
    default: return a <= b;
    }
}

static int64_t of_integers(uint32_t function, int64_t m, int64_t n) {
    switch (function) {
    case TH_BINARY_ADD: return (uint64_t)m + n;
    case TH_BINARY_SUB: return (uint64_t)m - n;
    case TH_BINARY_MUL: return (uint64_t)m * n;
    case TH_BINARY_MAX: return m > n ? m : n;
    case TH_BINARY_MIN: return m < n ? m : n;
    case TH_BINARY_EQUAL: return m == n;
    case TH_BINARY_LESS: return m < n;
    default: return m <= n;
    }
}

static void binary(uint32_t function, const Operand *a, const Operand *b, const Operand *y, Position at) {
    if (!is_float(a)) put_integer(y, at, of_integers(function, get_integer(a, at), get_integer(b, at)));
    else if (is_float(y)) put(y, at, of_floats(function, get(a, at), get(b, at)));
    else put_integer(y, at, of_floats(function, get(a, at), get(b, at)));
}

static void choose(const Operand *in, const Operand *y, Position at) {
    const Operand *chosen = get_integer(&in[0], at) ? &in[1] : &in[2];
    memcpy(address_of(y, at), address_of(chosen, at), width_of(y));
}

static void argmax(uint32_t axis, const Operand *x, const Operand *y, Position at) {
    uint64_t best = 0;
    for (uint64_t next = 1; next < x->desc.shape[axis]; next++) {
        Position here = moved(at, axis, next), there = moved(at, axis, best);
        float value = get(x, here), peak = get(x, there);
        bool is_larger = value > peak || (isnan(value) && !isnan(peak));
        if (is_float(x) ? is_larger : get_integer(x, here) > get_integer(x, there)) best = next;
    }
    put_integer(y, at, best);
}

static void reduce(const ThOp *op, const Operand *x, const Operand *y, Position at) {
    static const uint32_t functions[] = {TH_BINARY_ADD, TH_BINARY_MAX, TH_BINARY_MIN};
    uint32_t function = functions[op->function];
    uint64_t length = x->desc.shape[op->axis];
    if (is_float(x)) {
        float result = get(x, at);
        for (uint64_t step = 1; step < length; step++)
            result = of_floats(function, result, get(x, moved(at, op->axis, step)));
        put(y, at, result);
    } else {
        int64_t whole = get_integer(x, at);
        for (uint64_t step = 1; step < length; step++)
            whole = of_integers(function, whole, get_integer(x, moved(at, op->axis, step)));
        put_integer(y, at, whole);
    }
}

static void matmul(bool transpose_b, Operand a, Operand b, const Operand *y, Position at) {
    uint64_t depth = size_from_end(&a, 1), column = at.at[at.rank - 1];
    Line left = line_of(&a, at, 1);
    Line right = transpose_b ? line_of(&b, moved(at, at.rank - 2, column), 1) : line_of(&b, at, 2);
    float sum = 0;
    for (uint64_t k = 0; k < depth; k++) sum += NTH(left, k) * NTH(right, k);
    put(y, at, sum);
}

static void gather(uint32_t axis, const Operand *x, Operand indices, const Operand *y, Position at) {
    uint64_t from = get_integer(&indices, AT(at.at[axis]));
    memcpy(address_of(y, at), address_of(x, moved(at, axis, from)), width_of(y));
}

static void scatter(uint32_t axis, const Operand *x, Operand indices, const Operand *y, Position at) {
    uint64_t to = get_integer(&indices, AT(at.at[axis]));
    memcpy(address_of(y, moved(at, axis, to)), address_of(x, at), width_of(y));
}

void run_primitive(const Call *call) {
    const ThOp *op = &call->op;
    const Operand *in = call->in, *y = call->out, *walked = op->kind == TH_OP_SCATTER ? in : y;
    uint64_t count = count_of(walked);
    for (uint64_t index = 0; index < count; index++) {
        Position at = position_of(walked, index);
        switch (op->kind) {
        case TH_OP_COPY: copy(in, y, at); break;
        case TH_OP_FILL: fill(op->value, y, at); break;
        case TH_OP_ARANGE: put_integer(y, at, index); break;
        case TH_OP_UNARY: put(y, at, unary(op->function, get(in, at))); break;
        case TH_OP_BINARY: binary(op->function, &in[0], &in[1], y, at); break;
        case TH_OP_SELECT: choose(in, y, at); break;
        case TH_OP_REDUCE:
            if (op->function == TH_REDUCTION_ARGMAX) argmax(op->axis, in, y, at);
            else reduce(op, in, y, at);
            break;
        case TH_OP_MATMUL: matmul(op->transpose_b, in[0], in[1], y, at); break;
        case TH_OP_GATHER: gather(op->axis, in, in[1], y, at); break;
        case TH_OP_SCATTER: scatter(op->axis, in, in[1], y, at); break;
        case TH_OP_RANDOM_UNIFORM: put(y, at, (random_word(in, index) >> 8) * 0x1p-24f); break;
        default: put_integer(y, at, is_kept(in, index, op->dropout));
        }
    }
}
