// A tile's bias, noise, leaky ReLU, store and statistics, all in float32.
#pragma once
#include "folded_tiles.cuh"

namespace folded {

template <bool PAIRED>
class Output {
 public:
  float sums[128];

  // A warp's 16 channels are all of one pixel of the fold: its phase.
  __device__ Output(const FoldedLayer& layer, const Tile<PAIRED>& tile) : layer_(layer), tile_(tile) {
    const unsigned first = tile.block * kOutputs + warp() * 16;
    phase_ = first / layer.out.channels, channel_ = first % layer.out.channels + lane() / 4;
#pragma unroll
    for (int i = 0; i < 128; ++i) sums[i] = 0.f;
  }

  __device__ void fetch_terms(Shared& shared) const {
    const int own = warp() * 16 + lane() % 16, channel = channel_ - lane() / 4 + lane() % 16;
    const float* vector = lane() < 16 ? layer_.bias : layer_.strength;
    if (vector) start_copy(&shared.terms[lane() / 16][own], vector + channel);
    if (!layer_.noise) return;
    constexpr int kColumns = Tile<PAIRED>::kColumns;
    const int width = layer_.columns * layer_.out.columns, column = lane() % kColumns;
    const int x = min(tile_.left + column, layer_.columns - 1) * layer_.out.columns + phase_column();
    const float* noise = layer_.noise + size_t(tile_.sample) * layer_.noise_stride + phase_row() * width + x;
#pragma unroll
    for (int first = 0; first < kRows; first += 32 / kColumns) {
      const int row = first + lane() / kColumns, y = min(tile_.top + row, layer_.rows - 1) * layer_.out.rows;
      start_copy(&shared.noise[warp()][row][column], noise + y * width);
    }
  }

  __device__ void activate(const Shared& shared, float step) {
    const float leak = layer_.slope, inverse_step = __fdividef(1, step);
    const auto term = [&](int which, int side) { return shared.terms[which][warp() * 16 + lane() / 4 + 8 * side]; };
    float bias[2] = {};
    if (layer_.bias) bias[0] = term(0, 0) * layer_.bias_gain, bias[1] = term(0, 1) * layer_.bias_gain;
    if (layer_.noise) {
      const float strength[2] = {term(1, 0) * layer_.strength_gain, term(1, 1) * layer_.strength_gain};
      each_value([&](int i) {
        const float2 noise = *reinterpret_cast<const float2*>(&shared.noise[warp()][row(i)][column(i & ~1)]);
        sums[i] = fmaf(i % 2 ? noise.y : noise.x, strength[side(i)], sums[i]);
      });
    }
    each_value([&](int i) {
      const float value = sums[i] + bias[side(i)];
      if (PAIRED) {  // the rule of secant.py
        const float steps_to_kink = value * inverse_step, slope = sums[i + kToSlope];
        const float relu = fmaxf(slope + fminf(steps_to_kink, 0.f), -fmaxf(steps_to_kink, 0.f));
        sums[i + kToSlope] = fmaf(leak, slope - relu, relu);
      }
      sums[i] = fmaxf(value, value * leak);
    });
  }

