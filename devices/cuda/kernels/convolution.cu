// Convolutions: directly where a group has few filters, and otherwise as the factors of a product.

#include "rows.cuh"

// The positions that one thread of a direct convolution takes.
constexpr int DIRECT_POSITIONS = 4;

// Takes the last digit off `number`.
INLINE int next_digit(u64& number, const Divisor& base) {
  u64 rest = number / base;
  int digit = number - rest * base.value;
  number = rest;
  return digit;
}

// A place in a plane of `x`, or in the padding around it.
struct Point {
  int row, column;

  // Where the weight's first tap lies at the position in this row and column of the result.
  static INLINE Point corner(const Convolution& of, int row, int column) {
    return {row * of.down.stride - of.down.padding, column * of.across.stride - of.across.padding};
  }

  INLINE Point at_tap(const Convolution& of, int down, int across) const {
    return {row + down * of.down.dilation, column + across * of.across.dilation};
  }

  template <class T>
  INLINE T in(const Convolution& of, const T* plane) const {
    bool is_inside = u32(row) < u32(of.down.size) && u32(column) < u32(of.across.size);
    u32 offset = row * u32(of.x.row_strides[2]) + column * u32(of.x.column_stride);
    // A load that is always made needs no branch, so several can be in flight together.
    T value = plane[is_inside ? offset : 0];
    return is_inside ? value : T{};
  }
};

template <class T>
INLINE const T* plane_of(const Convolution& of, i64 image, int group, int channel) {
  return global<T>(of.x.address) + image * of.x.row_strides[0] +
         (group * of.group_channels + channel) * of.x.row_strides[1];
}

template <class T>
INLINE T tap_of(const Convolution& of, int filter, int channel, int down, int across) {
  const i64* strides = of.weight.row_strides;
  u32 offset = filter * u32(strides[0]) + channel * u32(strides[1]) + down * u32(strides[2]) +
               across * u32(of.weight.column_stride);
  return global<T>(of.weight.address)[offset];
}

template <class T>
INLINE T bias_of(const Convolution& of, int filter) {
  return of.bias.address ? global<T>(of.bias.address)[filter * of.bias.column_stride] : T{};
}

// Neighbouring threads take neighbouring positions, and the cache serves the overlap of their taps.
// Filters and positions beyond the last repeat it. They are computed and not stored.
template <class T, int FILTERS>
INLINE void convolve(const DirectConvolutionCall& call) {
  const Convolution& of = call.convolution;
  u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= call.threads) return;
  int slot = next_digit(number, call.slots), bundle = next_digit(number, call.bundles);
  int group = next_digit(number, of.groups);
  i64 image = number;
  int first_filter = group * of.group_filters + bundle * FILTERS;
  int last_filter = (group + 1) * of.group_filters - 1;
  int positions = of.down.positions.value * of.across.positions.value, slots = call.slots.value;

  Point corners[DIRECT_POSITIONS];
  UNROLLED for (int n = 0; n < DIRECT_POSITIONS; n++) {
    u64 row = min(slot + n * slots, positions - 1);
    int column = next_digit(row, of.across.positions);
    corners[n] = Point::corner(of, row, column);
  }
  float sums[FILTERS][DIRECT_POSITIONS] = {};
  ROLLED for (int channel = 0; channel < of.group_channels; channel++) {
    const T* plane = plane_of<T>(of, image, group, channel);
    ROLLED for (int down = 0; down < int(of.down.taps.value); down++) {
      ROLLED for (int across = 0; across < int(of.across.taps.value); across++) {
        float values[DIRECT_POSITIONS];
        UNROLLED for (int n = 0; n < DIRECT_POSITIONS; n++)
          values[n] = widen(corners[n].at_tap(of, down, across).in(of, plane));
        UNROLLED for (int f = 0; f < FILTERS; f++) {
          float tap =
              widen(tap_of<T>(of, min(first_filter + f, last_filter), channel, down, across));
          UNROLLED for (int n = 0; n < DIRECT_POSITIONS; n++)
            sums[f][n] += values[n] * tap;
        }
      }
    }
  }
  UNROLLED for (int f = 0; f < FILTERS; f++) {
    int filter = first_filter + f;
    if (filter > last_filter) break;
    float bias = widen(bias_of<T>(of, filter));
    T* y =
        global<T>(call.y.address) + image * call.y.row_strides[0] + filter * call.y.row_strides[1];
    UNROLLED for (int n = 0; n < DIRECT_POSITIONS; n++) {
      int position = slot + n * slots;
      if (position < positions) y[position * call.y.column_stride] = narrow<T>(sums[f][n] + bias);
    }
  }
}

