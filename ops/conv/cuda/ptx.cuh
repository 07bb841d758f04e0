// Named wrappers for the instructions that CUDA C++ and cuda::ptx do not give us.
#ifndef HALOCONV_OPS_CONV_CUDA_PTX_CUH_
#define HALOCONV_OPS_CONV_CUDA_PTX_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace haloconv::cuda {

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The compiler then neither hoists nor recomputes what depends on `value`.
__device__ __forceinline__ void HideFromOptimizer(int& value) { asm volatile("" : "+r"(value)); }

__device__ __forceinline__ void HideFromOptimizer(uint32_t& value) {
  asm volatile("" : "+r"(value));
}

// Keeps `value` in its branch: the compiler neither selects among such values, nor merges branches
// whose kTag differs.
template <int kTag = 0>
__device__ __forceinline__ uint32_t InBranch(uint32_t value) {
  asm volatile("// %1" : "+r"(value) : "n"(kTag));
  return value;
}

template <int kTag = 0>
__device__ __forceinline__ float InBranch(float value) {
  asm volatile("// %1" : "+f"(value) : "n"(kTag));
  return value;
}

// Tells the compiler that `value` is the same across the warp, and keeps it from working the value
// out again inside a loop.
template <class Word>
__device__ __forceinline__ Word Uniform(Word value) {
  return __shfl_sync(~0U, value, 0);
}

// For a pointer to global memory. An offset from it then costs one instruction.
template <class T>
__device__ __forceinline__ T* HiddenPointer(T* global) {
  asm volatile("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

__device__ __forceinline__ void AdmitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ __forceinline__ void WaitForPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel set itself up while this one runs, and waits for the one before. Every
// kernel does both before it touches global memory.
__device__ __forceinline__ void JoinStream() {
  AdmitNextKernel();
  WaitForPreviousKernel();
}

template <int kRegisters>
__device__ __forceinline__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Named barriers, for `threads` threads that wait or arrive. Barrier 0 is __syncthreads.
__device__ __forceinline__ void WaitAtBarrier(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void ArriveAtBarrier(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Warps may come to these at different instructions even if they are the whole block.
__device__ __forceinline__ void WaitApartAtBarrier(int barrier, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void ArriveApartAtBarrier(int barrier, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ bool AnyApartAtBarrier(int barrier, int threads, bool vote) {
  int any;
  asm volatile(
      "{ .reg .pred p; setp.ne.s32 p, %3, 0; barrier.red.or.pred p, %1, %2, p; selp.s32 %0, 1, 0, "
      "p; }"
      : "=r"(any)
      : "r"(barrier), "r"(threads), "r"(int{vote})
      : "memory");
  return any != 0;
}

__device__ __forceinline__ void PrefetchTensorMap(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Brings a box into the L2 cache. That is safe even while an earlier kernel still writes it.
__device__ __forceinline__ void PrefetchBox(const void* map, const int32_t (&at)[5]) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.5d.L2.global.tile [%0, {%1, %2, %3, %4, %5}];" ::"l"(map),
      "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
      : "memory");
}

__device__ __forceinline__ void PrefetchLine(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Drops 128 aligned bytes from the L2 cache. They hold anything afterwards.
__device__ __forceinline__ void DiscardLine(const void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// Copies 4, 8 or 16 bytes, or writes zeros and reads nothing.
template <int kBytes>
__device__ __forceinline__ void CopyAsync(void* shared, const void* global, bool valid) {
#define HALOCONV_COPY(cache)                                                      \
  asm volatile("cp.async." cache                                                  \
               ".shared.global [%0], [%1], %2, %3;" ::"r"(SharedAddress(shared)), \
               "l"(global), "n"(kBytes), "r"(valid ? kBytes : 0)                  \
               : "memory")
  if constexpr (kBytes == 16) {
    HALOCONV_COPY("cg");
  } else {
    HALOCONV_COPY("ca");
  }
#undef HALOCONV_COPY
}

__device__ __forceinline__ void WaitForCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Each lane gives one 16-byte row of the four matrices.
__device__ __forceinline__ void LoadMatrices(const void* row, uint32_t (&words)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(SharedAddress(row))
               : "memory");
}

__device__ __forceinline__ void StoreMatrices(void* row, const uint32_t (&words)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(SharedAddress(row)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

// Two matrices, whose rows in shared memory are their columns in registers.
__device__ __forceinline__ uint2 LoadTransposedMatrices(const void* row) {
  uint2 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(words.x), "=r"(words.y)
               : "r"(SharedAddress(row))
               : "memory");
  return words;
}

__device__ __forceinline__ void StoreTransposedMatrices(void* row, uint2 words) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(SharedAddress(row)),
      "r"(words.x), "r"(words.y)
      : "memory");
}

// Transposes an 8 x 8 matrix of which each lane holds two neighbouring elements of a row.
__device__ __forceinline__ uint32_t TransposeMatrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Unlike fmaxf and fminf, these keep a NaN.
__device__ __forceinline__ float AtLeast(float value, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

__device__ __forceinline__ float AtMost(float value, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

// To bf16, without rounding up to infinity.
__device__ __forceinline__ uint32_t RoundPairFinite(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// Saturates, and turns NaN into 0.
__device__ __forceinline__ int RoundToShort(float value) {
  int rounded;
  asm("cvt.rni.s16.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Saturates each to an unsigned byte, and shifts them in below the low half of `upper`.
__device__ __forceinline__ uint32_t PackBytes(int low, int high, uint32_t upper) {
  asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(upper) : "r"(low), "r"(high));
  return upper;
}

// One of a word's bytes, signed or not.
__device__ __forceinline__ int WidenByte(uint32_t word, int byte, bool is_signed) {
  int wide;
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(wide)
      : "r"(word), "r"(is_signed ? 0x8880 + 0x1111 * byte : 0x4440 + byte));
  return wide;
}

// A 16 x 8 product over 32 bytes of each row. Floats are truncated to TF32.
template <class T>
__device__ __forceinline__ void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
#define HALOCONV_MMA(shape, type)                                            \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    HALOCONV_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    HALOCONV_MMA("m16n8k16", "f16");
  } else {
    HALOCONV_MMA("m16n8k16", "bf16");
  }
#undef HALOCONV_MMA
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_PTX_CUH_
