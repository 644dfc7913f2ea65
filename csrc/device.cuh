// The few primitives that need a GPU. Under a host compiler, emulator.h supplies the same ones.
#pragma once
#ifndef __CUDACC__
#include "emulator.h"
#else
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

constexpr bool kOnHost = false;

template <class Layout>
__device__ inline Layout& shared_memory() {
  __shared__ Layout memory;
  return memory;
}

// More than 48 KB, which the launch must ask for.
template <class Layout>
__device__ inline Layout& large_shared_memory() {
  extern __shared__ __align__(1024) unsigned char memory[];
  return *reinterpret_cast<Layout*>(memory);
}

// Four 8x8 matrices of halves. Each lane gives the address of one row.
__device__ inline void load_fragment(uint32_t (&a)[4], const half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row))));
}

__device__ inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

template <class Arguments>
void launch(void (*kernel)(Arguments), const Arguments& arguments, dim3 grid, int threads, std::uintptr_t stream,
            int large_shared_bytes = 0) {
  if (large_shared_bytes) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, large_shared_bytes);
  kernel<<<grid, threads, large_shared_bytes, reinterpret_cast<cudaStream_t>(stream)>>>(arguments);
  if (const cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
}
#endif

constexpr unsigned kAllLanes = 0xffffffff;

// Eight channels of one pixel.
union Chunk {
  uint4 bits;
  half2 pairs[4];
};
