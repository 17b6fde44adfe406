// The attention kernels for heads of up to HEAD_SIZE values of type ELEMENT. The script compiles
// this once for each pair, so that the driver has to assemble only what a program uses.

#include "attention/flash.cuh"
#include "attention/plain_cores.cuh"
#include "attention/tensor_cores.cuh"

// Asking for only two blocks on a multiprocessor leaves each thread all the registers it can have.
#ifndef ELEMENT
KERNEL(attention, AttentionCall, THREADS, 2) { attend<Flash<PlainCores<HEAD_SIZE>>>(call); }
#else
KERNEL(attention, AttentionCall, THREADS, 2) {
  attend<Flash<TensorCores<ELEMENT, HEAD_SIZE, 2, HEAD_SIZE <= 128 ? 64 : 32>>>(call);
}

// For long sequences with no mask but a causal one. With twice the rows to a warp, each key is
// read from shared memory half as often.
#if HEAD_SIZE <= 128
KERNEL(attention_long, AttentionCall, THREADS, 2) {
  attend<Flash<TensorCores<ELEMENT, HEAD_SIZE, 4, HEAD_SIZE <= 64 ? 64 : 32>>>(call);
}
#endif
#endif
