// No torch headers: the bindings take addresses and a stream, so one build serves every PyTorch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "folded_layer.h"
#include "thin_layer.h"

namespace {

using Address = std::uintptr_t;

template <class T>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

void layer(const Shape& shape, Address x, Address affine, Address weight, Address noise, Address strength, Address bias,
           Address y, Address moments, int noise_stride, float strength_gain, float bias_gain, float slope,
           bool pixel_norm, float pixel_norm_epsilon, bool blur, bool bias_before_blur, Address stream) {
  run_thin_layer({shape, at<void>(x), at<float>(affine), at<void>(weight), at<float>(noise), at<float>(strength),
                  at<float>(bias), at<void>(y), at<float>(moments), noise_stride, strength_gain, bias_gain, slope,
                  pixel_norm, pixel_norm_epsilon, blur, bias_before_blur},
                 stream);
}

using Triple = std::array<int, 3>;
using Pair = std::array<Address, 2>;

void folded_layer(Triple size, Triple in, Triple out, int reach, int margin, bool float_result, Pair x, Pair affine,
                  Address steps, Address weight, Address noise, Address strength, Address bias, Pair y, Address moments,
                  int parts, int noise_stride, float strength_gain, float bias_gain, float slope, int blocks,
                  Address stream) {
  run_folded_layer({size[0],
                    size[1],
                    size[2],
                    {in[0], in[1], in[2]},
                    {out[0], out[1], out[2]},
                    reach,
                    margin,
                    float_result,
                    {at<void>(x[0]), at<void>(x[1])},
                    {at<float>(affine[0]), at<float>(affine[1])},
                    at<float>(steps),
                    at<void>(weight),
                    at<float>(noise),
                    at<float>(strength),
                    at<float>(bias),
                    {at<void>(y[0]), at<void>(y[1])},
                    at<float>(moments),
                    parts,
                    noise_stride,
                    strength_gain,
                    bias_gain,
                    slope},
                   blocks, stream);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.attr("emulated") = kEmulated;
  pybind11::class_<Shape>(module, "Shape", pybind11::module_local())
      .def(pybind11::init<bool, int, int, int, int, int>());
  module.def("tiles", &count_tiles);
  module.def("layer", &layer);
  module.def("folded_layer", &folded_layer);
}
