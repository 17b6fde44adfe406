// From Hopper on, a kernel may start while the one before it is still running, which hides the
// launch between the short kernels of a decoding step (programmatic dependent launch).
//
// Older cards lack the instructions, so they are comments, which the host may turn on as it loads
// the module. Every kernel of such a module waits before it touches memory, and none may use
// `__ldg`, which the assembler is free to move above the wait. The script checks both.
#pragma once

#include "elements.cuh"

INLINE void let_next_kernel_start() {
  asm volatile("// From sm_90: griddepcontrol.launch_dependents;" ::: "memory");
}

INLINE void wait_for_earlier_kernels() {
  asm volatile("// From sm_90: griddepcontrol.wait;" ::: "memory");
}

// How a short kernel begins. A product after it can then prefetch weights while both still wait.
INLINE void overlap_with_neighbours() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

// It may come before the wait, since L2 is where other kernels' writes go too.
INLINE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

constexpr int CACHE_LINE_BYTES = 128;
