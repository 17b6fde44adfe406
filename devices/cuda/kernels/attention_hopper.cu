// The attention kernel for long sequences on Hopper, for heads of up to HEAD_SIZE values of type
// ELEMENT. It is a module of its own because no other card can load it.

#include "attention/hopper.cuh"

// The tiles of keys are the largest that leave registers for two blocks on a multiprocessor.
KERNEL(attention, AttentionCall, HOPPER_THREADS, 2) {
  attend<HopperFlash<ELEMENT, HEAD_SIZE, HEAD_SIZE <= 64 ? 128 : 64>>(call);
}
