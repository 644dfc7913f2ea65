// A tile's input, 32 channels at a time: into registers during one product, and into shared memory before the next.
#pragma once
#include "folded_tiles.cuh"

namespace folded {

template <bool PAIRED>
class Input {
 public:
  __device__ void fetch(Shared& shared, const FoldedLayer& layer, const Tile<PAIRED>& tile, int first) {
    const int point = threadIdx.x / 64, term = threadIdx.x / 32 % 2, lane = threadIdx.x % 32;
    if (layer.affine[0] && (PAIRED || point == 0)) {
      const int at = (2 * tile.sample + term) * layer.in.channels + unsigned(first + lane) % layer.in.channels;
      start_copy(&shared.affine[point][term][lane], (point ? layer.affine[1] : layer.affine[0]) + at);
    }
    if (PAIRED && threadIdx.x == 0) start_copy(&shared.step, layer.steps + tile.sample);
    const Layout in(layer.in, layer.columns, first + plane() * 8);
    const int64_t corner = (int64_t(tile.sample) * layer.rows + tile.top - 1) * in.pitch + (tile.left - 1) * in.span;
    const half* strips[2] = {
        static_cast<const half*>(layer.x[0]) + corner + in.offset,
        static_cast<const half*>(layer.x[PAIRED]) + corner + in.offset + !PAIRED * kStrip * in.span};
    inside_ = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const bool present = in_window() & (unsigned(tile.top - 1 + row(step)) < unsigned(layer.rows));
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        const unsigned x = tile.left - 1 + column() + !PAIRED * strip * kStrip;
        const bool inside = present & (x < unsigned(layer.columns));
        held_[step][strip].bits = load_early(strips[strip] + (row(step) * in.pitch + column() * in.span), inside);
        inside_ |= inside << (2 * step + strip);
      }
    }
  }

  // Stores the real activation. Padding is zero after AdaIN.
  __device__ void stage(Shared& shared, const FoldedLayer& layer, float secant_step) {
    if (layer.affine[0]) apply_adain(shared, secant_step);
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        if (in_window()) shared.window[plane()].pixels[row(step)][strip][column()] = held_[step][strip].bits;
      }
  }

 private:
  // A thread keeps to one plane and one column, and goes down three rows at a step.
  static constexpr int kPixels = kThreads / 4, kSteps = 6, kRowsAStep = kWindowRows / kSteps;
  static_assert(kRowsAStep * kSteps == kWindowRows && kRowsAStep * kWindowColumns <= kPixels);

  __device__ static int plane() { return threadIdx.x % 4; }
  __device__ static int row(int step) { return step * kRowsAStep + threadIdx.x / 4 / kWindowColumns; }
  __device__ static int column() { return threadIdx.x / 4 % kWindowColumns; }
  __device__ static bool in_window() { return threadIdx.x / 4 < kRowsAStep * kWindowColumns; }

  __device__ void apply_adain(const Shared& shared, float secant_step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto term = [&](int point, int which) {
        return *reinterpret_cast<const float2*>(&shared.affine[point][which][plane() * 8 + 2 * i]);
      };
      const float2 scale = term(0, 0), shift = term(0, 1), scale_slope = term(PAIRED, 0), shift_slope = term(PAIRED, 1);
      const float2 far_scale = {fmaf(secant_step, scale_slope.x, scale.x), fmaf(secant_step, scale_slope.y, scale.y)};
      const auto multiply_add = [](float2 a, float2 b, float2 c) {
        return float2{fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y)};
      };
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const float2 first = __half22float2(held_[step][0].pairs[i]), second = __half22float2(held_[step][1].pairs[i]);
        const float2 real[2] = {multiply_add(first, scale, shift),
                                PAIRED ? multiply_add(second, far_scale, multiply_add(first, scale_slope, shift_slope))
                                       : multiply_add(second, scale, shift)};
#pragma unroll
        for (int strip = 0; strip < 2; ++strip)
          if (inside_ >> (2 * step + strip) & 1)
            held_[step][strip].pairs[i] = __floats2half2_rn(real[strip].x, real[strip].y);
      }
    }
  }

  Chunk held_[kSteps][2];
  unsigned inside_;
};

}  // namespace folded
