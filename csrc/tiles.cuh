// What the thin kernels share. A block stages a window of the input; each of its warps then makes a patch of
// pixels for one group of 16 output channels. A lane holds four adjacent channels of a few pixels.
#pragma once
#include "device.cuh"
#include "thin_layer.h"

constexpr unsigned kAllLanes = 0xffffffff;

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

// Copies the window at (top, left) into shared memory as the real activation: padding is zero after AdaIN.
// `place` says where in a row each column goes.
template <class B, class Place>
__device__ inline void stage_window(B& block, const ThinLayer& layer, int top, int left, Place place) {
  constexpr int kChunks = B::kInputs / 8, kStride = B::kThreads / kChunks;
  constexpr int kPixels = B::kWindowRows * B::kWindowColumns, kSteps = (kPixels + kStride - 1) / kStride;
  union Chunk {
    uint4 bits;
    half2 pairs[4];
  } chunks[kSteps];
  const int height = layer.shape.height, width = layer.shape.width;
  const int channel = threadIdx.x % kChunks * 8, first = threadIdx.x / kChunks;
  const half* image = static_cast<const half*>(layer.x) + size_t(blockIdx.y) * height * width * B::kInputs + channel;
  unsigned inside = 0;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {  // every load is in flight before the first is used
    const int pixel = first + step * kStride;
    const int y = top + pixel / B::kWindowColumns, x = left + pixel % B::kWindowColumns;
    chunks[step].bits = uint4{};
    if (pixel < kPixels && y >= 0 && y < height && x >= 0 && x < width) {
      chunks[step].bits = __ldg(reinterpret_cast<const uint4*>(image + (y * width + x) * B::kInputs));
      inside |= 1u << step;
    }
  }
  float scale[8], shift[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int at = blockIdx.y * 2 * B::kInputs + channel + i;
    scale[i] = layer.affine ? __ldg(layer.affine + at) : 1.f;
    shift[i] = layer.affine ? __ldg(layer.affine + at + B::kInputs) : 0.f;
  }
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    float2 values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = __half22float2(chunks[step].pairs[i]);
    if (layer.pixel_norm) {
      float squares = 0;
#pragma unroll
      for (const float2& v : values) squares += v.x * v.x + v.y * v.y;
#pragma unroll
      for (int mask = 1; mask < kChunks; mask *= 2) squares += __shfl_xor_sync(kAllLanes, squares, mask);
      const float norm = rsqrtf(squares / B::kInputs + layer.pixel_norm_epsilon);
#pragma unroll
      for (float2& v : values) v.x *= norm, v.y *= norm;
    }
    if (inside >> step & 1) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        chunks[step].pairs[i] = __floats2half2_rn(fmaf(values[i].x, scale[2 * i], shift[2 * i]),
                                                  fmaf(values[i].y, scale[2 * i + 1], shift[2 * i + 1]));
    }
    const int pixel = first + step * kStride;
    if (pixel < kPixels) {
      half* target = block.window[pixel / B::kWindowColumns][place(pixel % B::kWindowColumns)] + channel;
      *reinterpret_cast<uint4*>(target) = chunks[step].bits;
    }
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

// Noise, bias, leaky ReLU, the store and the statistics, all in float32.
template <class B>
class Epilogue {
 public:
  __device__ Epilogue(const ThinLayer& layer, int height, int width)
      : layer_(layer),
        noise_(layer.noise ? layer.noise + size_t(blockIdx.y) * layer.noise_stride : nullptr),
        y_(static_cast<half*>(layer.y) + size_t(blockIdx.y) * height * width * B::kOutputs + B::first_channel()) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      strength_[c] = layer.noise ? __ldg(layer.strength + B::first_channel() + c) * layer.strength_gain : 0.f;
      bias_[c] = layer.bias ? __ldg(layer.bias + B::first_channel() + c) * layer.bias_gain : 0.f;
    }
  }

  __device__ float noise(int pixel, bool inside) const { return noise_ && inside ? __ldg(noise_ + pixel) : 0.f; }

  // Sums are taken about a pivot, the lane's first value, so that a large mean does not cancel the variance.
  __device__ void store(const float (&values)[4], float noise, float bias_share, int pixel, bool inside, bool first) {
    union {
      uint2 bits;
      half2 pairs[2];
    } out;
    float v[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      v[c] = fmaf(noise, strength_[c], fmaf(bias_share, bias_[c], values[c]));
      v[c] = fmaxf(v[c], v[c] * layer_.slope);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      out.pairs[i] = __floats2half2_rn(v[2 * i], v[2 * i + 1]);
      const float2 rounded = __half22float2(out.pairs[i]);
      v[2 * i] = rounded.x, v[2 * i + 1] = rounded.y;
    }
    if (!inside) return;
    *reinterpret_cast<uint2*>(y_ + pixel * B::kOutputs) = out.bits;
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
  const float* noise_;
  half* y_;
  float strength_[4], bias_[4], pivot_[4] = {}, sum_[4] = {}, squares_[4] = {}, count_ = 0;
};
