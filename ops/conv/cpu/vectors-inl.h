// The vector type of the instruction set that is being compiled.
#if defined(HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#undef HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_VECTORS_INL_H_
#endif

#include <algorithm>
#include <type_traits>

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

// Calls visit.operator()<T>() with the element type.
template <class Visit>
HWY_INLINE void WithElement(DType dtype, Visit visit) {
  if (dtype == DType::kFp32) return visit.template operator()<float>();
  if (dtype == DType::kFp16) return visit.template operator()<hwy::float16_t>();
  if (dtype == DType::kInt8) return visit.template operator()<int8_t>();
  if (dtype == DType::kUint8) return visit.template operator()<uint8_t>();
  if (dtype == DType::kInt32) return visit.template operator()<int32_t>();
  visit.template operator()<hwy::bfloat16_t>();
}

// Where the processor cannot convert fp16, Highway's vector emulation loses NaN and infinity.
template <class T>
inline constexpr bool kConvertsByLane =
    std::is_same_v<T, hwy::float16_t> && (HWY_TARGET & (HWY_AVX2 | HWY_AVX3 | HWY_ALL_NEON)) == 0;

template <class D, class T>
HWY_INLINE hn::Vec<D> LoadAsFloat(D d, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return hn::ConvertTo(d, hn::LoadU(hn::RebindToSigned<D>(), from));
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(
        d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<T, D>(), from)));
  } else if constexpr (kConvertsByLane<T>) {
    float lanes[HWY_MAX_LANES_D(D)];
    std::transform(from, from + std::size(lanes), lanes, hwy::F32FromF16);
    return hn::LoadU(d, lanes);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

// Values for an integer type must be whole, and saturate.
template <class D, class T>
HWY_INLINE void StoreFromFloat(hn::Vec<D> values, D d, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(values, d, to);
  } else if constexpr (std::is_same_v<T, int32_t>) {
    hn::StoreU(hn::ConvertTo(hn::RebindToSigned<D>(), values), hn::RebindToSigned<D>(), to);
  } else if constexpr (std::is_integral_v<T>) {
    const hn::Rebind<T, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(hn::RebindToSigned<D>(), values)), narrow, to);
  } else if constexpr (kConvertsByLane<T>) {
    float lanes[HWY_MAX_LANES_D(D)];
    hn::StoreU(values, d, lanes);
    std::ranges::transform(lanes, to, hwy::F16FromF32);
  } else {
    const hn::Rebind<T, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, to);
  }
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
