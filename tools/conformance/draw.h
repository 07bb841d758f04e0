// Draws problems, windows and edits of tilings from a seed, the same on every machine.
#ifndef HALOCONV_TOOLS_CONFORMANCE_DRAW_H_
#define HALOCONV_TOOLS_CONFORMANCE_DRAW_H_

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "google/protobuf/message.h"
#include "platform/dtype.h"
#include "platform/window.h"
#include "proto/conv_problem.pb.h"

namespace haloconv {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }
  template <class T>
  T Among(std::initializer_list<T> values) {
    return values.begin()[Between(0, std::ssize(values) - 1)];
  }
  // From -1 to 1.
  double Real() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }
  // Any of an 8-bit type, and for a wider one about the size of their products.
  double Integer(DType dtype) {
    const auto [least, most] = IsByte(dtype) ? RangeOf(dtype) : IntegerRange{-(1 << 15), 1 << 15};
    return static_cast<double>(Between(least, most));
  }

 private:
  std::mt19937_64 engine_;
};

// A valid problem of any pass, with tensors that are views of all kinds.
// What some of the drawn problems may have.
struct DrawnFeatures {
  // 8-bit tensors and epilogues.
  bool fusions = false;
  bool tf32 = false;
  bool steps = false;
};

ConvProblem DrawProblem(Random& random, double most_multiply_adds, DrawnFeatures features = {});

// Up to four boxes that begin on the grid and together make the whole.
std::vector<Box> DrawWindows(Random& random, const Box& whole, const Dims& grid);

// Changes a number, a switch or an enum somewhere in a message.
void EditSomeField(Random& random, google::protobuf::Message& message);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_DRAW_H_
