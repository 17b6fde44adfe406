/* Finds, reads and writes elements of any type, and draws random words. */
#include "operands.h"

uint64_t count_of(const Operand *tensor) {
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < tensor->desc.rank; axis++) count *= tensor->desc.shape[axis];
    return count;
}

uint64_t size_from_end(const Operand *tensor, uint32_t axes) {
    return tensor->desc.shape[tensor->desc.rank - axes];
}

Position position_of(const Operand *tensor, uint64_t index) {
    Position position = {tensor->desc.rank, {0}};
    for (uint32_t axis = position.rank; axis-- > 0; index /= tensor->desc.shape[axis])
        position.at[axis] = index % tensor->desc.shape[axis];
    return position;
}

Position moved(Position position, uint32_t axis, uint64_t to) {
    position.at[axis] = to;
    return position;
}

size_t width_of(const Operand *tensor) {
    static const size_t widths[] = {4, 2, 2, 4, 8, 1};
    return widths[tensor->desc.dtype];
}

bool is_float(const Operand *tensor) {
    return tensor->desc.dtype <= TH_DTYPE_BF16;
}

char *address_of(const Operand *tensor, Position position) {
    const ThTensor *desc = &tensor->desc;
    const uint64_t *at = position.at + (position.rank - desc->rank);
    uint64_t offset = 0;
    for (uint32_t axis = 0; axis < desc->rank; axis++)
        if (desc->shape[axis] > 1) offset += at[axis] * desc->strides[axis];
    return tensor->data + offset * width_of(tensor);
}

Line line_of(const Operand *tensor, Position position, uint32_t from_end) {
    const char *first = address_of(tensor, moved(position, position.rank - from_end, 0));
    return (Line){first, tensor->desc.strides[tensor->desc.rank - from_end], tensor->desc.dtype};
}

float widened(uint16_t half, uint32_t dtype) {
    union { uint32_t bits; float value; } wide = {(uint32_t)half << 16};
    if (dtype == TH_DTYPE_BF16) return wide.value;
    wide.bits = (wide.bits & 0x80000000) | (half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00) wide.bits |= 0x7f800000;
    return wide.value * 0x1p112f;
}

static uint16_t narrowed(float value, uint32_t dtype) {
    int bits = dtype == TH_DTYPE_F16 ? 10 : 7; /* of the fraction */
    int top = 0x7fff >> bits, sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return 0x7fff;
    if (isinf(value)) return sign | top << bits;
    int exponent = value == 0 ? 1 : ilogbf(value) + top / 2;
    if (exponent < 1) exponent = 1;
    int steps = (int)rintf(ldexpf(fabsf(value), top / 2 + bits - exponent));
    int size = ((exponent - 1) << bits) + steps;
    return sign | (size < top << bits ? size : top << bits);
}

int64_t get_integer(const Operand *tensor, Position position) {
    const char *place = address_of(tensor, position);
    if (tensor->desc.dtype == TH_DTYPE_I64) return *(const int64_t *)place;
    return tensor->desc.dtype == TH_DTYPE_I32 ? *(const int32_t *)place : *place;
}

void put_integer(const Operand *tensor, Position position, int64_t value) {
    char *place = address_of(tensor, position);
    if (tensor->desc.dtype == TH_DTYPE_I64) *(int64_t *)place = value;
    else if (tensor->desc.dtype == TH_DTYPE_I32) *(int32_t *)place = (int32_t)value;
    else *place = value != 0;
}

float get(const Operand *tensor, Position position) {
    if (!tensor->data) return 0;
    if (tensor->desc.dtype == TH_DTYPE_F32) return *(const float *)address_of(tensor, position);
    if (!is_float(tensor)) return (float)get_integer(tensor, position);
    return widened(*(const uint16_t *)address_of(tensor, position), tensor->desc.dtype);
}

void put(const Operand *tensor, Position position, float value) {
    char *place = address_of(tensor, position);
    if (tensor->desc.dtype == TH_DTYPE_F32) *(float *)place = value;
    else *(uint16_t *)place = narrowed(value, tensor->desc.dtype);
}

uint32_t random_word(const Operand *seed, uint64_t index) {
    uint64_t key = get_integer(seed, AT(0)), offset = get_integer(seed, AT(1)), block = index / 4;
    uint32_t words[4] = {block, block >> 32, offset, offset >> 32}, low = key, high = key >> 32;
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
        uint64_t left = words[0] * 0xD2511F53ull, right = words[2] * 0xCD9E8D57ull;
        uint32_t next[4] = {right >> 32 ^ words[1] ^ low, right, left >> 32 ^ words[3] ^ high, left};
        memcpy(words, next, sizeof words);
    }
    return words[index % 4];
}

bool is_kept(const Operand *seed, uint64_t index, double p) {
    return random_word(seed, index) >= (uint64_t)(p * 4294967296.0);
}
