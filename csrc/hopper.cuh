// Hopper's asynchronous copies and products. Under a host compiler, hopper_emulator.h supplies the same ones.
#pragma once
#include "device.cuh"
#ifndef __CUDACC__
#include "hopper_emulator.h"
#else

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Zero unless `wanted`. Being volatile, it starts where it is written, long before its use.
__device__ inline uint4 load_early(const half* source, bool wanted) {
  uint4 v = {};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.L2::128B.v4.b32 {%0,%1,%2,%3}, [%4];}"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
               : "l"(source), "r"(int(wanted)));
  return v;
}

__device__ inline void start_copy(float* target, const float* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(target)), "l"(source) : "memory");
}

__device__ inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Tells every thread when a bulk copy has landed. `parity` is that of the number of copies before the awaited one.
struct Arrival {
  uint64_t state;

  __device__ void prepare() {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(shared_address(this))
                 : "memory");
  }
  __device__ void start_copy(void* target, const void* source, int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(shared_address(target)), "l"(source), "r"(bytes), "r"(shared_address(this))
        : "memory");
  }
  __device__ void await(int parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}"
                 :
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
  }
};

// A barrier after which products see what every thread has stored in shared memory.
__device__ inline void publish_operands() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// Rows of 16 halves in shared memory, in cells of 8 rows by 8 halves. The distances between cells are in bytes.
struct Operand {
  uint64_t descriptor;

  __device__ Operand(const void* start, int to_next_rows, int to_next_halves)
      : descriptor(shared_address(start) / 16 % 0x4000 | uint64_t(to_next_halves / 16) << 16 |
                   uint64_t(to_next_rows / 16) << 32) {}
  __device__ Operand operator+(int bytes) const {
    Operand moved = *this;
    moved.descriptor = (descriptor >> 32 << 32) | (uint32_t(descriptor) + bytes / 16);
    return moved;
  }
};

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_32(i)                                                                                         \
  SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12), SUMS_4(i + 16), SUMS_4(i + 20), SUMS_4(i + 24), \
      SUMS_4(i + 28)
#define ALL_SUMS SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)

__device__ inline void begin_products(float (&sums)[128]) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
}

// Adds 64 rows of `a` times 256 of `b`. Sum i of a thread is in row 16 * warp + lane / 4 + i / 2 % 2 * 8 and in column
// i / 4 * 8 + lane % 4 * 2 + i % 2.
__device__ inline void start_product(float (&sums)[128], Operand a, Operand b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, "
      "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "
      "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, "
      "%65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, "
      "%86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, "
      "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, "
      "%124, %125, %126, %127 "
      "}, %128, %129, 1, 1, 1, 0, 0;"
      : ALL_SUMS
      : "l"(a.descriptor), "l"(b.descriptor));
}

__device__ inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

__device__ inline void await_products(float (&sums)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
}

// Four 8x8 matrices of halves, each transposed. Each lane gives the address of one row.
__device__ inline void store_transposed(uint4* row, uint4 pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};"
               :
               : "r"(shared_address(row)), "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
               : "memory");
}
#endif
