// For shaders that give each row to a team of neighbouring threads. `options.team_size` is a power
// of two, so a workgroup holds several teams when rows are short.

#include "call.glsl"
#include "values.glsl"
#include "math.glsl"

layout(local_size_x = 128) in;

shared vec2 team_values[gl_WorkGroupSize.x];

// The width of this team's row. It is 0 for a team that is left over, which must still reach
// every barrier.
uint own_width;

void take_row() {
  uint teams = gl_WorkGroupSize.x / options.team_size;
  uint row = group_number() * teams + gl_LocalInvocationID.x / options.team_size;
  seek_row(row);
  own_width = row < row_count ? width : 0;
}

uint team_member() { return gl_LocalInvocationID.x & options.team_size - 1; }

// Loops over this thread's share of the row.
#define FOR_OWN_CHUNKS(chunk)                                                 \
  for (Chunk chunk = chunk_at(team_member() * 4, own_width); chunk.count > 0; \
       chunk = chunk_at(chunk.column + options.team_size * 4, own_width))

const uint SUM = 0, MAXIMUM = 1;

// Combines two values from each member, and gives all members the same results.
vec2 across_team(uint reduction, vec2 values) {
  uint own = gl_LocalInvocationID.x;
  // Others may still be reading the last results.
  barrier();
  team_values[own] = values;
  for (uint distance = options.team_size / 2; distance > 0; distance /= 2) {
    barrier();
    if (team_member() < distance) {
      vec2 other = team_values[own + distance];
      values = reduction == SUM ? values + other : maximum(values.xyxy, other.xyxy).xy;
      team_values[own] = values;
    }
  }
  barrier();
  return team_values[own - team_member()];
}

float sum_of(vec4 values) { return (values.x + values.y) + (values.z + values.w); }
