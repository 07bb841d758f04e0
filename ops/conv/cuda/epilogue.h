// What happens to a finished sum, as kernel parameters.
#ifndef HALOCONV_OPS_CONV_CUDA_EPILOGUE_H_
#define HALOCONV_OPS_CONV_CUDA_EPILOGUE_H_

#include <cstdint>

#include "ops/conv/lowered_call.h"
#include "tiling/cuda/weights.h"

namespace haloconv::cuda {

struct Epilogue {
  void* result;
  int64_t channel_stride;
  // May be null.
  const void* bias;
  int64_t bias_stride;
  // Of one group.
  int channels;
  // Channels can be stored as vectors, and the plain epilogue's bias loaded in pairs.
  bool vectors;
  // Or else runs of pixels can be, where they are aligned.
  bool pixel_vectors;
  // Or else single elements go along the channels, not along the pixels.
  bool along_channels;

  // Only the full epilogue reads the rest.
  DType result_dtype;
  // See IsUsual.
  bool usual;
  DType bias_dtype;
  Fusion fusion;
  FusionPointers pointers;
  float inverse_result_scale;
  // Whether the residual can be loaded as the result's vectors are stored, and whether an element
  // has the same offset in both.
  bool residual_vectors;
  bool residual_like_result;
  // Null, or as [phase][channel] the sums of weights by which the source's zero point has been
  // multiplied.
  const int32_t* weight_sums = nullptr;
  int64_t all_channels;

  static Epilogue For(const LoweredCall& call) {
    const LoweredConv& conv = call.conv;
    const OptionalTensor& residual = conv.fusion.residual;
    const bool bias_suits =
        !conv.has_bias || FormatOf(conv) != Format::kPlain ||
        (conv.bias_stride == 1 && reinterpret_cast<uintptr_t>(call.bias) % 4 == 0);
    const bool like_result = !residual || HaveSameStrides(residual.layout, conv.result);
    const bool residual_vectors =
        residual && HasEpilogueVectors(residual.layout, conv.out_channels, residual.dtype);
    const bool vectors = HasResultVectors(conv) && bias_suits;
    return {.result = call.result,
            .channel_stride = conv.result.channel,
            .bias = call.bias,
            .bias_stride = conv.bias_stride,
            .channels = static_cast<int>(conv.out_channels),
            .vectors = vectors,
            .pixel_vectors = HasPixelVectors(conv) && bias_suits,
            .along_channels = StoresAlongChannels(conv),
            .result_dtype = conv.result_dtype,
            .usual = FormatOf(conv) != Format::kPlain && IsUsual(call),
            .bias_dtype = conv.bias_dtype,
            .fusion = conv.fusion,
            .pointers = call.fusion,
            .inverse_result_scale = 1 / conv.fusion.result_scale,
            .residual_vectors = residual_vectors,
            .residual_like_result = like_result,
            .all_channels = conv.groups * conv.out_channels};
  }

  // Whether the result is of the source's kind and has vectors, or is fp32; any residual lies as
  // those vectors do; and each channel's numbers can be loaded in pairs.
  static bool IsUsual(const LoweredCall& call) {
    const LoweredConv& conv = call.conv;
    const Fusion& fusion = conv.fusion;
    const OptionalTensor& residual = fusion.residual;
    const auto has_pairs = [](const void* data, int64_t stride, DType dtype) {
      return data == nullptr ||
             (stride == 1 && reinterpret_cast<uintptr_t>(data) % (2 * SizeOf(dtype)) == 0);
    };
    if (conv.out_channels % 2 != 0 || fusion.activation == Activation::kGelu ||
        (!HasResultVectors(conv) && conv.dtype != DType::kFp32) ||
        !has_pairs(call.bias, conv.bias_stride, conv.bias_dtype) ||
        !has_pairs(call.fusion.scales, fusion.scales.layout.channel, DType::kFp32))
      return false;
    if (IsByte(conv.dtype)) return IsByte(conv.result_dtype) && !residual;
    return conv.result_dtype == conv.dtype && (!conv.has_bias || conv.bias_dtype == conv.dtype) &&
           (!residual ||
            (residual.dtype == conv.dtype && HaveSameStrides(residual.layout, conv.result) &&
             HasEpilogueVectors(residual.layout, conv.out_channels, residual.dtype)));
  }
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_EPILOGUE_H_
