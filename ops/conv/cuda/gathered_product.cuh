// A block's tile of a matrix product whose operands are gathered element by element, on the tensor
// cores of Ampere and later.
//
// An element of the row operand lies at the sum of two sites, its row's and its term's, and is zero
// if their coordinates add up to a point outside the source. An element of the column operand lies
// at the sum of two offsets. Tables of these in shared memory keep all divisions out of the loads.
//
// Each step's products are summed from zero and then added to the total, because tensor cores
// truncate as they accumulate. fp32 operands are split in two and take three TF32 products.
// Bytes lose their zero points and become bf16, in which a step's sum is exact.
#ifndef HALOCONV_OPS_CONV_CUDA_GATHERED_PRODUCT_CUH_
#define HALOCONV_OPS_CONV_CUDA_GATHERED_PRODUCT_CUH_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/conv/cuda/gather_params.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {

// kOnes marks a row that is 1 at every term.
enum class SiteKind : int { kAbsent, kPresent, kOnes };

struct Site {
  int at[kAxes];
  SiteKind kind;
  int64_t offset;
};

struct Term {
  Site site;
  int64_t column_offset;
};

inline constexpr int64_t kNoOffset = std::numeric_limits<int64_t>::min();

template <class T, int kColumns>
class GatheredProduct {
 public:
  static constexpr bool kBytes = sizeof(T) == 1;
  using Operand = std::conditional_t<kBytes, __nv_bfloat16, T>;
  static constexpr int kStep = kGatherStepBytes / sizeof(Operand);
  static constexpr int kWarpsAcross = kColumns >= 64 ? 2 : 1;
  // A warp has kTiles fragments of 16 rows by 8 * kBlocks columns.
  static constexpr int kTiles = kWarpsAcross;
  static constexpr int kBlocks = kColumns / 8 / kWarpsAcross;
  using Sums = std::conditional_t<kBytes, uint32_t, float>[kTiles][4 * kBlocks];

  // Rows of 80 bytes keep ldmatrix free of bank conflicts.
  using Row = uint4[kGatherStepBytes / 16 + 1];
  struct Shared {
    Row rows[2][kGatherRows];
    Row columns[2][kColumns];
    Site row_sites[kGatherRows];
    // kNoOffset past the last column.
    int64_t column_offsets[kColumns];
    int16_t column_zero_points[kBytes ? kColumns : 1];
    Term terms[2][kStep];
  };

  __device__ static int FirstRow(int tile) {
    return (threadIdx.x / 32 / kWarpsAcross * kTiles + tile) * 16;
  }
  __device__ static int FirstColumn() { return threadIdx.x / 32 % kWarpsAcross * kBlocks * 8; }

  // The caller has filled row_sites, column_offsets and column_zero_points. find_term(i) gives term
  // i, absent past the last. The block has synchronized when this returns.
  template <class FindTerm>
  __device__ __forceinline__ static void Run(const GatherParams& p, Shared& shared, const T* source,
                                             const T* columns, int64_t terms, FindTerm find_term,
                                             Sums& sums) {
    const int64_t steps = CeilDiv(terms, kStep);
    const auto list_terms = [&](int64_t step) {
      // The last warp is the first to run out of loads.
      const int term = threadIdx.x - (kGatherThreads - kStep);
      if (term >= 0 && step < steps) shared.terms[step & 1][term] = find_term(step * kStep + term);
    };
    list_terms(0);
    __syncthreads();
    for (int64_t step = 0; step <= steps; ++step) {
      if (step < steps) Load(p, shared, source, columns, step & 1);
      list_terms(step + 1);
      if (step > 0) Multiply(shared, ~step & 1, sums);
      WaitForCopies();
      __syncthreads();
    }
  }

 private:
  static constexpr int kVector = 16 / sizeof(Operand);
  static constexpr int kVectorsInRow = kGatherStepBytes / 16;

