// Runs a CUDA kernel on the host, so that its indexing and arithmetic can be tested without a GPU.
// Each CUDA thread is a coroutine. A warp runs alone up to the block's next barrier and shared memory starts as
// NaN, so a missing barrier gives a wrong result every time. Fragment layouts follow the PTX manual.
// Build with -U_FORTIFY_SOURCE, which otherwise forbids a jump to another stack.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)

constexpr bool kOnHost = true;

using half = _Float16;
using std::max;
using std::min;
struct alignas(4) half2 { half x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(8) uint2 { uint32_t x, y; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace emulator {

enum class Stop { kWarp, kBlock, kEnd };
constexpr size_t kStackBytes = 1 << 16;

struct Thread {
  jmp_buf place;  // unlike swapcontext, a jump needs no system call
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Stop stop;
  int turn = 0;
};

inline jmp_buf scheduler;
inline std::vector<Thread> threads;
inline std::function<void()> body;
alignas(16) inline unsigned char shared[113 * 1024], slots[2][32 * 32];

inline void pause(Stop stop) {
  threads[threadIdx.x].stop = stop;
  if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

inline void resume() {
  if (!_setjmp(scheduler)) _longjmp(threads[threadIdx.x].place, 1);
}

// Leaves the thread waiting for its first block.
inline void start() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {threads[threadIdx.x].stack.get(), 0, kStackBytes};
  makecontext(&context, [] { for (;;) pause(Stop::kEnd), body(); }, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Every lane offers a value and sees all 32. Two buffers in turn make one pause enough.
template <class T>
const T* exchange(const T& mine) {
  T* all = reinterpret_cast<T*>(slots[threads[threadIdx.x].turn ^= 1]);
  all[threadIdx.x % 32] = mine;
  pause(Stop::kWarp);
  return all;
}

inline Stop agreed(size_t first, size_t count) {
  for (size_t t = first; t < first + count; ++t)
    if (threads[t].stop != threads[first].stop) throw std::logic_error("threads diverged at a barrier or a shuffle");
  return threads[first].stop;
}

inline void run_block() {
  std::memset(shared, 0xff, sizeof shared);
  do {
    for (size_t first = 0; first < threads.size(); first += 32) do {
        for (threadIdx.x = first; threadIdx.x < first + 32; ++threadIdx.x) resume();
      } while (agreed(first, 32) == Stop::kWarp);
  } while (agreed(0, threads.size()) == Stop::kBlock);
}

inline void require_aligned(const void* address, size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes) std::abort();  // as a GPU would
}

}  // namespace emulator

template <class T>
T __ldg(const T* address) {
  emulator::require_aligned(address, sizeof(T));
  return *address;
}
template <class T>
void __stwb(T* address, T value) {
  emulator::require_aligned(address, sizeof(T));
  *address = value;
}
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float2 __half22float2(half2 v) { return {float(v.x), float(v.y)}; }
inline half2 __floats2half2_rn(float x, float y) { return {half(x), half(y)}; }
inline void __syncthreads() { emulator::pause(emulator::Stop::kBlock); }
inline float __shfl_sync(unsigned, float v, int lane) { return emulator::exchange(v)[lane % 32]; }
inline float __shfl_xor_sync(unsigned, float v, int mask) { return emulator::exchange(v)[threadIdx.x % 32 ^ mask]; }
inline float __shfl_up_sync(unsigned, float v, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return emulator::exchange(v)[lane < distance ? lane : lane - distance];
}

template <class Layout>
Layout& large_shared_memory() {
  static_assert(sizeof(Layout) <= sizeof emulator::shared);
  return *reinterpret_cast<Layout*>(emulator::shared);
}

template <class Layout>
Layout& shared_memory() {
  static_assert(sizeof(Layout) <= 48 * 1024);
  return large_shared_memory<Layout>();
}

inline void load_fragment(uint32_t (&a)[4], const half* row) {
  const uint4* rows = emulator::exchange(__ldg(reinterpret_cast<const uint4*>(row)));
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) a[i] = reinterpret_cast<const uint32_t*>(rows + 8 * i + lane / 4)[lane % 4];
}

inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  struct Operands { half a[4][2], b[2][2]; } mine;
  const uint32_t words[6] = {a[0], a[1], a[2], a[3], b0, b1};
  std::memcpy(&mine, words, sizeof mine);
  const Operands* all = emulator::exchange(mine);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < 16; ++k)
      c[i] += float(all[lane / 4 * 4 + k % 8 / 2].a[i / 2 + k / 8 * 2][k % 2]) *
              float(all[(lane % 4 * 2 + i % 2) * 4 + k % 8 / 2].b[k / 8][k % 2]);
}

template <class Arguments>
void launch(void (*kernel)(Arguments), const Arguments& arguments, dim3 grid, int threads, std::uintptr_t, int = 0) {
  emulator::threads = std::vector<emulator::Thread>(threads);
  emulator::body = [&] { kernel(arguments); };
  gridDim = grid;
  for (threadIdx.x = 0; threadIdx.x < unsigned(threads); ++threadIdx.x) emulator::start();
  for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    emulator::run_block();
  }
}
