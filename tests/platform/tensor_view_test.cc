#include <set>

#include "platform/overlap.h"
#include "tests/support.h"
#include "tools/conformance/draw.h"

namespace haloconv {
namespace {

std::multiset<const float*> Elements(const TensorView& view) {
  std::multiset<const float*> elements;
  ForEachIndex(view.shape, [&](const Dims& at) {
    elements.insert(static_cast<const float*>(view.data) + at.Dot(view.strides));
  });
  return elements;
}

bool Share(const TensorView& a, const TensorView& b) {
  const auto others = Elements(b);
  return std::ranges::any_of(Elements(a),
                             [&](const float* element) { return others.contains(element); });
}

TEST(TensorView, LayoutsAreOnlyStrides) {
  EXPECT_EQ(ChannelsFirstStrides({2, 3, 4, 5}), Dims({60, 20, 5, 1}));
  EXPECT_EQ(ChannelsLastStrides({2, 3, 4, 5}), Dims({60, 1, 15, 3}));
  float data[120];
  const TensorView slice =
      TensorView::ChannelsLast(data, DType::kFp32, {2, 3, 4, 5}).Slice(2, 1, 2);
  EXPECT_EQ(slice.data, data + 15);
  EXPECT_EQ(slice.shape, Dims({2, 3, 2, 5}));
  EXPECT_EQ(TensorView::FromDlpack(slice.ToDlpack()).strides, slice.strides);
}

TEST(Overlap, IsExactForCropsOfOneTensor) {
  Random random(1);
  float data[360];
  for (int i = 0; i < 3000; ++i) {
    const TensorView whole = (i % 2 == 0 ? TensorView::ChannelsLast : TensorView::ChannelsFirst)(
        data, DType::kFp32, {3, 6, 4, 5}, kHost);
    const auto crop = [&] {
      TensorView view = whole;
      for (int d = 0; d < 4; ++d) {
        const int64_t begin = random.Between(0, view.shape[d] - 1);
        if (random.OneIn(2)) view = view.Slice(d, begin, random.Between(1, view.shape[d] - begin));
      }
      return view;
    };
    const TensorView a = crop();
    const TensorView b = crop();
    ASSERT_EQ(MayOverlap(a, b), Share(a, b));
    ASSERT_FALSE(MayOverlapItself(a.shape, a.strides));
  }
}

TEST(Overlap, IsNeverMissed) {
  Random random(2);
  float data[400];
  const auto draw = [&] {
    TensorView view{data + random.Between(180, 220), DType::kFp32};
    for (int d = 0; d < 3; ++d) {
      view.shape.push_back(random.Between(1, 4));
      view.strides.push_back(random.Between(-12, 12));
    }
    return view;
  };
  for (int i = 0; i < 5000; ++i) {
    const TensorView a = draw();
    const TensorView b = draw();
    ASSERT_TRUE(MayOverlap(a, b) || !Share(a, b));
    const auto elements = Elements(a);
    ASSERT_TRUE(MayOverlapItself(a.shape, a.strides) ||
                std::ranges::adjacent_find(elements) == elements.end());
  }
}

}  // namespace
}  // namespace haloconv
