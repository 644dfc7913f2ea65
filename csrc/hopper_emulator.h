// hopper.cuh on the host. Copies and products happen at once, in the layouts of the PTX manual.
#pragma once
#include "emulator.h"

inline uint4 load_early(const half* source, bool wanted) {
  return wanted ? __ldg(reinterpret_cast<const uint4*>(source)) : uint4{};
}

inline void start_copy(float* target, const float* source) { *target = __ldg(source); }
inline void await_copies() {}

struct Arrival {
  uint64_t copies;

  void prepare() { copies = 0; }
  void start_copy(void* target, const void* source, int bytes) {
    emulator::require_aligned(source, 16);
    std::memcpy(target, source, bytes), ++copies;
  }
  void await(int parity) {
    if (int(copies % 2) == parity) std::abort();  // a GPU would hang
  }
};

inline void publish_operands() { __syncthreads(); }

struct Operand {
  const unsigned char* start;
  int to_next_rows, to_next_halves;

  Operand(const void* start, int to_next_rows, int to_next_halves)
      : start(static_cast<const unsigned char*>(start)), to_next_rows(to_next_rows), to_next_halves(to_next_halves) {}
  Operand operator+(int bytes) const { return {start + bytes, to_next_rows, to_next_halves}; }
  void read(int row, float (&values)[16]) const {
    const unsigned char* first = start + row / 8 * to_next_rows + row % 8 * 16;
    for (int k = 0; k < 16; ++k) values[k] = reinterpret_cast<const half*>(first + k / 8 * to_next_halves)[k % 8];
  }
};

inline void begin_products(float (&)[128]) {}
inline void end_products() {}
inline void await_products(float (&)[128]) {}

inline void start_product(float (&sums)[128], Operand a, Operand b) {
  const int lane = threadIdx.x % 32;
  float rows[2][16], column[16];
  for (int side = 0; side < 2; ++side) a.read(threadIdx.x / 32 * 16 + lane / 4 + side * 8, rows[side]);
  for (int i = 0; i < 64; ++i) {
    b.read(i / 2 * 8 + lane % 4 * 2 + i % 2, column);
    for (int side = 0; side < 2; ++side) {
      float product = 0;
      for (int k = 0; k < 16; ++k) product += rows[side][k] * column[k];
      sums[i / 2 * 4 + side * 2 + i % 2] += product;
    }
  }
}

inline void store_transposed(uint4* row, uint4 pairs) {
  struct Held {
    half pairs[4][2];
  } mine;
  std::memcpy(&mine, &pairs, sizeof mine);
  const Held* all = emulator::exchange(mine);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 8; ++i) reinterpret_cast<half*>(row)[i] = all[i * 4 + lane % 8 / 2].pairs[lane / 8][lane % 2];
}
