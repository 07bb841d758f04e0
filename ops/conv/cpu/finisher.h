// Takes finished sums from scratch memory to the result, through the epilogue if there is one.
#ifndef HALOCONV_OPS_CONV_CPU_FINISHER_H_
#define HALOCONV_OPS_CONV_CPU_FINISHER_H_

#include <array>
#include <cstdint>

#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {

class Finisher {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the arrays would slow small
  // calls.
  Finisher(const Job& job, Sums kind) : job_(job), conv_(job.call.conv), kind_(kind) {}

  // Without a fusion, the sums must hold their bias. With one, they are read in whole vectors, and
  // `excess`, if not null, is first taken off each column.
  void Run(const float* sums, int64_t pitch, const ResultRun& run, int64_t rows, int64_t columns,
           const int32_t* excess = nullptr);

 private:
  static constexpr int64_t kColumns = kMaxVectors * kBlock;
  static constexpr int64_t kRows = 32;

  void SelectChannels(int64_t first, int64_t count);

  const Job& job_;
  const LoweredConv& conv_;
  const Sums kind_;
  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
  alignas(64) std::array<float, kColumns> scales_;
  std::array<float, kColumns> biases_;
  std::array<int32_t, kColumns> integer_biases_;
  std::array<int32_t, kColumns> offsets_;
  std::array<float, kRows * kColumns> values_;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_FINISHER_H_
