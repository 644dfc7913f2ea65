// What the thin kernels share. A block stages a window of the input; each of its warps then makes a patch of
// pixels for one group of 16 output channels. A lane holds four adjacent channels of a few pixels.
#pragma once
#include "device.cuh"
#include "thin_layer.h"

// The dimensions and shared memory of one kernel.
template <int INPUTS, int OUTPUTS, int PATCHES, int WINDOW_ROWS, int WINDOW_COLUMNS>
struct Block {
  static constexpr int kInputs = INPUTS, kOutputs = OUTPUTS, kPatches = PATCHES, kGroups = OUTPUTS / 16;
  static constexpr int kThreads = 32 * kGroups * PATCHES, kWindowRows = WINDOW_ROWS, kWindowColumns = WINDOW_COLUMNS;
  static constexpr int kPitch = INPUTS + 8;  // the padding keeps ldmatrix free of bank conflicts

  alignas(16) half window[WINDOW_ROWS][WINDOW_COLUMNS][kPitch];
  float moments[PATCHES][3][OUTPUTS];

  __device__ static int patch() { return threadIdx.x / 32 / kGroups; }
  __device__ static int group() { return threadIdx.x / 32 % kGroups; }
  __device__ static int first_channel() { return group() * 16 + threadIdx.x % 4 * 4; }
};

struct Spot {
  int row, column;
};

// Deals a window's chunks to the threads, one each at a step. A thread first keeps to one column, so that its address
// and bounds cost little from step to step. The last steps take the columns beyond a multiple of 16.
template <class B>
struct Deal {
  static constexpr int kChunks = B::kInputs / 8, kPixels = B::kThreads / kChunks;
  static constexpr int kColumns = B::kWindowColumns / 16 * 16, kRest = B::kWindowColumns - kColumns;
  static constexpr int kFirstSteps = B::kWindowRows * kColumns / kPixels;
  static constexpr int kSteps = kFirstSteps + (B::kWindowRows * kRest + kPixels - 1) / kPixels;
  static_assert(kPixels % kColumns == 0 && B::kWindowRows % (kPixels / kColumns) == 0);

  __device__ static Spot spot(int step) {
    const unsigned pixel = threadIdx.x / kChunks, later = (step - kFirstSteps) * kPixels + pixel;
    if constexpr (kRest > 0)
      if (step >= kFirstSteps) return {int(later / kRest), int(kColumns + later % kRest)};
    return {int(pixel / kColumns) + step * (kPixels / kColumns), int(pixel % kColumns)};
  }
  __device__ static bool in_window(int step) { return step < kFirstSteps || spot(step).row < B::kWindowRows; }
};

template <class B, bool PIXEL_NORM, class Place>
__device__ inline void stage_chunks(B& block, const ThinLayer& layer, int top, int left, Place place) {
  using D = Deal<B>;
  const int height = layer.shape.height, width = layer.shape.width, channel = threadIdx.x % D::kChunks * 8;
  const half* image = static_cast<const half*>(layer.x) + size_t(blockIdx.y) * height * width * B::kInputs + channel;
  const auto inside = [&](int step) {
    const auto [row, column] = D::spot(step);
    return D::in_window(step) & (unsigned(top + row) < unsigned(height)) & (unsigned(left + column) < unsigned(width));
  };
  Chunk chunks[D::kSteps];
#pragma unroll
  for (int step = 0; step < D::kSteps; ++step) {  // every load is in flight before the first is used
    const auto [row, column] = D::spot(step);
    const int y = min(max(top + row, 0), height - 1), x = min(max(left + column, 0), width - 1);
    chunks[step].bits = __ldg(reinterpret_cast<const uint4*>(image + (y * width + x) * B::kInputs));
  }
  float scale[8], shift[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) scale[i] = 1.f, shift[i] = 0.f;
  if (layer.affine) {
    const float* affine = layer.affine + blockIdx.y * 2 * B::kInputs + channel;
#pragma unroll
    for (int i = 0; i < 8; ++i) scale[i] = __ldg(affine + i), shift[i] = __ldg(affine + B::kInputs + i);
  }
#pragma unroll
  for (int step = 0; step < D::kSteps; ++step) {
    float2 values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = __half22float2(chunks[step].pairs[i]);
    if (PIXEL_NORM) {
      float squares = 0;
#pragma unroll
      for (const float2& v : values) squares = fmaf(v.x, v.x, fmaf(v.y, v.y, squares));
#pragma unroll
      for (int mask = 1; mask < D::kChunks; mask *= 2) squares += __shfl_xor_sync(kAllLanes, squares, mask);
      const float norm = rsqrtf(squares / B::kInputs + layer.pixel_norm_epsilon);
#pragma unroll
      for (float2& v : values) v.x *= norm, v.y *= norm;
    }
    Chunk real;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      real.pairs[i] = __floats2half2_rn(fmaf(values[i].x, scale[2 * i], shift[2 * i]),
                                        fmaf(values[i].y, scale[2 * i + 1], shift[2 * i + 1]));
    const auto [row, column] = D::spot(step);
    if (D::in_window(step))
      *reinterpret_cast<uint4*>(block.window[row][place(column)] + channel) = inside(step) ? real.bits : uint4{};
  }
}

// Copies the window at (top, left) into shared memory as the real activation: padding is zero after AdaIN.
// `place` says where in a row each column goes.
template <class B, class Place>
__device__ inline void stage_window(B& block, const ThinLayer& layer, int top, int left, Place place) {
  if (layer.pixel_norm) {
    stage_chunks<B, true>(block, layer, top, left, place);
  } else {
    stage_chunks<B, false>(block, layer, top, left, place);
  }
  __syncthreads();
}

