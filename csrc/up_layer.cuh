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
  __device__ explicit Filter(bool blur) : blur_(blur) {}

  // `row_inside` and `column_inside` apply the blur's zero padding to the first sum.
  template <class Inside>
  __device__ void advance(const TransposedRow& t, bool row_inside, Inside column_inside, float (&out)[4][4]) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      float line[4], box[4], pair[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) line[i] = t.at(i, c);
      const float line_before = from_left(line[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) box[i] = column_inside(i) ? (i ? line[i - 1] : line_before) + line[i] : 0.f;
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

  float blur_, last_[4][4] = {}, last_box_[4][4] = {}, last_pair_[4][4] = {};
};

// One warp's walk down its patch. The first four lanes and the first four rows only fill the filter. A patch that is
// clear of the image's `EDGE` is compiled without any test for it.
template <bool EDGE, class B>
__device__ inline void walk_patch(const B& block, const ThinLayer& layer, Spot origin, Epilogue<B>& epilogue) {
  const int height = 2 * layer.shape.height, width = 2 * layer.shape.width, lane = threadIdx.x % 32;
  const int here = lane % 16, before = here < 8 ? 8 + (here + 7) % 8 : here - 8;
  const auto within = [](int place, int size) { return !EDGE || unsigned(place) < unsigned(size); };
  const auto column_inside = [&](int i) { return within(origin.column + i + 1, width); };
  const auto cover = [&](int place, int size) {
    return EDGE && layer.bias_before_blur && (place == 0 || place == size - 1) ? 0.75f : 1.f;
  };
  const int rows_to_make = EDGE ? min(B::kPatchRows, height - origin.row) : B::kPatchRows;
  Filter filter(layer.blur);
  TransposedRow carried;
#pragma unroll 1
  for (int row = -4; row < rows_to_make; row += 2) {
    const bool stores = row >= 0 && lane >= 4;
    float noise[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      noise[i / 4][i % 4] = epilogue.noise({row + i / 4, i % 4}, stores && within(origin.column + i % 4, width));

    TransposedRow rows[3];  // by the weight's row: 2 ends a row of t, 1 is all of the next, 0 starts the third
    rows[2] = carried;
    const auto& window_row = block.window[B::patch() * B::kPatchRows / 2 + 2 + (row >> 1)];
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
      const int y = origin.row + row + r;
      filter.advance(rows[2 - r], within(y + 1, height), column_inside, values);
      if (!stores) continue;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (const int x = origin.column + i; within(x, width))
          epilogue.store(values[i], noise[r][i], cover(y, height) * cover(x, width), {row + r, i},
                         r + i == 0 && row == 0);
    }
  }
}

template <class B>
__global__ void __launch_bounds__(B::kThreads, 2) up_layer(const ThinLayer layer) {  // with three, it spills
  B& block = shared_memory<B>();
  const int height = 2 * layer.shape.height, width = 2 * layer.shape.width, lane = threadIdx.x % 32;
  const int across = (width + B::kColumns - 1) / B::kColumns;
  const int top = blockIdx.x / across * B::kRows, left = blockIdx.x % across * B::kColumns;
  // Even columns, then odd ones: the order of the matrix rows.
  stage_window(block, layer, top / 2 - 1, left / 2 - 1, [](int column) { return column % 2 * 8 + column / 2; });

  const Spot origin = {top + B::patch() * B::kPatchRows, left + lane / 4 * 4 - 4};
  Epilogue<B> epilogue(layer, height, width, origin, layer.blur ? 1.f / 16 : 1.f);
  if (origin.row > 0 && origin.row + B::kPatchRows < height && left > 0 && left + B::kColumns < width) {
    walk_patch<false>(block, layer, origin, epilogue);
  } else {
    walk_patch<true>(block, layer, origin, epilogue);
  }
  epilogue.write_moments(block);
}
