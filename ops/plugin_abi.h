/* The plugin boundary. A plugin exports one function, HaloconvGetPlugin, and links nothing of the
 * core. docs/plugins.md is the guide.
 *
 * - Every table starts with its own size and only ever grows at the end. Fields past the size that
 *   the other side gave count as zero.
 * - Problems, tilings and descriptions are serialized protobuf; tensors are DLPack.
 * - Results and errors go to a HaloconvReply, which copies them before it returns.
 * - Any function may be called from many threads at once. None may throw, abort or print. */
#ifndef HALOCONV_OPS_PLUGIN_ABI_H_
#define HALOCONV_OPS_PLUGIN_ABI_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#include "dlpack/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only when a table changes other than by growing. */
#define HALOCONV_ABI_VERSION 1

/* Error codes are those of absl::StatusCode. These two are the usual ones. */
#define HALOCONV_INVALID_ARGUMENT 3
#define HALOCONV_DECLINED 12

typedef struct HaloconvBytes {
  const void* data;
  size_t size;
} HaloconvBytes;

typedef struct HaloconvProposal {
  size_t size;
  HaloconvBytes tiling;
  double microseconds;
  int64_t workspace_bytes;
  /* As in HaloconvPrepared. */
  const char* packing;
} HaloconvProposal;

typedef struct HaloconvPrepared {
  size_t size;
  void* handle;
  int64_t workspace_bytes;
  /* For a call that brings packed weights. */
  int64_t prepacked_workspace_bytes;
  int64_t packed_bytes;
  /* Names the filter and its packed layout: kernels that give the same name can share packed
   * weights. Null or empty if the kernel packs none. */
  const char* packing;
  /* Per window axis, the step at which windows give the whole run's bits. With no grid, the kernel
   * is only ever given the full window. */
  const int64_t* grid;
  int32_t grid_rank;
} HaloconvPrepared;

/* A call has succeeded unless it calls `error`. */
typedef struct HaloconvReply HaloconvReply;
struct HaloconvReply {
  size_t size;
  void (*error)(HaloconvReply* reply, int32_t code, const char* message);
  void (*message)(HaloconvReply* reply, HaloconvBytes serialized);
  void (*proposal)(HaloconvReply* reply, const HaloconvProposal* proposal);
  void (*prepared)(HaloconvReply* reply, const HaloconvPrepared* prepared);
};

typedef struct HaloconvOperator {
  size_t size;
  const char* name;
  /* Null-terminated, or null. */
  const char* const* aliases;
  /* A FileDescriptorSet that defines problem_type, imports first. */
  HaloconvBytes schemas;
  const char* problem_type;
  /* Replies with a haloconv.Signature. `name` is the name or alias that the caller used. */
  void (*describe)(const char* name, HaloconvBytes problem, HaloconvReply* reply);
  /* Optional. Replies with the one spelling of the problem under which tuning files know it, or
   * with an error that says why it must not be tuned. */
  void (*canonicalize)(HaloconvBytes problem, HaloconvReply* reply);
} HaloconvOperator;

typedef struct HaloconvQuery {
  size_t size;
  /* The operator has accepted it. */
  HaloconvBytes problem;
  /* A haloconv.DeviceDescription. The device may not be present. */
  HaloconvBytes device;
  /* The host drops proposals that need more. */
  int64_t workspace_limit;
  /* If not empty, the host drops proposals with another packing. */
  const char* packing;
  /* Runs will bring packed weights. */
  uint8_t prepacked;
  /* Propose every candidate, not only the best. */
  uint8_t all;
  /* The caller asked for this kernel by name. */
  uint8_t named;
} HaloconvQuery;

typedef void (*HaloconvTask)(void* closure, int64_t index);

typedef struct HaloconvCall HaloconvCall;
struct HaloconvCall {
  size_t size;
  /* In the signature's order, checked against it, and cropped to what the window touches.
   * byte_offset is 0 and strides are given; the stride of a dimension of size 1 is arbitrary. */
  const DLTensor* tensors;
  int32_t tensor_count;
  /* origins[i][d] is where tensors[i] begins in its whole operand. */
  const int64_t* const* origins;
  void* stream;
  /* Dirty, and aligned to 16 bytes. */
  void* workspace;
  /* Null, or the packed weights, aligned to 16 bytes. Tensors of the role WEIGHTS then have no
   * data. */
  void* packed;
  /* Runs task(closure, 0) to task(closure, count - 1) on the host's threads, and waits. */
  void (*parallel_for)(const HaloconvCall* call, int64_t count, HaloconvTask task, void* closure);
};

typedef struct HaloconvKernel {
  size_t size;
  const char* name;
  const char* operator_name;
  const char* device_kind;
  /* A FileDescriptorSet that defines tiling_type. May be empty if another plugin gives the type. */
  HaloconvBytes schemas;
  const char* tiling_type;
  /* Null-terminated full names of the problem's fields ("haloconv.ConvProblem.groups") and enum
   * values ("haloconv.FP32") that the kernel takes into account. The host declines for the kernel
   * if a problem sets any other. */
  const char* const* understood;

  /* Replies with proposals, or with an error that says why it declines. Needs no device. */
  void (*propose)(const HaloconvQuery* query, HaloconvReply* reply);
  /* Checks the problem and the tiling, either of which may have been edited, and replies
   * `prepared`. */
  void (*prepare)(HaloconvBytes problem, HaloconvBytes device, HaloconvBytes tiling,
                  HaloconvReply* reply);
  /* Optional. Fills call->packed; call->tensors are the operands of the role WEIGHTS. */
  void (*pack)(const void* handle, const HaloconvCall* call, HaloconvReply* reply);
  /* Allocates nothing and does not wait for the stream. */
  void (*run)(const void* handle, const HaloconvCall* call, HaloconvReply* reply);
  /* Optional. */
  void (*destroy)(void* handle);
} HaloconvKernel;

/* Queues work on `stream`. */
typedef void (*HaloconvWork)(void* closure, void* stream);

/* Only tools, tests and Operator::Pack use the memory functions. They wait for their work. */
typedef struct HaloconvDeviceKind {
  size_t size;
  const char* name;
  int32_t dlpack_type;
  /* Replies with a haloconv.DeviceList. */
  void (*list)(HaloconvReply* reply);
  void* (*allocate)(int32_t index, int64_t bytes, HaloconvReply* reply);
  void (*release)(int32_t index, void* memory);
  void (*copy_to_device)(int32_t index, void* to, const void* from, int64_t bytes,
                         HaloconvReply* reply);
  void (*copy_to_host)(int32_t index, void* to, const void* from, int64_t bytes,
                       HaloconvReply* reply);
  void (*synchronize)(int32_t index, HaloconvReply* reply);
  /* Does `work` `count` times and writes the microseconds that each took. */
  void (*time)(int32_t index, HaloconvWork work, void* closure, int32_t count, double* microseconds,
               HaloconvReply* reply);
} HaloconvDeviceKind;

/* It and all that it points to live as long as the process. Lists are null-terminated, or null. */
typedef struct HaloconvPlugin {
  size_t size;
  int32_t abi_version;
  const char* name;
  const HaloconvOperator* const* operators;
  const HaloconvKernel* const* kernels;
  const HaloconvDeviceKind* const* device_kinds;
} HaloconvPlugin;

__attribute__((visibility("default"))) const HaloconvPlugin* HaloconvGetPlugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* HALOCONV_OPS_PLUGIN_ABI_H_ */