  // Through shared memory, so that whole cache lines leave. The sums are left rounded as they will be stored.
  __device__ void stage_halves(Shared& shared) {
    const int pixel = lane() / 16 * 8 + lane() % 8, piece = warp() * 2 + lane() / 8 % 2;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Chunk rounded;
#pragma unroll
      for (int m = 0; m < 4; ++m) rounded.pairs[m] = __floats2half2_rn(sums[8 * r + 2 * m], sums[8 * r + 2 * m + 1]);
      store_transposed(&shared.result[r][pixel][piece ^ pixel % 8], rounded.bits);
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        const float2 kept = __half22float2(rounded.pairs[m]);
        sums[8 * r + 2 * m] = kept.x, sums[8 * r + 2 * m + 1] = kept.y;
      }
    }
  }

  __device__ void store_halves(const Shared& shared) const {
    __syncthreads();
    const int pixel = threadIdx.x / 8, piece = threadIdx.x % 8, x = tile_.left + pixel % Tile<PAIRED>::kColumns;
    const Layout out(layer_.out, layer_.columns, tile_.block * kOutputs + 8 * piece);
    half* y = static_cast<half*>(PAIRED && pixel >= kStrip ? layer_.y[1] : layer_.y[0]);
    y += (int64_t(tile_.sample) * layer_.rows + tile_.top) * out.pitch + x * out.span + out.offset;
    const int rows = x < layer_.columns ? layer_.rows - tile_.top : 0;
    const auto store = [&](int r) {
      __stwb(reinterpret_cast<uint4*>(y + r * out.pitch), shared.result[r][pixel][piece ^ pixel % 8]);
    };
    if (rows >= kRows) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) store(r);
    } else {
#pragma unroll 1
      for (int r = 0; r < rows; ++r) store(r);
    }
  }

  // Split layers make these. Their products are so long that the store hardly counts.
  __device__ void store_floats() const {
    const Layout out(layer_.out, layer_.columns, tile_.block * kOutputs + warp() * 16 + lane() / 4);
    const int64_t corner = (int64_t(tile_.sample) * layer_.rows + tile_.top) * out.pitch + out.offset;
#pragma unroll
    for (int pixel = 0; pixel < 4; ++pixel) {
      const int i = pixel / 2 * 4 + pixel % 2;
      const int x = tile_.left + column(i) % Tile<PAIRED>::kColumns;
      const int rows = x < layer_.columns ? layer_.rows - tile_.top : 0;
      float* y = static_cast<float*>(layer_.y[PAIRED && i >= kToSlope]) + corner + x * out.span;
#pragma unroll
      for (int r = 0; r < kRows; ++r, y += out.pitch)
        if (r < rows) y[0] = sums[8 * r + i], y[8] = sums[8 * r + i + 2];
    }
  }

  __device__ void write_moments(float step) {
    const int margin = layer_.margin;
    const int first_row = tile_.top == 0 && phase_row() == 0 ? margin : 0;
    const int first_column = tile_.left == 0 && phase_column() == 0 ? margin : 0;
    const int end_row = min(kRows, layer_.rows - tile_.top - (phase_row() == layer_.out.rows - 1) * margin);
    const int end_column = min(int(Tile<PAIRED>::kColumns),
                               layer_.columns - tile_.left - (phase_column() == layer_.out.columns - 1) * margin);
    const int count = max(0, end_row - first_row) * max(0, end_column - first_column);
    const auto fill_outside = [&](const float (&with)[2][2]) {
      if (count == kRows * Tile<PAIRED>::kColumns) return;
      each_value([&](int i) {
        if (row(i) >= first_row && row(i) < end_row && column(i) >= first_column && column(i) < end_column) return;
        sums[i] = with[0][side(i)];
        if (PAIRED) sums[i + kToSlope] = with[1][side(i)];
      });
    };

    float means[2][2] = {}, spreads[2][2] = {};  // by point, then side
    fill_outside(means);
    each_value([&](int i) {
      means[0][side(i)] += sums[i];
      if (PAIRED) means[1][side(i)] += sums[i + kToSlope];
    });
    sum_over_pixels(means, __fdividef(1, max(count, 1)));
    fill_outside(means);
    each_value([&](int i) {
      const float change = sums[i] - means[0][side(i)];
      spreads[0][side(i)] = fmaf(change, change, spreads[0][side(i)]);
      if (PAIRED) {
        const float slope = sums[i + kToSlope] - means[1][side(i)];
        spreads[1][side(i)] = fmaf(slope, fmaf(step, slope, 2 * change), spreads[1][side(i)]);
      }
    });
    sum_over_pixels(spreads, 1.f);

    if (lane() % 4) return;
    const int channels = layer_.out.channels, part = tile_.place * layer_.out.rows * layer_.out.columns + phase_;
#pragma unroll
    for (int point = 0; point <= PAIRED; ++point) {
      float* out =
          layer_.moments + ((int64_t(tile_.sample) * (1 + PAIRED) + point) * layer_.parts + part) * 3 * channels;
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        const int c = channel_ + 8 * s;
        out[c] = count, out[channels + c] = means[point][s], out[2 * channels + c] = spreads[point][s];
      }
    }
  }

 private:
  static constexpr int kToSlope = 4;  // from a value's sum to its slope's

  __device__ static int warp() { return threadIdx.x / 32; }
  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int row(int i) { return i / 8; }
  __device__ static int column(int i) { return i / 4 % 2 * kStrip + lane() % 4 * 2 + i % 2; }
  __device__ static int side(int i) { return i / 2 % 2; }
  __device__ int phase_row() const { return phase_ >= layer_.out.columns; }
  __device__ int phase_column() const { return phase_ - phase_row() * layer_.out.columns; }

  template <class Action>
  __device__ static void each_value(Action action) {
#pragma unroll
    for (int i = 0; i < 128; ++i)
      if (!PAIRED || i / kToSlope % 2 == 0) action(i);
  }

  __device__ static void sum_over_pixels(float (&values)[2][2], float gain) {
#pragma unroll
    for (int i = 0; i < 2 * (1 + PAIRED); ++i) {
      float& value = values[i / 2][i % 2];
      value += __shfl_xor_sync(kAllLanes, value, 1);
      value = (value + __shfl_xor_sync(kAllLanes, value, 2)) * gain;
    }
  }

  const FoldedLayer& layer_;
  const Tile<PAIRED> tile_;
  int phase_, channel_;
};

}  // namespace folded
