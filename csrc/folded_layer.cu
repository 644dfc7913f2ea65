// A block is two warpgroups, each going from tile to tile with its next input and weights on their way. They take
// turns at the tensor cores: sharing them, they would stay in step, and leave them idle while both staged their inputs.
#include "folded_input.cuh"
#include "folded_output.cuh"

namespace folded {
namespace {

#ifndef MODE
#define MODE 1
#endif
struct Block {
  Shared groups[2];
  Lock tensor_cores;
};

// Of a folded neighbour, only the nearest pixels have weights. Products with the others' zeros are left out.
[[maybe_unused]] __device__ inline void multiply(float (&sums)[128], const Shared& shared, const FoldedLayer& layer,
                                                 int first, int buffer, Lock& lock) {
  constexpr int kCell = sizeof(uint4), kTap = sizeof shared.weights[0][0], kPlane = sizeof(Shared::Plane);
  const Operand weights(shared.weights[buffer], 8 * kCell, kOutputs * kCell);
  const Operand window(shared.window, kWindowColumns * kCell, kPlane);
  const int span = layer.in.columns * layer.in.channels, near = layer.reach * layer.in.channels;
#pragma unroll 1
  for (int slice = 0; slice < kInputs / 16; ++slice) {
    const int channel = first + 16 * slice, at = channel < span ? channel : channel - span;
#pragma unroll 1
    for (int dx = at + 16 > span - near ? 0 : 1; dx < (at < near ? 3 : 2); ++dx) {
      if (MODE == 1) lock.release(thread() == 0 && slice == 1 && dx == (at < near ? 2 : 1));
      if (MODE == 2) lock.release(thread() == 0 && slice == 1 && dx == (at + 16 > span - near ? 0 : 1));
      begin_products(sums);
#pragma unroll
      for (int dy = 0; dy < 3; ++dy)
        start_product(sums, weights + ((3 * dy + dx) * kTap + slice * 2 * kOutputs * kCell),
                      window + ((2 * dy * kWindowColumns + dx) * kCell + slice * 2 * kPlane));
      end_products();
    }
  }
}

template <bool PAIRED, bool FLOAT_RESULT>
__global__ void __launch_bounds__(2 * kThreads, 1) folded_layer(const FoldedLayer layer) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  Block& block = large_shared_memory<Block>();
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kThreads, 0);  // which the compiler then knows to be uniform
  Shared& shared = block.groups[group];
  const int inputs = depth(layer.in), tiles = Tile<PAIRED>::count(layer), workers = 2 * gridDim.x;
  // A shallow layer's weights fit the two buffers, and stay there if the group's tiles all have the same channels.
  const bool resident = inputs <= 2 * kInputs && workers % (depth(layer.out) / kOutputs) == 0;
  Input<PAIRED> input;
  const auto fetch = [&](int outputs_block, int first, int turn) {
    input.fetch(shared, layer, first);
    if (thread() > 0 || (resident && turn >= 2)) return;
    constexpr int kBytes = sizeof shared.weights[0];
    const char* weights =
        static_cast<const char*>(layer.weight) + size_t(outputs_block * inputs + first) / kInputs * kBytes;
    shared.arrivals[turn % 2].start_copy(shared.weights[turn % 2], weights, kBytes);
  };

  if (thread() == 0) shared.arrivals[0].prepare(), shared.arrivals[1].prepare(), block.tensor_cores.release();
  __syncthreads();
  const int worker = group * gridDim.x + blockIdx.x;
  if (worker >= tiles) return;
  Tile<PAIRED> tile(layer, worker);
  input.aim(layer, tile);
  fetch(tile.block, 0, 0);
  await_copies();
  for (int next = worker + workers, turn = 0;; next += workers) {
    sync_group();
    const float step = PAIRED ? shared.step : 1.f;
    Output<PAIRED> output(layer, tile);
    output.fetch_terms(shared);
    for (int first = 0; first < inputs; first += kInputs, ++turn) {
      input.stage(shared, layer, step);
      publish_operands();
      const bool last = first + kInputs == inputs;
      if (last) tile = Tile<PAIRED>(layer, next), input.aim(layer, tile);
      if (!last || next < tiles) fetch(tile.block, last ? 0 : first + kInputs, turn + 1);
      if (!resident || turn < 2) shared.arrivals[turn % 2].await(turn / 2 % 2);
      if (MODE && thread() == 0) block.tensor_cores.take();
      if (MODE) sync_group();
      multiply(output.sums, shared, layer, first, turn % 2, block.tensor_cores);
      await_products(output.sums);
      if (MODE == 3 && thread() == 0) block.tensor_cores.release();
      await_copies();
      sync_group();
    }
    output.activate(shared, step);
    FLOAT_RESULT ? output.store_floats() : output.stage_halves(shared);
    if (layer.moments) output.stage_moments(shared, step);
    sync_group();
    if (!FLOAT_RESULT) output.store_halves(shared);
    if (layer.moments) output.store_moments(shared, step);
    if (next >= tiles) return;
  }
#endif
}

template <bool PAIRED>
void run(const FoldedLayer& layer, int blocks, std::uintptr_t stream) {
  const auto kernel = layer.float_result ? folded_layer<PAIRED, true> : folded_layer<PAIRED, false>;
  launch(kernel, layer, dim3(std::min(blocks, Tile<PAIRED>::count(layer))), 2 * kThreads, stream, sizeof(Block));
}

}  // namespace
}  // namespace folded

void run_folded_layer(const FoldedLayer& layer, int blocks, std::uintptr_t stream) {
  (layer.steps ? folded::run<true> : folded::run<false>)(layer, blocks, stream);
}
