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
  // Channels can be stored 16 bytes at a time, and the bias loaded in pairs.
  bool vectors;
  // Or else runs of pixels can be, where they are aligned.
  bool pixel_vectors;
  // Or else single elements go along the channels, not along the pixels.
  bool along_channels;

  static Epilogue For(const LoweredCall& call) {
    const LoweredConv& conv = call.conv;
    const bool bias_pairs = !conv.has_bias || (conv.bias_stride == 1 &&
                                               reinterpret_cast<uintptr_t>(call.bias) % 4 == 0);
    return {call.result,
            conv.result.channel,
            call.bias,
            conv.bias_stride,
            static_cast<int>(conv.out_channels),
            HasChannelVectors(conv.result, conv.out_channels, conv.dtype) && bias_pairs,
            HasPixelVectors(conv) && bias_pairs,
            StoresAlongChannels(conv)};
  }
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_EPILOGUE_H_
