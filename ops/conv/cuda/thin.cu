// Convolution of a few input channels on Hopper, where taps and channels together are the terms of
// a matrix product.
//
// A box of the source comes into shared memory as it lies in the tensor, in either layout. Each
// thread gathers its part of the product's left operand from there straight into registers, so the
// unrolled source exists nowhere. The weights stay in shared memory. Several blocks share a
// multiprocessor, and each loads its next box while it multiplies.
#include <cstdint>
#include <cuda/ptx>
#include <utility>

#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/full_epilogue.cuh"
#include "ops/conv/cuda/segments.cuh"
#include "ops/conv/cuda/thin_params.h"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda {
namespace {

namespace ptx = ::cuda::ptx;

constexpr int kThreads = 128 * kThinWarpgroups;
constexpr int kSteps = kThinChunk / 16;

template <class T, int kColumns, bool kFused>
class ThinBlock {
 public:
  __device__ ThinBlock(const ThinParams& params, uint8_t* shared)
      : p(params),
        shared_(shared),
        warp_(Uniform<int>(threadIdx.x / 32)),
        worker_(blockIdx.x),
        first_column_(p.column_tiles.Peel(worker_) * kColumns) {}

  __device__ __forceinline__ void Run() {
    BuildTables();
    __syncthreads();
    JoinStream();
    Load(worker_, 0);
    LoadWeights();
    int stage = 0;
    for (uint32_t index = worker_; index < p.items; index += p.workers, stage ^= 1) {
      WaitForCopies();
      __syncthreads();
      if (index + p.workers < p.items) Load(index + p.workers, stage ^ 1);
      Convolve(index, stage);
    }
  }

 private:
  // One step's weights: a row of 32 bytes for each column.
  static constexpr int kStepWeightBytes = 32 * kColumns;

  template <class Entry>
  __device__ Entry* At(int offset) const {
    return reinterpret_cast<Entry*>(shared_ + offset);
  }

  __device__ SegmentTable SourceTable() const {
    return {shared_ + p.source_table_offset, p.loads.segments};
  }
  __device__ SegmentTable ResultTable() const {
    return {shared_ + p.result_table_offset, p.result_entries};
  }

  struct Term {
    int source;
    int64_t weight;
    bool exists;
  };

  // An empty slot's place is still inside the stage.
  __device__ __forceinline__ Term FindTerm(uint32_t index) const {
    Term term = {p.lead, 0, index < p.terms};
    const auto peel = [&](uint32_t& rest, const TermDimension& dimension) {
      const int at = dimension.size.Peel(rest);
      term.source += at * dimension.source_step;
      term.weight += at * dimension.weight_step;
    };
    const uint32_t slot = p.slots.Peel(index);
    uint32_t element = slot - min(slot, p.first_slot);
    peel(element, p.term_dimensions[0]);
    peel(element, p.term_dimensions[1]);
    term.exists &= slot >= p.first_slot && element == 0;
    if (p.paired) term.source = p.lead + 2 * slot;
#pragma unroll
    for (int i = 2; i < 2 + kAxes; ++i) peel(index, p.term_dimensions[i]);
    return term;
  }

  __device__ __forceinline__ void BuildTables() const {
    SourceTable().Build(p.loads);
    ResultTable().Build(p.stores);
    // What a lane needs for one step, or with pairs for one chunk, lies together.
    for (int index = threadIdx.x; !p.paired && index < p.chunks * kThinChunk; index += kThreads) {
      const int term = index / 16 * 16 + index / 4 % 4 * 2 + index / 2 % 2 * 8 + index % 2;
      At<int>(p.terms_offset)[index] = FindTerm(term).source;
    }
    // A pair's place, above the byte selector that clears its empty slots.
    for (int index = threadIdx.x; p.paired && index < p.chunks * kThinChunk / 2;
         index += kThreads) {
      const int term = index / 16 * kThinChunk + index / 4 % 4 * 2 + index % 4 * 8;
      const Term low = FindTerm(term);
      At<int>(p.terms_offset)[index] = low.source << 16 |
                                       (FindTerm(term + 1).exists ? 0x3200 : 0x4400) |
                                       (low.exists ? 0x10 : 0x44);
    }
  }

