// AdaIN, 3x3 convolution, noise, bias, leaky ReLU and statistics. A warp makes 8 rows of 16 pixels.
#pragma once
#include "tiles.cuh"

template <int CHANNELS, int PATCHES_ACROSS>
struct ConvBlock : Block<CHANNELS, CHANNELS, 2 * PATCHES_ACROSS, 18, 16 * PATCHES_ACROSS + 2> {
  static constexpr int kPatchRows = 8, kRows = 16, kColumns = 16 * PATCHES_ACROSS;
};

template <class B, class Inside>
__device__ inline void store_patch(Epilogue<B>& epilogue, const Products (&products)[B::kPatchRows], Inside inside) {
  const auto spot = [](int i) { return Spot{i / 2, i % 2 * 8}; };
  float noise[2 * B::kPatchRows];
#pragma unroll
  for (int i = 0; i < 2 * B::kPatchRows; ++i) noise[i] = epilogue.noise(spot(i), inside(spot(i)));
#pragma unroll
  for (int i = 0; i < 2 * B::kPatchRows; ++i) {
    const Products& p = products[i / 2];
    const float values[4] = {p.at(i % 2, 0), p.at(i % 2, 1), p.at(i % 2, 2), p.at(i % 2, 3)};
    if (inside(spot(i))) epilogue.store(values, noise[i], 1.f, spot(i), i == 0);
  }
}

template <class B>
__global__ void __launch_bounds__(B::kThreads, 512 / B::kThreads) conv_layer(const ThinLayer layer) {
  B& block = shared_memory<B>();
  const int height = layer.shape.height, width = layer.shape.width, lane = threadIdx.x % 32;
  const int across = (width + B::kColumns - 1) / B::kColumns;
  const int top = blockIdx.x / across * B::kRows, left = blockIdx.x % across * B::kColumns;
  stage_window(block, layer, top - 1, left - 1, [](int column) { return column; });

  const int row = B::patch() % 2 * B::kPatchRows, column = B::patch() / 2 * 16;
  Products products[B::kPatchRows];
#pragma unroll 1
  for (int slice = 0; slice < B::kInputs / 16; ++slice) {
#pragma unroll 1  // unrolled, it keeps more weights in flight than there are registers
    for (int dx = 0; dx < 3; ++dx) {
      uint4 weights[3];
#pragma unroll
      for (int dy = 0; dy < 3; ++dy) weights[dy] = weight_fragment<B>(layer, dy * 3 + dx, slice);
#pragma unroll
      for (int r = 0; r < B::kPatchRows + 2; ++r) {  // one load of an input row serves three output rows
        uint32_t pixels[4];
        load_fragment(pixels, block.window[row + r][column + dx + lane % 16] + slice * 16 + lane / 16 * 8);
#pragma unroll
        for (int dy = 0; dy < 3; ++dy)
          if (r - dy >= 0 && r - dy < B::kPatchRows) products[r - dy].add(pixels, weights[dy]);
      }
    }
  }

  const Spot origin = {top + row, left + column + lane / 4};
  Epilogue<B> epilogue(layer, height, width, origin, 1.f);
  if (top + row + B::kPatchRows <= height && left + column + 16 <= width) {
    store_patch(epilogue, products, [](Spot) { return true; });
  } else {
    const int rows = height - origin.row, columns = width - origin.column;
    store_patch(epilogue, products, [&](Spot at) { return at.row < rows && at.column < columns; });
  }
  epilogue.write_moments(block);
}