// This lane's share of one tap's weights from input channels 16 * `slice` on to the warp's output channels.
// pack_kernel, in Python, writes them in this order.
template <class B>
__device__ inline uint4 weight_fragment(const ThinLayer& layer, int tap, int slice) {
  const uint4* group = static_cast<const uint4*>(layer.weight) + B::group() * 9 * (B::kInputs / 16) * 32;
  return __ldg(group + (tap * (B::kInputs / 16) + slice) * 32 + threadIdx.x % 32);
}

// 16 pixels by 16 output channels. A lane has pixels lane / 4 (side 0) and lane / 4 + 8 (side 1).
struct Products {
  float halves[2][4] = {};

  __device__ void add(const uint32_t (&pixels)[4], const uint4& weights) {
    mma(halves[0], pixels, weights.x, weights.y);
    mma(halves[1], pixels, weights.z, weights.w);
  }
  __device__ float at(int side, int channel) const { return halves[channel / 2][2 * side + channel % 2]; }
};

// Noise, bias, leaky ReLU, the store and the statistics, all in float32. A `Spot` is relative to the lane's `origin`.
//
// The leaky ReLU of v is h + kink |h|, where h = v (1 + slope) / 2. With that factor in the terms, one instruction.
template <class B>
class Epilogue {
 public:
  __device__ Epilogue(const ThinLayer& layer, int height, int width, Spot origin, float gain)
      : layer_(layer), width_(width) {
    const int pixel = origin.row * width + origin.column, channel = B::first_channel();
    const float mean_slope = (1 + layer.slope) / 2;
    noise_ = layer.noise + size_t(blockIdx.y) * layer.noise_stride + pixel;
    y_ = static_cast<half*>(layer.y) + (int64_t(blockIdx.y) * height * width + pixel) * B::kOutputs + channel;
    gain_ = gain * mean_slope, kink_ = (1 - layer.slope) / (1 + layer.slope);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      strength_[c] = layer.noise ? __ldg(layer.strength + channel + c) * (layer.strength_gain * mean_slope) : 0.f;
      bias_[c] = layer.bias ? __ldg(layer.bias + channel + c) * (layer.bias_gain * mean_slope) : 0.f;
    }
  }

  __device__ float noise(Spot at, bool inside) const {
    return layer_.noise && inside ? __ldg(noise_ + at.row * width_ + at.column) : 0.f;
  }

  // Sums are taken about a pivot, the lane's first value, so that a large mean does not cancel the variance.
  __device__ void store(const float (&values)[4], float noise, float bias_share, Spot at, bool first) {
    union {
      uint2 bits;
      half2 pairs[2];
    } out;
    float v[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float h = fmaf(values[c], gain_, fmaf(noise, strength_[c], bias_share * bias_[c]));
      v[c] = fmaf(fabsf(h), kink_, h);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      out.pairs[i] = __floats2half2_rn(v[2 * i], v[2 * i + 1]);
      const float2 rounded = __half22float2(out.pairs[i]);
      v[2 * i] = rounded.x, v[2 * i + 1] = rounded.y;
    }
    // An assignment would compile to two stores, each of which fills half of every sector.
    __stwb(reinterpret_cast<uint2*>(y_ + at.row * width_ * B::kOutputs + at.column * B::kOutputs), out.bits);
    count_ += 1;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (first) pivot_[c] = v[c];
      const float change = v[c] - pivot_[c];
      sum_[c] += change, squares_[c] = fmaf(change, change, squares_[c]);
    }
  }

  // Merges lanes and then patches in a fixed order: there are no atomics, so results repeat bit for bit.
  __device__ void write_moments(B& block) const {
    const float count = sum_over_pixels(count_), share = 1 / max(count, 1.f), own_share = 1 / max(count_, 1.f);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float own_mean = fmaf(sum_[c], own_share, pivot_[c]);
      const float mean = sum_over_pixels(count_ * own_mean) * share, change = own_mean - mean;
      const float spread = sum_over_pixels(squares_[c] - sum_[c] * sum_[c] * own_share + count_ * change * change);
      if (threadIdx.x % 32 < 4) {
        auto& moments = block.moments[B::patch()];
        const int channel = B::first_channel() + c;
        moments[0][channel] = count, moments[1][channel] = mean, moments[2][channel] = spread;
      }
    }
    __syncthreads();
    if (threadIdx.x < B::kOutputs) write_channel(block, threadIdx.x);
  }

 private:
  __device__ static float sum_over_pixels(float value) {
#pragma unroll
    for (int mask = 4; mask < 32; mask *= 2) value += __shfl_xor_sync(kAllLanes, value, mask);
    return value;
  }

  __device__ void write_channel(const B& block, int c) const {
    float count = 0, mean = 0, spread = 0;
#pragma unroll
    for (const auto& patch : block.moments) count += patch[0][c], mean += patch[0][c] * patch[1][c];
    mean /= count;
#pragma unroll
    for (const auto& patch : block.moments)
      spread += patch[2][c] + patch[0][c] * (patch[1][c] - mean) * (patch[1][c] - mean);
    float* out = layer_.moments + (size_t(blockIdx.y) * gridDim.x + blockIdx.x) * 3 * B::kOutputs + c;
    out[0] = count, out[B::kOutputs] = mean, out[2 * B::kOutputs] = max(spread, spread * 0);  // keeps a NaN
  }

  const ThinLayer& layer_;
  const int width_;
  const float* noise_;
  half* y_;
  float gain_, kink_, strength_[4], bias_[4], pivot_[4] = {}, sum_[4] = {}, squares_[4] = {}, count_ = 0;
};
