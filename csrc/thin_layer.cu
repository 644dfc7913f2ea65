// Which widths have a kernel. THIN_LAYERS, in Python, lists the same.
#include "thin_layer.h"

#include "conv_layer.cuh"
#include "up_layer.cuh"

const bool kEmulated = kOnHost;

namespace {

struct Plan {
  void (*kernel)(ThinLayer);
  int threads, tiles;
};

template <class B>
Plan plan(void (*kernel)(ThinLayer), int height, int width) {
  return {kernel, B::kThreads, ((height + B::kRows - 1) / B::kRows) * ((width + B::kColumns - 1) / B::kColumns)};
}

template <class B>
Plan conv(const Shape& shape) {
  return plan<B>(conv_layer<B>, shape.height, shape.width);
}

template <class B>
Plan up(const Shape& shape) {
  return plan<B>(up_layer<B>, 2 * shape.height, 2 * shape.width);
}

Plan choose(const Shape& shape) {
  if (shape.upsample && shape.inputs == 2 * shape.outputs) {
    if (shape.inputs == 32) return up<UpBlock<32, 4>>(shape);
    if (shape.inputs == 64) return up<UpBlock<64, 2>>(shape);
  } else if (!shape.upsample && shape.inputs == shape.outputs) {
    if (shape.inputs == 16) return conv<ConvBlock<16, 2>>(shape);
    if (shape.inputs == 32) return conv<ConvBlock<32, 1>>(shape);
    if (shape.inputs == 64) return conv<ConvBlock<64, 1>>(shape);
  }
  throw std::invalid_argument("no thin kernel has these widths");
}

}  // namespace

int count_tiles(const Shape& shape) { return choose(shape).tiles; }

void run_thin_layer(const ThinLayer& layer, std::uintptr_t stream) {
  const Plan chosen = choose(layer.shape);
  launch(chosen.kernel, layer, dim3(chosen.tiles, layer.shape.batch), chosen.threads, stream);
}
