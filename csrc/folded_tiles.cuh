// How the folded layer divides its work, and its shared memory.
//
// A tile is 64 channels of two strips of 16 rows by 8 columns: side by side, or one place's values and slopes.
// Channels are the product's rows, so a thread holds two channels of 64 pixels, and their statistics cross four lanes.
#pragma once
#include "folded_layer.h"
#include "hopper.cuh"

namespace folded {

constexpr int kThreads = 128, kRows = 16, kStrip = 8, kOutputs = 64, kInputs = 32;
constexpr int kWindowRows = kRows + 2, kWindowColumns = kStrip + 2;

struct Shared {
  // Eight channels of every pixel of the window. Each tap is the same cells from another start.
  struct Plane {
    uint4 pixels[kWindowRows][2][kWindowColumns];
    uint4 padding[2];  // keeps the stores free of bank conflicts
  };
  union {
    Plane window[kInputs / 8];
    uint4 result[kRows][2 * kStrip][kOutputs / 8];  // each column in its own order, against bank conflicts
  };
  uint4 weights[2][9][kInputs / 8][kOutputs];
  alignas(16) float noise[kThreads / 32][kRows][2 * kStrip];
  alignas(16) float affine[2][2][kInputs];
  float terms[2][kOutputs];  // bias, noise strength
  float step;
  Arrival arrivals[2];
};

__host__ __device__ inline int depth(Fold fold) { return fold.rows * fold.columns * fold.channels; }
__host__ __device__ inline int tiles_along(int size, int tile) { return (size + tile - 1) / tile; }

// Where one folded channel lies in the real map.
struct Layout {
  int span, pitch;  // values from one folded pixel to the next, and from one folded row to the next
  int offset;       // from a folded pixel's first value

  __device__ Layout(Fold fold, int columns, int channel) : span(fold.columns * fold.channels) {
    pitch = fold.rows * columns * span;
    offset = channel < span ? channel : channel + (columns - 1) * span;  // at most two rows are folded
  }
};

template <bool PAIRED>
struct Tile {
  static constexpr int kColumns = PAIRED ? kStrip : 2 * kStrip;
  int sample, place, top, left, block;  // `block` counts 64 output channels

  __host__ __device__ static int places(const FoldedLayer& layer) {
    return tiles_along(layer.rows, kRows) * tiles_along(layer.columns, kColumns);
  }
  __host__ __device__ static int count(const FoldedLayer& layer) {
    return layer.batch * places(layer) * (depth(layer.out) / kOutputs);
  }
  // Tiles that read the same pixels are neighbours, so those stay in the cache.
  __device__ Tile(const FoldedLayer& layer, unsigned index) {
    const unsigned blocks = depth(layer.out) / kOutputs, across = tiles_along(layer.columns, kColumns);
    const unsigned all = places(layer);
    block = index % blocks, sample = index / blocks / all, place = index / blocks % all;
    top = unsigned(place) / across * kRows, left = unsigned(place) % across * kColumns;
  }
};

}  // namespace folded
