// Synthesis layers with few channels and many pixels, which are bound by memory, not arithmetic. Each reads its
// input once, applying the previous layer's AdaIN on the way into shared memory, and writes its activation once.
#pragma once
#include <cstdint>

struct Shape {
  bool upsample;
  int inputs, outputs, batch;
  int height, width;  // of the input
};

// The Python side has checked every buffer. A null pointer leaves its term out.
struct ThinLayer {
  Shape shape;
  const void* x;          // half [N, H, W, inputs], before AdaIN
  const float* affine;    // [N, 2, inputs]: scale, shift
  const void* weight;     // half, in fragment order: see weight_fragment
  const float* noise;     // [N or 1, H', W']
  const float* strength;  // [outputs]
  const float* bias;      // [outputs]
  void* y;                // half [N, H', W', outputs]
  float* moments;         // [N, tiles, 3, outputs]: count, mean, sum of squared deviations
  int noise_stride;
  float strength_gain, bias_gain, slope;
  bool pixel_norm;
  float pixel_norm_epsilon;
  bool blur, bias_before_blur;
};

extern const bool kEmulated;

// Both throw std::invalid_argument if no kernel has these widths.
int count_tiles(const Shape& shape);
void run_thin_layer(const ThinLayer& layer, std::uintptr_t stream);