  // Swizzled as TMA would.
  __device__ __forceinline__ void LoadWeights() const {
    constexpr int kWarps = kThreads / 32;
#pragma unroll(kColumns <= 64 ? 2 : 1)
    for (int term = threadIdx.x % 32; term < p.chunks * kThinChunk; term += 32) {
      const Term found = FindTerm(term);
      const uint16_t* const from =
          p.weights + found.weight + (first_column_ + warp_) * p.weight_column_stride;
      auto* const to =
          At<uint16_t>(term / 16 * kStepWeightBytes + warp_ * 32) + (term % 16 ^ warp_ / 4 * 8);
      const int columns = found.exists ? p.epilogue.channels - first_column_ - warp_ : 0;
      uint16_t values[kColumns / kWarps];
#pragma unroll
      for (int i = 0; i < kColumns; i += kWarps)
        values[i / kWarps] = i < columns ? from[i * p.weight_column_stride] : 0;
#pragma unroll
      for (int i = 0; i < kColumns; i += kWarps) to[i * 16] = values[i / kWarps];
    }
    ptx::fence_proxy_async(ptx::space_shared);
  }

  // Returns the sample.
  __device__ __forceinline__ int Locate(uint32_t index, int (&origin)[kAxes]) const {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    return index;
  }

  __device__ __forceinline__ void Load(uint32_t index, int stage) const {
    int origin[kAxes];
    const int sample = Locate(index, origin);
#pragma unroll
    for (int i = 0; i < kAxes; ++i)
      origin[i] = origin[i] * p.axes[i].in_stride + p.axes[i].in_offset;
    LoadSegments<kThreads>(p.loads, SourceTable(), p.source,
                           PlacedBox(p.loads, origin, sample * p.source_batch_stride),
                           shared_ + p.stages_offset + stage * p.stage_bytes);
  }

  // Byte selectors that join two terms into a word, with zeros for those past the last.
  struct Joins {
    uint32_t selectors[kSteps][2];
  };

  using Pixels = const uint8_t* const[2];
  using Sums = float[1][kColumns / 2];

  __device__ __forceinline__ void MultiplyElements(Sums& sums, int chunk, Pixels& pixels,
                                                   const Joins& joins) const {
    uint32_t words[kSteps][4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int4 terms = At<int4>(p.terms_offset)[(chunk * kSteps + step) * 4 + threadIdx.x % 4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto read = [&](int term) {
          return *reinterpret_cast<const uint16_t*>(pixels[i % 2] + term);
        };
        words[step][i] =
            ptx::prmt(uint32_t{read(i < 2 ? terms.x : terms.z)},
                      uint32_t{read(i < 2 ? terms.y : terms.w)}, joins.selectors[step][i / 2]);
      }
    }
    Multiply(sums, chunk, words);
  }

  __device__ __forceinline__ void MultiplyPairs(Sums& sums, int chunk, Pixels& pixels) const {
    const uint4 entries = At<uint4>(p.terms_offset)[chunk * 4 + threadIdx.x % 4];
    const uint32_t pairs[] = {entries.x, entries.y, entries.z, entries.w};
    uint32_t words[kSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const uint32_t pair = pairs[i / 2];
      words[i / 4][i % 4] =
          ptx::prmt(*reinterpret_cast<const uint32_t*>(pixels[i % 2] + (pair >> 16)), 0U, pair);
    }
    Multiply(sums, chunk, words);
  }

  __device__ __forceinline__ void Multiply(Sums& sums, int chunk,
                                           const uint32_t (&words)[kSteps][4]) const {
    PinSums(sums);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint32_t weights = SharedAddress(shared_) + (chunk * kSteps + step) * kStepWeightBytes;
      Wgmma<T>(sums[0], words[step], Descriptor(weights / 16, MatrixLayout(32, 8 * 32)));
    }
    EndProducts();
    WaitForProducts();
    PinSums(sums);
  }

