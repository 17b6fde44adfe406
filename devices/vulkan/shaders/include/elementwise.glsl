// For shaders that give each thread one chunk of the space. Neighbouring threads take neighbouring
// chunks, so their accesses coalesce.

#include "call.glsl"
#include "values.glsl"

layout(local_size_x = 128) in;

uint thread_number() { return group_number() * gl_WorkGroupSize.x + gl_LocalInvocationID.x; }

uint own_row() { return thread_number() / divide_up(width, 4); }

// Seeks this thread's row. It is false for the threads that are left over.
bool take_chunk(out Chunk chunk) {
  chunk = chunk_at(thread_number() % divide_up(width, 4) * 4, width);
  seek_row(own_row());
  return own_row() < row_count;
}
