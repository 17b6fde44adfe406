// The general kernel of `attention.cu`, with a window and a soft cap.

#include "attention/flash.cuh"
#include "attention/plain_cores.cuh"
#include "attention/tensor_cores.cuh"

#ifndef ELEMENT
using Cores = PlainCores<HEAD_SIZE>;
#else
using Cores = TensorCores<ELEMENT, HEAD_SIZE, 2, HEAD_SIZE <= 128 ? 64 : 32>;
#endif

KERNEL(attention, LimitedAttentionCall, THREADS, 2) { attend<Flash<Limited<Cores>>>(call); }
