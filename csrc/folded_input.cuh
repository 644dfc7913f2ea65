// A tile's input, 32 channels at a time: into registers during one product, and into shared memory before the next.
#pragma once
#include "folded_tiles.cuh"

namespace folded {

template <bool PAIRED>
class Input {
 public:
  __device__ void aim(const FoldedLayer& layer, const Tile<PAIRED>& tile) {
    const Layout in(layer.in, layer.columns, 0);
    const int top = tile.top - 1 + row(0), left = tile.left - 1 + column();
    corner_ = (int64_t(tile.sample) * layer.rows + top) * in.pitch + left * in.span, sample_ = tile.sample;
    const unsigned strips =
        (unsigned(left) < unsigned(layer.columns)) | (unsigned(left + !PAIRED * kStrip) < unsigned(layer.columns)) << 1;
    inside_ = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      if (unsigned(top + step * kRowsAStep) < unsigned(layer.rows)) inside_ |= strips << 2 * step;
  }

  __device__ void fetch(Shared& shared, const FoldedLayer& layer, int first) {
    const int point = thread() / 64, term = thread() / 32 % 2, lane = thread() % 32;
    if (layer.affine[0] && (PAIRED || point == 0)) {
      const int channel = unsigned(first + lane) % layer.in.channels;
      const float* affine = point ? layer.affine[1] : layer.affine[0];
      start_copy(&shared.affine[point][term][lane], affine + (2 * sample_ + term) * layer.in.channels + channel);
    }
    if (PAIRED && thread() == 0) start_copy(&shared.step, layer.steps + sample_);
    const Layout in(layer.in, layer.columns, first + plane() * 8);
#pragma unroll
    for (int strip = 0; strip < 2; ++strip) {
      const half* x = static_cast<const half*>(layer.x[PAIRED * strip]) + corner_ +
                      (in.offset + !PAIRED * strip * kStrip * in.span);
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        held_[step][strip].bits = load_early(x + step * kRowsAStep * in.pitch, inside(step, strip));
    }
  }

  // Stores the real activation. Padding is zero after AdaIN.
  __device__ void stage(Shared& shared, const FoldedLayer& layer, float secant_step) {
    if (layer.affine[0]) apply_adain(shared, secant_step);
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        uint4& cell = shared.window[plane()].pixels[row(step)][strip][column()];
        store_or_zero(&cell, held_[step][strip].bits, inside(step, strip));
      }
  }

 private:
  // A thread keeps to one plane and one column, and goes down three rows at a step.
  static constexpr int kPixels = kThreads / 4, kSteps = 6, kRowsAStep = kWindowRows / kSteps;
  static_assert(kRowsAStep * kSteps == kWindowRows && kRowsAStep * kWindowColumns <= kPixels);

  __device__ static int plane() { return thread() % 4; }
  __device__ static int pixel() { return thread() / 4 % (kRowsAStep * kWindowColumns); }  // spare threads repeat others
  __device__ static int row(int step) { return step * kRowsAStep + pixel() / kWindowColumns; }
  __device__ static int column() { return pixel() % kWindowColumns; }
  __device__ bool inside(int step, int strip) const { return inside_ >> (2 * step + strip) & 1; }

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
          held_[step][strip].pairs[i] = __floats2half2_rn(real[strip].x, real[strip].y);
      }
    }
  }

  Chunk held_[kSteps][2];
  int64_t corner_;
  int sample_;
  unsigned inside_;
};

}  // namespace folded
