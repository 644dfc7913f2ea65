// AdaIN, upsampling convolution, blur, noise, bias, leaky ReLU and statistics. A warp makes 16 rows of 28 pixels.
//
// Along one axis the transposed convolution is t[2j] = w0 x[j - 1] + w2 x[j] and t[2j + 1] = w1 x[j]. One two-tap
// sum turns it into conv(up(x)), and two more are the blur. All three run in registers, in float32: across a row
// with shuffles, and down the rows as the warp walks through them. Each delays its output, two pixels in all.
#pragma once
#include "tiles.cuh"

template <int INPUTS, int PATCHES>
struct UpBlock : Block<INPUTS, INPUTS / 2, PATCHES, 8 * PATCHES + 2, 16> {
  static constexpr int kPatchRows = 16, kRows = kPatchRows * PATCHES, kColumns = 28;
};

// A row of t. The matrix rows are ordered so that a lane's two sides are adjacent input columns: it then holds
// four adjacent columns of t.
struct TransposedRow {
  Products even, odd;

  __device__ float at(int column, int channel) const { return (column % 2 ? odd : even).at(column / 2, channel); }
};

// The three sums for a lane's four columns and four channels. With `blur` 0, the last two only delay.
class Filter {
 public:
  __device__ Filter(bool blur, int x, int width) : blur_(blur) {
#pragma unroll
    for (int i = 0; i < 4; ++i) column_share_[i] = x + i + 1 >= 0 && x + i + 1 < width ? (blur ? 1.f / 16 : 1.f) : 0.f;
  }

  // `row_inside` and `column_share_` apply the blur's zero padding to the first sum.
  __device__ void advance(const TransposedRow& t, bool row_inside, float (&out)[4][4]) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      float line[4], box[4], pair[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) line[i] = t.at(i, c);
      const float line_before = from_left(line[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) box[i] = ((i ? line[i - 1] : line_before) + line[i]) * column_share_[i];
      const float box_before = from_left(box[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) pair[i] = fmaf(blur_, box[i], i ? box[i - 1] : box_before);
      const float pair_before = from_left(pair[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float across = fmaf(blur_, i ? pair[i - 1] : pair_before, pair[i]);
        const float down_box = row_inside ? last_[i][c] + across : 0.f;
        const float down_pair = fmaf(blur_, down_box, last_box_[i][c]);
        out[i][c] = fmaf(blur_, last_pair_[i][c], down_pair);
        last_[i][c] = across, last_box_[i][c] = down_box, last_pair_[i][c] = down_pair;
      }
    }
  }

 private:
  __device__ static float from_left(float value) { return __shfl_up_sync(kAllLanes, value, 4); }

  float blur_, column_share_[4], last_[4][4] = {}, last_box_[4][4] = {}, last_pair_[4][4] = {};
};

template <class B>
__global__ void __launch_bounds__(B::kThreads, 2) up_layer(const ThinLayer layer) {
  B& block = shared_memory<B>();
  const int height = 2 * layer.shape.height, width = 2 * layer.shape.width, lane = threadIdx.x % 32;
  const int across = (width + B::kColumns - 1) / B::kColumns;
  const int top = blockIdx.x / across * B::kRows, left = blockIdx.x % across * B::kColumns;
  // Even columns, then odd ones: the order of the matrix rows.
  stage_window(block, layer, top / 2 - 1, left / 2 - 1, [](int column) { return column % 2 * 8 + column / 2; });

  // The first four lanes and the first four rows only fill the filter.
  const int patch_top = top + B::patch() * B::kPatchRows, x = left + lane / 4 * 4 - 4;
  const int here = lane % 16, before = here < 8 ? 8 + (here + 7) % 8 : here - 8;
  const auto cover = [&](int place, int size) {
    return layer.bias_before_blur && (place == 0 || place == size - 1) ? 0.75f : 1.f;
  };
  Epilogue<B> epilogue(layer, height, width);
  Filter filter(layer.blur, x, width);
  TransposedRow carried;
#pragma unroll 1
  for (int step = 0, y = patch_top - 4; y < min(patch_top + B::kPatchRows, height); ++step, y += 2) {
    const auto inside = [&](int i) { return y >= patch_top && lane >= 4 && x + i < width; };
    float noise[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) noise[i / 4][i % 4] = epilogue.noise((y + i / 4) * width + x + i % 4, inside(i % 4));

    TransposedRow rows[3];  // by the weight's row: 2 ends a row of t, 1 is all of the next, 0 starts the third
    rows[2] = carried;
    const auto& window_row = block.window[B::patch() * B::kPatchRows / 2 + step];
#pragma unroll
    for (int slice = 0; slice < B::kInputs / 16; ++slice) {
      uint32_t pixels[4], pixels_before[4];
      load_fragment(pixels, window_row[here] + slice * 16 + lane / 16 * 8);
      load_fragment(pixels_before, window_row[before] + slice * 16 + lane / 16 * 8);
#pragma unroll
      for (int r = 0; r < 3; ++r) {
        rows[r].even.add(pixels_before, weight_fragment<B>(layer, 3 * r, slice));
        rows[r].odd.add(pixels, weight_fragment<B>(layer, 3 * r + 1, slice));
        rows[r].even.add(pixels, weight_fragment<B>(layer, 3 * r + 2, slice));
      }
    }
    carried = rows[0];

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float values[4][4];
      filter.advance(rows[2 - r], y + r + 1 >= 0 && y + r + 1 < height, values);
      if (y < patch_top) continue;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        epilogue.store(values[i], noise[r][i], cover(y + r, height) * cover(x + i, width), (y + r) * width + x + i,
                       inside(i), y == patch_top && r == 0 && i == 0);
    }
  }
  epilogue.write_moments(block);
}
