/* What the kernels of the test device share: operands, and positions within them. */
#ifndef PLANTED_OPERANDS_H
#define PLANTED_OPERANDS_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels.h"

enum { MAX_INPUTS = 8, MAX_OUTPUTS = 2 };

typedef struct {
    ThTensor desc;
    char *data; /* null for an absent operand */
} Operand;

typedef struct {
    ThOp op;
    Operand in[MAX_INPUTS], out[MAX_OUTPUTS];
} Call;

typedef struct {
    uint32_t rank;
    uint64_t at[TH_MAX_RANK];
} Position;

/* The floats along one axis, for the loops that would otherwise take minutes. */
typedef struct {
    const char *first;
    uint64_t stride;
    uint32_t dtype;
} Line;

#define NTH(line, n) \
    (line.dtype == TH_DTYPE_F32 ? ((const float *)line.first)[(n) * line.stride] \
                                : widened(((const uint16_t *)line.first)[(n) * line.stride], line.dtype))
#define AT(...) ((Position){sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t), {__VA_ARGS__}})

uint64_t count_of(const Operand *tensor);
uint64_t size_from_end(const Operand *tensor, uint32_t axes);
Position position_of(const Operand *tensor, uint64_t index);
Position moved(Position position, uint32_t axis, uint64_t to);
/* The position may be one of a larger shape, to which the tensor broadcasts. */
char *address_of(const Operand *tensor, Position position);
/* The line through a position, along the axis that is so many from the end. */
Line line_of(const Operand *tensor, Position position, uint32_t from_end);
float widened(uint16_t half, uint32_t dtype);
size_t width_of(const Operand *tensor);
bool is_float(const Operand *tensor);

/* An absent operand reads as zero. */
float get(const Operand *tensor, Position position);
int64_t get_integer(const Operand *tensor, Position position);
void put(const Operand *tensor, Position position, float value);
void put_integer(const Operand *tensor, Position position, int64_t value);

uint32_t random_word(const Operand *seed, uint64_t index);
bool is_kept(const Operand *seed, uint64_t index, double p);

void run_primitive(const Call *call);
void run_fused(const Call *call);
ThStatus run_attention(const Call *call, const ThLaunch *launch, ThError *error);
void run_general(const Call *call);

#endif
