// Any layer as one 3x3 convolution on Hopper's tensor cores. layer/folding.py explains how pixels fold into channels.
#pragma once
#include <cstdint>

// A map [N, rows * fold_rows, columns * fold_columns, channels], read as [N, rows, columns, depth].
struct Fold {
  int rows, columns, channels;
};

// The Python side has checked every buffer. A null pointer leaves its term out. Each pair is a value and its slope.
struct FoldedLayer {
  int batch, rows, columns;  // of the folded maps
  Fold in, out;
  int reach;   // how many pixels of the folded ones to either side have any weight
  int margin;  // pixels along each edge that the statistics leave out
  bool float_result;
  const void* x[2];        // half, before AdaIN
  const float* affine[2];  // [N, 2, in.channels]: scale, shift
  const float* steps;      // [N], with a slope
  const void* weight;      // half [depth out / 64, depth in / 32, 9, 4, 64, 8]
  const float* noise;      // [N or 1, H', W']
  const float* strength;   // [out.channels]
  const float* bias;       // [out.channels]
  void* y[2];
  float* moments;  // [N, points, parts, 3, out.channels]. Each tile fills a part for each pixel of the fold.
  int parts, noise_stride;
  float strength_gain, bias_gain, slope;
};

void run_folded_layer(const FoldedLayer& layer, int blocks, std::uintptr_t stream);
