// Takes finished sums from scratch memory to the result, through the epilogue if there is one.
#ifndef HALOCONV_OPS_CONV_CPU_FINISHER_H_
#define HALOCONV_OPS_CONV_CPU_FINISHER_H_

#include <array>
#include <cstdint>

#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {

class Finisher {
 public:
  // Clearing the arrays would slow small calls.
  Finisher(const Job& job, Sums kind) : job_(job), conv_(job.call.conv), kind_(kind) {}

  // Without a fusion, the sums must hold their bias. With one, they are read in whole vectors, and
  // `excess`, if not null, is first taken off each column.
  void Run(const float* sums, int64_t pitch, const ResultRun& run, int64_t rows, int64_t columns,
           const int32_t* excess = nullptr);

 private:
  static constexpr int64_t kChannels = 1024;
  static constexpr int64_t kStagedValues = 2048;
  template <class T>
  using PerChannel = std::array<T, kChannels + kBlock>;

  // Where these channels begin in the tables.
  int64_t SelectChannels(int64_t first, int64_t count);
  // For columns that the epilogue cannot read and write where they lie.
  void RunStaged(EpilogueBlock block, int64_t first_column);

  const Job& job_;
  const LoweredConv& conv_;
  const Sums kind_;
  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
  alignas(64) PerChannel<float> scales_;
  PerChannel<float> biases_;
  PerChannel<int32_t> integer_biases_;
  PerChannel<int32_t> offsets_;
  std::array<float, kStagedValues> values_;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_FINISHER_H_
