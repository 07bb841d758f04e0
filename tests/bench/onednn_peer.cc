// Times oneDNN on one layer, with its weights packed, in the fastest of channels-last, blocks of 16
// channels and oneDNN's own choice. Reorders are not counted. Prints the median in microseconds.
//
// For uint8 the weights are int8 with a scale for each channel, and the output is uint8 again.
//
// usage: onednn_peer PASS DTYPE HEADER ROW      (two lines of a layer table)
#include <algorithm>
#include <chrono>
#include <exception>
#include <limits>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "ops/host_device.h"
#include "tiling/shape_rules.h"
#include "tools/layer_table.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Type = memory::data_type;

// Rank 1 is given as 1 x L, which reaches oneDNN's 2-D depthwise kernels.
struct Sizes {
  Sizes(const ConvShape& shape, bool transposed) {
    input = {shape.batch, shape.groups * shape.in_channels};
    output = {shape.batch, shape.groups * shape.out_channels};
    weight = {shape.out_channels, shape.in_channels};
    if (transposed) std::swap(weight[0], weight[1]);
    if (shape.groups > 1) weight.insert(weight.begin(), shape.groups);
    for (const AxisShape& axis : absl::MakeSpan(shape.axes).last(std::max(shape.rank, 2))) {
      input.push_back(axis.input);
      output.push_back(axis.output);
      weight.push_back(axis.kernel);
      stride.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.padding);
      const int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
      after.push_back(std::max<int64_t>(reach - axis.input - axis.padding, 0));
    }
    if (transposed) std::swap(input, output);
  }

  memory::dims input, output, weight, stride, gaps, before, after;
};

constexpr std::pair<DType, Type> kTypes[] = {{DType::kFp32, Type::f32},
                                             {DType::kBf16, Type::bf16},
                                             {DType::kFp16, Type::f16},
                                             {DType::kInt8, Type::s8},
                                             {DType::kUint8, Type::u8}};

memory RandomMemory(const memory::desc& description, const dnnl::engine& cpu) {
  // On huge pages, as haloconv's tensors are. They last as long as the process.
  memory tensor(
      description, cpu,
      plugin::HostDevice::Allocate(0, static_cast<int64_t>(description.get_size())).value());
  const DType dtype =
      std::ranges::find(kTypes, description.get_data_type(), &std::pair<DType, Type>::second)
          ->first;
  Random random(1);
  FillWithNoise({static_cast<std::byte*>(tensor.get_data_handle()), description.get_size()}, dtype,
                1, random);
  return tensor;
}

double Time(const dnnl::primitive_desc& chosen, const dnnl::engine& cpu) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  // A transposed layer names the convolution that it wraps, as in conv:any+ref:any.
  if (!chosen || absl::StrContains(chosen.impl_info_str(), "ref")) return kNever;
  std::unordered_map<int, memory> arguments;
  for (int argument : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_DIFF_SRC,
                       DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}) {
    const memory::desc description = chosen.query_md(dnnl::query::exec_arg_md, argument);
    if (!description.is_zero()) arguments.emplace(argument, RandomMemory(description, cpu));
  }
  if (chosen.weights_desc(0).get_data_type() == Type::s8) {
    const memory::desc scales({chosen.dst_desc(0).get_dims()[1]}, Type::f32, Tag::x);
    arguments.emplace(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, RandomMemory(scales, cpu));
  }
  const dnnl::primitive primitive(chosen);
  dnnl::stream stream(cpu);
  std::vector<double> times;
  // Of only two runs, the faster counts.
  double total = 0;
  while (times.size() < (total < 5e5 ? 3 : 2) || (total < 1e5 && times.size() < 200)) {
    const auto start = std::chrono::steady_clock::now();
    primitive.execute(stream, arguments);
    stream.wait();
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
    total += times.back();
  }
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

template <class Forward, class Data, class Weights>
dnnl::primitive_desc Choose(const dnnl::engine& cpu, dnnl::algorithm algorithm, const Sizes& sizes,
                            const std::string& pass, Type type, Tag tag) {
  const memory::desc x(sizes.input, type, tag);
  const memory::desc w(sizes.weight, type == Type::u8 ? Type::s8 : type, Tag::any);
  const memory::desc y(sizes.output, type, tag);
  const auto kind =
      pass == "forward" ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training;
  dnnl::primitive_attr attributes;
  const bool grouped = sizes.weight.size() > sizes.input.size();
  if (type == Type::u8) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, grouped ? 0b11 : 0b1);
  typename Forward::primitive_desc forward(cpu, kind, algorithm, x, w, y, sizes.stride, sizes.gaps,
                                           sizes.before, sizes.after, attributes, true);
  const auto backward = [&]<class Primitive>() -> dnnl::primitive_desc {
    return typename Primitive::primitive_desc(cpu, algorithm, x, w, y, sizes.stride, sizes.gaps,
                                              sizes.before, sizes.after, forward, {}, true);
  };
  if (pass == "forward" || !forward) return forward;
  return pass == "data-gradient" ? backward.template operator()<Data>()
                                 : backward.template operator()<Weights>();
}

double Fastest(const std::string& pass, DType dtype, const Layer& layer) {
  const bool transposed = layer.arguments.transposed;
  const Sizes sizes(Resolve(MakeLayerProblem(layer, {}).value()).value(), transposed);
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const Type type = std::ranges::find(kTypes, dtype, &std::pair<DType, Type>::first)->second;
  const bool flat = sizes.stride.size() == 2;
  double best = std::numeric_limits<double>::infinity();
  std::vector<std::pair<memory::desc, memory::desc>> seen;
  for (Tag tag : {flat ? Tag::nhwc : Tag::ndhwc, flat ? Tag::nChw16c : Tag::nCdhw16c, Tag::any}) {
    const dnnl::primitive_desc chosen =
        transposed ? Choose<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
                            dnnl::deconvolution_backward_weights>(
                         cpu, dnnl::algorithm::deconvolution_direct, sizes, pass, type, tag)
                   : Choose<dnnl::convolution_forward, dnnl::convolution_backward_data,
                            dnnl::convolution_backward_weights>(
                         cpu, dnnl::algorithm::convolution_auto, sizes, pass, type, tag);
    if (!chosen) continue;
    const std::pair layouts(pass == "data-gradient" ? chosen.diff_src_desc(0) : chosen.src_desc(0),
                            pass == "forward" ? chosen.dst_desc(0) : chosen.diff_dst_desc(0));
    if (std::ranges::contains(seen, layouts)) continue;
    seen.push_back(layouts);
    best = std::min(best, Time(chosen, cpu));
  }
  return best;
}

}  // namespace
}  // namespace haloconv

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: onednn_peer PASS DTYPE HEADER ROW");
  const auto layers =
      haloconv::ParseLayerTable(absl::StrFormat("%s\n%s", argv[3], argv[4])).value();
  absl::PrintF("%.2f\n",
               haloconv::Fastest(argv[1], haloconv::DTypeFromName(argv[2]), layers.front()));
  return 0;
} catch (const std::exception& exception) {
  absl::FPrintF(stderr, "%s\n", exception.what());
  return 1;
}
