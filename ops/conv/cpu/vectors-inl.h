// The vector type of the instruction set that is being compiled.
#if defined(HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#undef HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#endif

#include "hwy/highway.h"
#include "tiling/cpu/geometry.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kBlock>;
using Vector = hn::Vec<Tag>;
inline constexpr int kLanes = HWY_MAX_LANES_D(Tag);

// Stops the compiler from precomputing, and spilling, what an unrolled loop derives from a value.
template <class T>
HWY_INLINE void Opaque(T& value) {
  asm volatile("" : "+r"(value));
}

// A streamed store bypasses the caches, and must be aligned.
HWY_INLINE void StoreOrStream(Vector values, float* to, bool stream) {
  if (HWY_UNLIKELY(stream)) {
    hn::Stream(values, Tag(), to);
  } else {
    hn::StoreU(values, Tag(), to);
  }
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
