#include "tiling/lowering.h"

#include <set>
#include <tuple>

#include "tests/support.h"
#include "tiling/slabs.h"

namespace haloconv {
namespace {

// (result index, source index, filter tap).
using Products = std::multiset<std::tuple<int64_t, int64_t, int64_t>>;

Products ByDefinition(const AxisShape& axis, bool transposed) {
  Products products;
  ForEachIndex({axis.output, axis.kernel}, [&](const Dims& at) {
    const int64_t input = at[0] * axis.stride + at[1] * axis.dilation - axis.padding;
    if (input < 0 || input >= axis.input) return;
    products.emplace(transposed ? input : at[0], transposed ? at[0] : input, at[1]);
  });
  return products;
}

Products BySlabs(const LoweredConv& conv, int64_t most_taps) {
  const LoweredAxis& axis = conv.axes[2];
  const Slabs slabs(conv, {1, 1, most_taps});
  Products products;
  int64_t outputs = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) {
    const Phase phase = conv.PhaseAt(index);
    outputs += phase[2].outputs;
    int64_t count = 0;
    slabs.ForEach(phase, [&](const Slab& slab) {
      ++count;
      ForEachIndex({phase[2].outputs, slab.taps[2]}, [&](const Dims& at) {
        const int64_t source =
            slab.in_offset[2] + (at[0] + at[1] * slabs.pitch()[2]) * axis.in_stride;
        if (source < 0 || source >= axis.in_size) return;
        products.emplace(phase[2].out_offset + at[0] * axis.out_stride, source,
                         slab.first_tap[2] + at[1] * slabs.FilterStep(2));
      });
    });
    EXPECT_EQ(slabs.Count(phase), count);
  }
  EXPECT_EQ(outputs, axis.out_size);
  return products;
}

TEST(Lowering, MakesEachProductOnceAndNoneWithAnInsertedZero) {
  ForEachIndex({7, 6, 6, 9, 3, 2}, [](const Dims& at) {
    ConvShape shape{.pass = at[5] == 0 ? Pass::kForward : Pass::kDataGradient};
    shape.axes[2] = {.input = 23,
                     .output = 5,
                     .kernel = at[0] + 1,
                     .stride = at[1] + 1,
                     .dilation = at[2] + 1,
                     .padding = at[3] - 3};
    ASSERT_EQ(BySlabs(Lower(shape), at[4] + 1), ByDefinition(shape.axes[2], at[5] != 0))
        << absl::StrCat(at);
  });
}

}  // namespace
}  // namespace haloconv
