// One warpgroup a block, and two blocks a multiprocessor. A block goes from tile to tile, with the next input and
// weights always on their way.
#include "folded_input.cuh"
#include "folded_output.cuh"

namespace folded {
namespace {

// Of a folded neighbour, only the nearest pixels have weights. Products with the others' zeros are left out.
[[maybe_unused]] __device__ inline void multiply(float (&sums)[128], const Shared& shared, const FoldedLayer& layer,
                                                 int first, int buffer) {
  constexpr int kCell = sizeof(uint4), kTap = sizeof shared.weights[0][0], kPlane = sizeof(Shared::Plane);
  const Operand weights(shared.weights[buffer], 8 * kCell, kOutputs * kCell);
  const Operand window(shared.window, kWindowColumns * kCell, kPlane);
  const int span = layer.in.columns * layer.in.channels, near = layer.reach * layer.in.channels;
#pragma unroll 1
  for (int slice = 0; slice < kInputs / 16; ++slice) {
    const int channel = first + 16 * slice, at = channel < span ? channel : channel - span;
#pragma unroll 1
    for (int dx = at + 16 > span - near ? 0 : 1; dx < (at < near ? 3 : 2); ++dx) {
      begin_products(sums);
#pragma unroll
      for (int dy = 0; dy < 3; ++dy)
        start_product(sums, weights + ((3 * dy + dx) * kTap + slice * 2 * kOutputs * kCell),
                      window + ((2 * dy * kWindowColumns + dx) * kCell + slice * 2 * kPlane));
      end_products();
    }
  }
  await_products(sums);
}

template <bool PAIRED, bool FLOAT_RESULT>
__global__ void __launch_bounds__(kThreads, 2) folded_layer(const FoldedLayer layer) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  Shared& shared = large_shared_memory<Shared>();
  const int inputs = depth(layer.in), tiles = Tile<PAIRED>::count(layer);
  // A shallow layer's weights fit the two buffers, and stay there if the block's tiles all have the same channels.
  const bool resident = inputs <= 2 * kInputs && gridDim.x % (depth(layer.out) / kOutputs) == 0;
  Input<PAIRED> input;
  const auto fetch = [&](const Tile<PAIRED>& tile, int first, int turn) {
    input.fetch(shared, layer, tile, first);
    if (threadIdx.x > 0 || (resident && turn >= 2)) return;
    constexpr int kBytes = sizeof shared.weights[0];
    const char* weights =
        static_cast<const char*>(layer.weight) + size_t(tile.block * inputs + first) / kInputs * kBytes;
    shared.arrivals[turn % 2].start_copy(shared.weights[turn % 2], weights, kBytes);
  };

  if (threadIdx.x == 0) shared.arrivals[0].prepare(), shared.arrivals[1].prepare();
  Tile<PAIRED> tile(layer, blockIdx.x);
  fetch(tile, 0, 0);
  await_copies();
  for (int next = blockIdx.x + gridDim.x, turn = 0;; next += gridDim.x) {
    __syncthreads();
    const float step = PAIRED ? shared.step : 1.f;
    Output<PAIRED> output(layer, tile);
    output.fetch_terms(shared);
    for (int first = 0; first < inputs; first += kInputs, ++turn) {
      input.stage(shared, layer, step);
      publish_operands();
      const bool last = first + kInputs == inputs;
      if (last) tile = Tile<PAIRED>(layer, next);
      if (!last || next < tiles) fetch(tile, last ? 0 : first + kInputs, turn + 1);
      if (!resident || turn < 2) shared.arrivals[turn % 2].await(turn / 2 % 2);
      multiply(output.sums, shared, layer, first, turn % 2);
      await_copies();
      __syncthreads();
    }
    output.activate(shared, step);
    FLOAT_RESULT ? output.store_floats() : output.stage_halves(shared);
    if (layer.moments) output.write_moments(step);
    if (!FLOAT_RESULT) output.store_halves(shared);
    if (next >= tiles) return;
  }
#endif
}

template <bool PAIRED>
void run(const FoldedLayer& layer, int blocks, std::uintptr_t stream) {
  const auto kernel = layer.float_result ? folded_layer<PAIRED, true> : folded_layer<PAIRED, false>;
  launch(kernel, layer, dim3(std::min(blocks, Tile<PAIRED>::count(layer))), kThreads, stream, sizeof(Shared));
}

}  // namespace
}  // namespace folded

void run_folded_layer(const FoldedLayer& layer, int blocks, std::uintptr_t stream) {
  (layer.steps ? folded::run<true> : folded::run<false>)(layer, blocks, stream);
}
