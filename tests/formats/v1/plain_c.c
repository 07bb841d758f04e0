/* A plugin in plain C, with no protobuf library: an fp32 conv2d that claims to take no time.
 *
 * It lists few fields as understood, so the host keeps every other problem away from it. Sizes and
 * strides come with the tensors, which leaves only the padding to read from the problem. */
#include <stdlib.h>

#include "ops/plugin_abi.h"

enum { kAxesField = 6, kPadBeforeField = 5, kLengthDelimited = 2 };

typedef struct {
  int rank;
  int64_t before[3];
} Padding;

static uint64_t ReadVarint(const uint8_t** at) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint8_t byte = *(*at)++;
    value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return value;
  }
}

/* The operator has accepted the problem, so it is well formed and has at most three axes. */
static Padding ReadPadding(HaloconvBytes problem) {
  Padding padding = {0};
  const uint8_t* at = problem.data;
  for (const uint8_t* end = at + problem.size; at < end;) {
    const uint64_t tag = ReadVarint(&at);
    const uint64_t value = ReadVarint(&at);
    if (tag % 8 != kLengthDelimited) continue;
    const uint8_t* inner = at;
    at += value;
    if (tag / 8 != kAxesField) continue;
    while (inner < at) {
      const uint64_t field = ReadVarint(&inner) / 8;
      const uint64_t number = ReadVarint(&inner);
      if (field == kPadBeforeField) padding.before[padding.rank] = (int64_t)number;
    }
    ++padding.rank;
  }
  return padding;
}

static int Declines(HaloconvBytes problem, HaloconvReply* reply) {
  if (ReadPadding(problem).rank == 2) return 0;
  reply->error(reply, HALOCONV_DECLINED, "it takes only two spatial axes");
  return 1;
}

static void Propose(const HaloconvQuery* query, HaloconvReply* reply) {
  const HaloconvProposal proposal = {.size = sizeof(proposal), .microseconds = 0};
  if (!Declines(query->problem, reply)) reply->proposal(reply, &proposal);
}

static void Prepare(HaloconvBytes problem, HaloconvBytes device, HaloconvBytes tiling,
                    HaloconvReply* reply) {
  (void)device;
  if (Declines(problem, reply)) return;
  Padding* padding = tiling.size == 0 ? malloc(sizeof(Padding)) : nullptr;
  if (padding == nullptr) {
    reply->error(reply, HALOCONV_INVALID_ARGUMENT, "its tiling must be empty");
    return;
  }
  *padding = ReadPadding(problem);
  const HaloconvPrepared prepared = {.size = sizeof(prepared), .handle = padding};
  reply->prepared(reply, &prepared);
}

static float* At(const DLTensor* tensor, int64_t a, int64_t b, int64_t c, int64_t d) {
  const int64_t* strides = tensor->strides;
  return (float*)tensor->data + a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
}

static float Sum(const Padding* padding, const DLTensor* x, const DLTensor* w, int64_t sample,
                 int64_t channel, int64_t row, int64_t column) {
  double sum = 0;
  for (int64_t tap = 0; tap < w->shape[2] * w->shape[3]; ++tap) {
    const int64_t i = tap / w->shape[3];
    const int64_t j = tap % w->shape[3];
    const int64_t down = row + i - padding->before[0];
    const int64_t across = column + j - padding->before[1];
    if (down < 0 || down >= x->shape[2] || across < 0 || across >= x->shape[3]) continue;
    for (int64_t c = 0; c < x->shape[1]; ++c) {
      sum += (double)*At(x, sample, c, down, across) * *At(w, channel, c, i, j);
    }
  }
  return (float)sum;
}

static void Run(const void* handle, const HaloconvCall* call, HaloconvReply* reply) {
  (void)reply;
  const DLTensor* y = &call->tensors[2];
  for (int64_t plane = 0; plane < y->shape[0] * y->shape[1]; ++plane) {
    const int64_t sample = plane / y->shape[1];
    const int64_t channel = plane % y->shape[1];
    for (int64_t row = 0; row < y->shape[2]; ++row) {
      for (int64_t column = 0; column < y->shape[3]; ++column) {
        *At(y, sample, channel, row, column) =
            Sum(handle, &call->tensors[0], &call->tensors[1], sample, channel, row, column);
      }
    }
  }
}

static const char* const kUnderstood[] = {
    "haloconv.ConvProblem.batch",
    "haloconv.ConvProblem.in_channels",
    "haloconv.ConvProblem.out_channels",
    "haloconv.ConvProblem.axes",
    "haloconv.ConvProblem.Axis.size",
    "haloconv.ConvProblem.Axis.kernel",
    "haloconv.ConvProblem.Axis.pad_before",
    "haloconv.ConvProblem.Axis.pad_after",
    "haloconv.ConvProblem.input",
    "haloconv.ConvProblem.weight",
    "haloconv.ConvProblem.output",
    "haloconv.TensorSpec.dtype",
    "haloconv.TensorSpec.strides",
    "haloconv.TensorSpec.alignment",
    "haloconv.FP32",
    nullptr,
};

static const HaloconvKernel kKernel = {
    .size = sizeof(HaloconvKernel),
    .name = "plain_c_conv2d",
    .operator_name = "conv2d",
    .device_kind = "cpu",
    .tiling_type = "haloconv.ConvTiling",
    .understood = kUnderstood,
    .propose = Propose,
    .prepare = Prepare,
    .run = Run,
    .destroy = free,
};

const HaloconvPlugin* HaloconvGetPlugin(void) {
  static const HaloconvKernel* const kernels[] = {&kKernel, nullptr};
  static const HaloconvPlugin plugin = {.size = sizeof(HaloconvPlugin),
                                        .abi_version = HALOCONV_ABI_VERSION,
                                        .name = "plain_c",
                                        .kernels = kernels};
  return &plugin;
}