KERNEL(convolve_one_filter, DirectConvolutionCall, CHUNK_THREADS, 4) {
  with_type<float>(call.y.element, [&](auto type) { convolve<decltype(type), 1>(call); });
}

KERNEL(convolve_four_filters, DirectConvolutionCall, CHUNK_THREADS, 3) {
  with_type<float>(call.y.element, [&](auto type) { convolve<decltype(type), 4>(call); });
}

// One step of the common axis.
struct Tap {
  int channel, down, across;

  INLINE Tap(const Convolution& of, u64 step) {
    across = next_digit(step, of.across.taps);
    down = next_digit(step, of.down.taps);
    channel = step;
  }

  INLINE void advance(const Convolution& of) {
    if (++across == int(of.across.taps.value)) across = 0, down++;
    if (down == int(of.down.taps.value)) down = 0, channel++;
  }
};

template <class T>
INLINE Chunk<T> patch_chunk(const UnfoldCall& call, Piece piece) {
  const Convolution& of = call.convolution;
  u64 image = piece.row_number, position = piece.span.column;
  int step = next_digit(image, call.padded_depth), group = next_digit(image, of.groups);
  if (step >= call.depth) return repeated(narrow<T>(step == call.depth ? 1.0f : 0.0f));
  Tap tap(of, step);
  const T* plane = plane_of<T>(of, image, group, tap.channel);
  int column = next_digit(position, of.across.positions), row = position;
  Chunk<T> chunk;
  FOR_EACH_IN_CHUNK (i) {
    chunk[i] = Point::corner(of, row, column).at_tap(of, tap.down, tap.across).in(of, plane);
    // The padding after the last position, which nothing reads, stays within the last row.
    if (++column == int(of.across.positions.value))
      column = 0, row = min(row + 1, int(of.down.positions.value) - 1);
  }
  return chunk;
}

template <class T>
INLINE Chunk<T> filter_chunk(const UnfoldCall& call, Piece piece) {
  const Convolution& of = call.convolution;
  u64 image = piece.row_number;
  int filter = next_digit(image, call.all_filters);
  int taps_left = call.depth - piece.span.column;
  Tap tap(of, piece.span.column);
  Chunk<T> chunk;
  FOR_EACH_IN_CHUNK (i) {
    chunk[i] = i < taps_left ? tap_of<T>(of, filter, tap.channel, tap.down, tap.across) : T{};
    tap.advance(of);
  }
  if (taps_left < CHUNK) {
    T bias = bias_of<T>(of, filter);
    FOR_EACH_IN_CHUNK (i) chunk[i] = i == taps_left ? bias : chunk[i];
  }
  return chunk;
}

KERNEL(unfold, UnfoldCall, CHUNK_THREADS, 4) {
  with_type<float>(call.convolution.x.element, [&](auto type) {
    using T = decltype(type);
    auto store = [](u64 address, Piece piece, const Chunk<T>& chunk) {
      T* row = global<T>(address) + piece.row_number * piece.space.width;
      Packed<T>::store(row + piece.span.column, chunk);
    };
    for_each_chunk(call.patch_space,
                   [&](Piece piece) { store(call.patches, piece, patch_chunk<T>(call, piece)); });
    for_each_chunk(call.filter_space,
                   [&](Piece piece) { store(call.filters, piece, filter_chunk<T>(call, piece)); });
  });
}
