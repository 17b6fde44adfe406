// Entries in shared memory, and the merging of sorted runs of them.
#pragma once

#include "entries.cuh"

// Batcher's odd-even network.
template <class Entry>
INLINE void sort_chunk(Chunk<Entry>& chunk) {
  constexpr int PAIRS[][2] = {{0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 2}, {1, 3}, {4, 6},
                              {5, 7}, {1, 2}, {5, 6}, {0, 4}, {1, 5}, {2, 6}, {3, 7},
                              {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
  static_assert(CHUNK == 8);
  UNROLLED for (int n = 0; n < sizeof PAIRS / sizeof PAIRS[0]; n++) {
    Entry a = chunk[PAIRS[n][0]], b = chunk[PAIRS[n][1]];
    chunk[PAIRS[n][0]] = b < a ? b : a;
    chunk[PAIRS[n][1]] = b < a ? a : b;
  }
}

// The block's dynamic shared memory, which has room for a chunk from each thread.
template <class Entry>
struct Staged {
  // Padding after each row of the banks avoids bank conflicts between the threads' chunks.
  static INLINE Entry& at(u32 place) {
    constexpr u32 PER_SWEEP = 128 / sizeof(Entry);
    extern __shared__ uint4 memory[];
    return reinterpret_cast<Entry*>(memory)[place + place / PER_SWEEP];
  }

  static INLINE void store_own(const Chunk<Entry>& chunk) {
    Entry* own = &at(threadIdx.x * CHUNK);
    FOR_EACH_IN_CHUNK (i) own[i] = chunk[i];
  }

  // The chunk from `rank` on of the merge of the runs `first..middle` and `middle..end`.
  static INLINE Chunk<Entry> merged(int first, int middle, int end, int rank) {
    // This finds how many of the entries before `rank` come from the first run.
    int low = max(rank - (end - middle), 0), high = min(rank, middle - first);
    while (low < high) {
      int probe = u32(low + high) / 2;
      if (at(middle + rank - 1 - probe) < at(first + probe)) high = probe;
      else low = probe + 1;
    }
    int left = first + low, right = middle + rank - low;
    Entry from_left = before(left, middle), from_right = before(right, end);
    Chunk<Entry> chunk;
    FOR_EACH_IN_CHUNK (i) {
      bool is_right = from_right < from_left;
      chunk[i] = is_right ? from_right : from_left;
      right += is_right, left += !is_right;
      Entry next = before(is_right ? right : left, is_right ? end : middle);
      from_right = is_right ? next : from_right;
      from_left = is_right ? from_left : next;
    }
    return chunk;
  }

 private:
  static INLINE Entry before(int place, int end) { return place < end ? at(place) : Entry::last(); }
};