  __device__ __forceinline__ Joins FindJoins(int chunk) const {
    Joins joins;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int left = p.terms - chunk * kThinChunk - 8 * i - 2 * (threadIdx.x % 4);
      joins.selectors[i / 2][i % 2] = left > 1 ? 0x5410 : left == 1 ? 0x3210 : 0x3232;
      HideFromOptimizer(joins.selectors[i / 2][i % 2]);
    }
    return joins;
  }

  __device__ __forceinline__ void Convolve(uint32_t index, int stage) const {
    int origin[kAxes];
    const int sample = Locate(index, origin);
    const int element = threadIdx.x % 32 / 4;
    PlacedBox placed(p.stores, origin, sample * p.result_batch_stride);
    const int64_t corner = placed.Enter(p.stores, element);
    const uint8_t* const box =
        shared_ + p.stages_offset + stage * p.stage_bytes + element * p.stores.shared_steps[2];
    const Joins last = FindJoins(p.chunks - 1);
    // A residual has the result's strides.
    const auto locate = [&](int segment) {
      const Segment upper = ResultTable().segments[segment];
      const Segment lower = ResultTable().segments[segment + 1];
      return FragmentRows{{{corner + upper.offset, placed.Holds(upper)},
                           {corner + lower.offset, placed.Holds(lower)}},
                          {corner + upper.offset, corner + lower.offset}};
    };
#pragma unroll 1
    for (int segment = 2 * warp_; segment < p.result_entries; segment += kThreads / 16) {
      if (kFused && p.epilogue.fusion.residual)
        PrefetchResidual(p.epilogue, locate(segment), first_column_,
                         min(p.epilogue.channels - first_column_, kColumns));
      const int* const starts = ResultTable().shared_offsets + segment;
      const uint8_t* const pixels[2] = {box + starts[0], box + starts[1]};
      Sums sums = {};
      if (p.paired) {
#pragma unroll 1
        for (int chunk = 0; chunk < p.chunks; ++chunk) MultiplyPairs(sums, chunk, pixels);
      } else {
#pragma unroll 1
        for (int chunk = 0; chunk < p.chunks - 1; ++chunk)
          MultiplyElements(sums, chunk, pixels, {{{0x5410, 0x5410}, {0x5410, 0x5410}}});
        MultiplyElements(sums, p.chunks - 1, pixels, last);
      }
      if constexpr (kFused) {
        FinishFragments<kColumns / 8, T>(p.epilogue, sums, {0, first_column_},
                                         [&](int /*tile*/) { return locate(segment); });
      } else {
        StoreFragment<T, kColumns / 8>(p.epilogue, sums[0], locate(segment).result, 0,
                                       first_column_);
      }
    }
  }

  const ThinParams& p;
  uint8_t* const shared_;
  const int warp_;
  uint32_t worker_;
  const int first_column_;
};

template <class T, int kColumns, bool kFused>
__global__ void __launch_bounds__(kThreads, ThinBlocks(kColumns, kFused))
    Thin(const __grid_constant__ ThinParams params) {
  extern __shared__ __align__(1024) uint8_t shared[];
  ThinBlock<T, kColumns, kFused>(params, shared).Run();
}

template <class T, size_t... kVariants>
const void* Find(int variant, bool fused, std::index_sequence<kVariants...>) {
  static const void* const kernels[][2] = {
      {reinterpret_cast<const void*>(Thin<T, kThinColumns[kVariants], false>),
       reinterpret_cast<const void*>(Thin<T, kThinColumns[kVariants], true>)}...};
  return kernels[variant][fused];
}

}  // namespace

const void* ThinKernel(DType dtype, bool fused, int variant) {
  constexpr auto kAll = std::make_index_sequence<kThinColumns.size()>();
  return dtype == DType::kBf16 ? Find<__nv_bfloat16>(variant, fused, kAll)
                               : Find<__half>(variant, fused, kAll);
}

}  // namespace haloconv::cuda
