#version 460
// One pass of a reduction along the columns. It leaves `parts` results for each row, and passes
// follow each other until one is left. So no sum is long, and neither is any thread's loop.
//
// Part `p` takes columns `p`, `p + parts` and so on, so neighbouring parts read neighbouring
// columns.

#include "include/prelude.glsl"

// An arg-max passes on each part's value and column, and in the end writes only the column.
const uint X = 0, X_COLUMNS = 1, Y = 2, Y_COLUMNS = 3, OPERANDS = 4;
struct Options {
  uint parts;
  // Whether neighbouring threads take the parts of one row, rather than one part of several rows.
  bool columns_are_adjacent;
};
layout(constant_id = 0) const uint SOURCE = 0;
layout(constant_id = 1) const uint DESTINATION = 0;
layout(constant_id = 2) const uint REDUCTION = 0;

#include "include/elementwise.glsl"

const uint SUM = 0, MAX = 1, MIN = 2, ARG_MAX = 3;

// Of the two values, only the one for the source's type is used.
struct Item {
  float real;
  int64_t whole;
  uint column;
};

Item load_item(uint column) {
  uvec2 bits = load_element(X, SOURCE, row_offsets[X] + column_offset(X, column));
  if (REDUCTION == ARG_MAX && is_present(X_COLUMNS)) {
    column = load_index(X_COLUMNS, row_offsets[X_COLUMNS] + column_offset(X_COLUMNS, column));
  }
  return Item(floats_from(SOURCE, bits.xxxx).x, integers_from(SOURCE, Bits(bits.xxxx, bits.yyyy)).x,
              column);
}

// NaN beats every number.
bool beats(Item a, Item b) {
  if (!is_float(SOURCE)) return REDUCTION == MIN ? a.whole < b.whole : a.whole > b.whole;
  if (isnan(a.real)) return !isnan(b.real);
  return REDUCTION == MIN ? a.real < b.real : a.real > b.real;
}

Item combine(Item a, Item b) {
  if (REDUCTION == SUM) return Item(a.real + b.real, a.whole + b.whole, 0);
  bool wins_tie = REDUCTION == ARG_MAX && !beats(a, b) && b.column < a.column;
  return beats(b, a) || wins_tie ? b : a;
}

void store_item(uint part, Item item) {
  if (is_present(Y)) {
    uvec2 bits = is_float(SOURCE) ? words_from(DESTINATION, vec4(item.real)).xx
                                  : unpackUint2x32(uint64_t(item.whole));
    store_element(Y, DESTINATION, row_offsets[Y] + column_offset(Y, part), bits);
  }
  if (REDUCTION == ARG_MAX) {
    store_element(Y_COLUMNS, I64, row_offsets[Y_COLUMNS] + column_offset(Y_COLUMNS, part),
                  uvec2(item.column, 0));
  }
}

void main() {
  uint thread = thread_number();
  if (thread >= row_count * options.parts) return;
  uint part = options.columns_are_adjacent ? thread % options.parts : thread / row_count;
  seek_row(options.columns_are_adjacent ? thread / options.parts : thread % row_count);
  Item result = load_item(part);
  for (uint column = part + options.parts; column < width; column += options.parts) {
    result = combine(result, load_item(column));
  }
  store_item(part, result);
}
