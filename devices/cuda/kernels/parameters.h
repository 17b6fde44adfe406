// Generated from src/parameters.rs by tests/parameters.rs; do not edit.
#pragma once

using int32_t = int;
using int64_t = long long;
using uint64_t = unsigned long long;
// Only constants have this type, and they should not widen the arithmetic that they are used in.
using uintptr_t = int;

/// The most axes before the last.
constexpr static const uintptr_t MAX_ROW_AXES = 8;

/// The consecutive elements of a row that one thread handles at a time.
constexpr static const uintptr_t CHUNK = 8;

/// The chunks of each operand that a thread takes in the kernels of `aligned.cu`.
constexpr static const uintptr_t ALIGNED_CHUNKS = 2;

/// The results that a block of the matrix-vector kernel makes.
constexpr static const uintptr_t MATVEC_COLUMNS = 4;

/// The side of the square that a block of the transposing copy moves.
constexpr static const uintptr_t TRANSPOSE_TILE = 64;

/// The floats after the sums in each part of a row.
constexpr static const uintptr_t PARTIAL_TAIL = 4;

/// The type of an operand's elements.
enum class Element : int32_t {
  F32,
  F16,
  Bf16,
  I32,
  I64,
  Bool,
};

/// How a whole chunk of an operand is reached.
enum class Access : int32_t {
  /// An element at a time.
  Single,
  /// As aligned vectors of 16 bytes, or of 8 for bools.
  Vector,
  /// Its elements are all the same one.
  Repeated,
};

enum class UnaryFunction : int32_t {
  Neg,
  Abs,
  Sqrt,
  Exp,
  Log,
  Sin,
  Cos,
  Tanh,
  Erf,
  Erfc,
};

enum class BinaryFunction : int32_t {
  Add,
  Sub,
  Mul,
  Div,
  Max,
  Min,
  Equal,
  Less,
  LessEqual,
};

enum class ActivationFunction : int32_t {
  None,
  Relu,
  Gelu,
  GeluTanh,
  Silu,
  Tanh,
};

enum class ReduceFunction : int32_t {
  Sum,
  Max,
  Min,
  ArgMax,
};

enum class Causality : int32_t {
  None,
  TopLeft,
  BottomRight,
};

/// A number with what it takes to divide by it in one multiplication, as a GPU has no instruction
/// for division: `n / value` is `2 * n * multiplier >> 64 + shift`.
struct Divisor {
  int64_t value;
  uint64_t multiplier;
  int64_t shift;
};

/// The shape that a kernel walks: rows, which may span several axes, of `width` columns.
struct Space {
  Divisor sizes[MAX_ROW_AXES];
  Divisor chunks_per_row;
  int64_t rank;
  int64_t rows;
  int64_t width;
};

/// A tensor as seen from a `Space`. Column `c` of a row lies at
/// `(c >> strip_shift) * strip_stride + (c & strip mask) * column_stride`, which covers ND, as one
/// endless strip, and NZ.
struct Operand {
  /// Zero for an optional operand that is absent.
  uint64_t address;
  int64_t row_strides[MAX_ROW_AXES];
  int64_t column_stride;
  int64_t strip_stride;
  int64_t strip_shift;
  Element element;
  Access access;
};

struct CopyCall {
  Space space;
  Operand x;
  Operand y;
};

/// A fill, or an arange, which has no use for the bits.
struct FillCall {
  Space space;
  Operand y;
  /// The value in the output's type, in the low bits.
  uint64_t bits;
};

struct SelectCall {
  Space space;
  Operand condition;
  Operand if_true;
  Operand if_false;
  Operand y;
};

/// A gather or a scatter: a copy in which each row's index moves one side along an axis.
struct IndexedCopyCall {
  Space space;
  Operand indices;
  Operand x;
  Operand y;
  int64_t x_step;
  int64_t y_step;
};

struct UnaryCall {
  Space space;
  Operand x;
  Operand y;
  UnaryFunction function;
};

struct BinaryCall {
  Space space;
  Operand a;
  Operand b;
  Operand y;
  BinaryFunction function;
};

/// `function(x + bias) * up`, where the bias and `up` are optional.
struct ActivateCall {
  Space space;
  Operand x;
  Operand bias;
  Operand up;
  Operand y;
  ActivationFunction function;
};

/// The first two terms are added whole, and the sum of the other four is divided by `ranks`.
struct ResidualAddCall {
  Space space;
  Operand terms[6];
  Operand y;
  float ranks;
};

struct Dropping {
  /// The seed and the offset, in its first two columns. Absent without dropout.
  Operand seed;
  /// An element is kept if its random word is at least this.
  uint64_t threshold;
  /// `1 - p`
  float kept_share;
};

/// Uniform numbers, a mask of what is kept, or dropout of `x`.
struct RandomCall {
  Space space;
  Operand x;
  Operand y;
  Dropping dropping;
};

/// The space has a column for each pair. `x` and `y` hold the pairs' first and second members, or
/// if those are interleaved, all of them twice over.
struct RopeCall {
  Space space;
  Operand positions;
  Operand x[2];
  Operand y[2];
  /// The cosines and the sines, at position 0.
  Operand tables[2];
  /// From one position of each table to the next.
  int64_t table_steps[2];
  bool is_interleaved;
};

/// A reduction or a softmax, along the rows.
struct LineCall {
  Space space;
  Operand x;
  Operand y;
  ReduceFunction function;
  /// A thread takes a whole row alone, rather than with the rest of its block.
  bool is_alone;
};

struct NormCall {
  Space space;
  Operand x;
  Operand gamma;
  Operand beta;
  Operand bias;
  Operand residual;
  Operand y;
  Operand sum;
  float eps;
  /// False for an RMS norm.
  bool is_centred;
};

/// A stack of matrices: the operand leads to each one's first row.
struct Matrices {
  Operand operand;
  int64_t row_stride;
};

/// The space has a row for each matrix. The rows of `x` are neighbours, and the columns of `y`.
struct TransposeCall {
  Space space;
  Matrices x;
  Matrices y;
  int64_t rows;
};

/// `function(x * weight^T + bias)`, in the space of `y`.
struct MatvecCall {
  Space space;
  Operand x;
  Operand weight;
  Operand bias;
  Operand y;
  int32_t depth;
  ActivationFunction function;
};

/// `function(a * b + bias)`. The space has a row for each product.
struct GemmCall {
  Space space;
  Matrices a;
  Matrices b;
  Matrices y;
  Operand bias;
  int64_t rows;
  int64_t depth;
  ActivationFunction function;
  bool is_b_transposed;
};

struct AttentionSizes {
  int32_t batch;
  int32_t key_heads;
  /// The query heads that share a key head.
  int32_t group;
  int32_t queries;
  int32_t keys;
  int32_t head_size;
  int32_t value_size;
  /// The blocks that share the keys of one row.
  int32_t splits;
  /// The key heads, counted across the batch, whose blocks run together. It divides their number.
  int32_t wave_heads;
};

/// Row strides are those of the batch, the head and the position.
struct AttentionCall {
  Operand q;
  Operand k;
  Operand v;
  Operand mask;
  Operand keep;
  /// One column for each batch.
  Operand key_lengths;
  Operand y;
  Dropping dropping;
  /// With several splits, where each leaves its part of a row: the sums of the values, padded to
  /// `partial_width - PARTIAL_TAIL` floats, and then its softmax state.
  uint64_t partials;
  int32_t partial_width;
  AttentionSizes sizes;
  float scale;
  Causality causality;
  /// Scores need more than a positive scale and an end: there is a mask or dropout.
  bool is_staged;
};