  // find(row, term, address) says whether an element exists; fill(row, term) is its value if not.
  // center(row, byte) takes off its zero point.
  template <int kRows, class Find, class Fill, class Center>
  __device__ __forceinline__ static void LoadOperand(LoadOrder order, Row* tile, const Term* terms,
                                                     const T* base, Find find, Fill fill,
                                                     Center center) {
#pragma unroll
    for (int first = 0; first < kRows * kVectorsInRow; first += kGatherThreads) {
      const int unit = first + threadIdx.x;
      if (unit >= kRows * kVectorsInRow) break;
      const bool across = order == LoadOrder::kAcrossRows;
      const int row = across ? unit % kRows : unit / kVectorsInRow;
      const int vector = across ? unit / kRows : unit % kVectorsInRow;
      int64_t offset;
      if (!kBytes && order == LoadOrder::kVectors) {
        const bool exists = find(row, terms[vector * kVector], offset);
        CopyAsync<16>(&tile[row][vector], exists ? base + offset : base, exists);
        continue;
      }
      alignas(16) Operand values[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const Term& term = terms[vector * kVector + i];
        if constexpr (kBytes) {
          values[i] = find(row, term, offset) ? center(row, base[offset]) : 0;
        } else {
          values[i] = find(row, term, offset) ? base[offset] : fill(row, term);
        }
      }
      tile[row][vector] = reinterpret_cast<const uint4&>(values);
    }
  }

  __device__ __forceinline__ static void Load(const GatherParams& p, Shared& shared,
                                              const T* source, const T* columns, int buffer) {
    LoadOperand<kColumns>(
        p.column_order, shared.columns[buffer], shared.terms[buffer], columns,
        [&](int column, const Term& term, int64_t& offset) {
          const int64_t own = shared.column_offsets[column];
          offset = static_cast<uint64_t>(own) + term.column_offset;
          return own != kNoOffset && term.site.kind == SiteKind::kPresent;
        },
        [](int, const Term&) { return static_cast<T>(0.0F); },
        [&](int column, uint8_t byte) {
          return WidenByte(byte, 0, p.call.conv.weight_dtype == DType::kInt8) -
                 shared.column_zero_points[column];
        });
    LoadOperand<kGatherRows>(
        p.row_order, shared.rows[buffer], shared.terms[buffer], source,
        [&](int row, const Term& term, int64_t& offset) {
          const Site& site = shared.row_sites[row];
          bool inside = site.kind == SiteKind::kPresent & term.site.kind == SiteKind::kPresent;
#pragma unroll
          for (int i = 0; i < kAxes; ++i) {
            inside &= static_cast<uint32_t>(site.at[i]) + term.site.at[i] <
                      static_cast<uint32_t>(p.call.conv.axes[i].in_size);
          }
          offset = site.offset + term.site.offset;
          return inside;
        },
        [&](int row, const Term&) {
          return static_cast<T>(shared.row_sites[row].kind == SiteKind::kOnes ? 1.0F : 0.0F);
        },
        [&](int /*row*/, uint8_t byte) {
          return WidenByte(byte, 0, p.call.conv.dtype == DType::kInt8) -
                 p.call.conv.fusion.source_zero_point;
        });
  }

  // Keeps the low parts of the smallest numbers precise.
  static constexpr float kLowScale = 256;

  // Leaves the top 11 bits in `high` and the scaled rest in `low`. Truncating cannot overflow.
  __device__ __forceinline__ static void Split(uint32_t (&high)[4], uint32_t (&low)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float whole = __uint_as_float(high[i]);
      high[i] &= 0xFFFFE000;
      // Adding half a unit makes the tensor core's truncation round.
      low[i] = __float_as_uint((whole - __uint_as_float(high[i])) * kLowScale) + 0x1000;
    }
  }

  __device__ __forceinline__ static void Multiply(const Shared& shared, int buffer, Sums& sums) {
    constexpr bool kSplit = sizeof(T) == 4;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      uint32_t a[2][4];
      uint32_t a_low[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        LoadMatrices(&shared.rows[buffer][FirstRow(tile) + lane % 16][2 * half + lane / 16],
                     a[half]);
        if constexpr (kSplit) Split(a[half], a_low[half]);
      }
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        uint32_t b[4];
        LoadMatrices(&shared.columns[buffer][FirstColumn() + 8 * block + lane % 8][lane / 8], b);
        float step_sums[4] = {};
        float low_sums[4] = {};
        if constexpr (kSplit) {
          uint32_t b_low[4];
          Split(b, b_low);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            Mma<T>(low_sums, a_low[half], b[2 * half], b[2 * half + 1]);
            Mma<T>(low_sums, a[half], b_low[2 * half], b_low[2 * half + 1]);
          }
        }
        Mma<Operand>(step_sums, a[0], b[0], b[1]);
        Mma<Operand>(step_sums, a[1], b[2], b[3]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          // An infinity's low part is not a number.
          if (kSplit && isfinite(step_sums[i]))
            step_sums[i] = fmaf(low_sums[i], 1 / kLowScale, step_sums[i]);
          sums[tile][4 * block + i] +=
              static_cast<std::conditional_t<kBytes, int, float>>(step_sums[i]);
        }
      }
    }
  }
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GATHERED_PRODUCT_CUH_
