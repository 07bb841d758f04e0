load("//ops:plugin.bzl", "haloconv_plugin")
load("//third_party:cc.bzl", "cc_library")
load("//third_party:cuda.bzl", "AMPERE_AND_LATER", "HOPPER", "cuda_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "device_pieces",
    hdrs = [
        "divider.h",
        "epilogue.h",
        "matrix_layout.h",
        "phase_entry.h",
        "repair_params.h",
        "unrolling.h",
    ],
    textual_hdrs = [
        "activation.cuh",
        "epilogue.cuh",
        "fragment_store.cuh",
        "full_epilogue.cuh",
        "piece.cuh",
        "ptx.cuh",
        "repair.cuh",
        "requantize.cuh",
        "residual.cuh",
        "split.cuh",
        "usual_epilogue.cuh",
    ],
    deps = [
        "//ops/conv:lowered_call",
        "//tiling/cuda:geometry",
    ],
)

cc_library(
    name = "hopper_pieces",
    textual_hdrs = [
        "cluster_sum.cuh",
        "ring.cuh",
        "wgmma.cuh",
    ],
    deps = [
        ":device_pieces",
        "@haloconv_cuda_toolkit//:cute_arch",
    ],
)

cuda_library(
    name = "hopper_kernels",
    srcs = [
        "halo_bf16.cu",
        "halo_bytes.cu",
        "halo_fp16.cu",
        "halo_fused.cu",
        "halo_split.cu",
        "halo_tf32.cu",
    ],
    hdrs = [
        "halo.cuh",
        "halo_item.cuh",
        "halo_params.h",
        "halo_preparing.cuh",
        "halo_rows.cuh",
    ],
    architectures = HOPPER,
    deps = [":hopper_pieces"],
)

cc_library(
    name = "segments",
    hdrs = ["segment_box.h"],
    textual_hdrs = ["segments.cuh"],
    deps = [
        ":device_pieces",
        "//tiling/cuda:segment_geometry",
    ],
)

cuda_library(
    name = "thin_kernels",
    srcs = ["thin.cu"],
    hdrs = ["thin_params.h"],
    architectures = HOPPER,
    deps = [
        ":hopper_pieces",
        ":segments",
    ],
)

cuda_library(
    name = "banded_kernels",
    srcs = [
        "banded_bf16.cu",
        "banded_fp16.cu",
    ],
    hdrs = [
        "banded.cuh",
        "banded_params.h",
        "channel_planes.cuh",
    ],
    architectures = HOPPER,
    deps = [":segments"],
)

cuda_library(
    name = "depthwise_kernels",
    srcs = ["depthwise.cu"],
    hdrs = ["depthwise_params.h"],
    architectures = AMPERE_AND_LATER,
    deps = [":device_pieces"],
)

cc_library(
    name = "channel_vector",
    textual_hdrs = ["channel_vector.cuh"],
    deps = [":device_pieces"],
)

cc_library(
    name = "real_range",
    textual_hdrs = ["real_range.cuh"],
)

cuda_library(
    name = "depthwise_3x3_kernels",
    srcs = ["depthwise_3x3.cu"],
    hdrs = ["depthwise_3x3_params.h"],
    architectures = HOPPER,
    deps = [
        ":device_pieces",
        ":real_range",
        "//tiling/cuda:depthwise_3x3_geometry",
    ],
)

cuda_library(
    name = "general_kernels",
    srcs = [
        "copy.cu",
        "gather_bf16.cu",
        "gather_bytes.cu",
        "gather_fp16.cu",
        "gather_fp32.cu",
        "pack.cu",
        "reference.cu",
    ],
    hdrs = [
        "copy_params.h",
        "gather.cuh",
        "gather_params.h",
        "gathered_product.cuh",
        "pack_params.h",
        "reference_params.h",
    ],
    architectures = AMPERE_AND_LATER,
    tuned = False,
    deps = [
        ":device_pieces",
        "//ops/conv/cuda/gradient:pieces",
        "//ops/conv/cuda/gradient:store",
        "//ops/conv/reference",
    ],
)

cuda_library(
    name = "step_kernels",
    srcs = [
        "prologue.cu",
        "statistics.cu",
    ],
    hdrs = [
        "step_params.h",
    ],
    architectures = AMPERE_AND_LATER,
    tuned = False,
    deps = [
        ":channel_vector",
        "//tiling:steps",
    ],
)

cc_library(
    name = "kernel_names",
    hdrs = ["kernel_names.h"],
    deps = [
        "//tiling/cuda:tilers",
        "//tiling/cuda/gradient:tilers",
    ],
)

cc_library(
    name = "planning_plugin",
    srcs = ["planning_plugin.cc"],
    hdrs = ["planning_plugin.h"],
    deps = [
        ":kernel_names",
        "//ops/conv:steps",
    ],
)

# What every runner uses.
cc_library(
    name = "gpu",
    srcs = [
        "devices.cc",
        "gpu.cc",
        "source_copy.cc",
    ],
    hdrs = [
        "devices.h",
        "gpu.h",
        "source_copy.h",
    ],
    deps = [
        ":general_kernels",
        "//ops/conv:steps",
        "//platform/cuda",
    ],
)

cc_library(
    name = "cuda_plugin",
    srcs = [
        "banded_runner.cc",
        "banded_runner.h",
        "cuda_plugin.cc",
        "depthwise_3x3_runner.cc",
        "depthwise_3x3_runner.h",
        "depthwise_runner.cc",
        "depthwise_runner.h",
        "gather_runner.cc",
        "gather_runner.h",
        "halo_runner.cc",
        "halo_runner.h",
        "steps.cc",
        "steps.h",
        "thin_runner.cc",
        "thin_runner.h",
    ],
    hdrs = ["cuda_plugin.h"],
    deps = [
        ":banded_kernels",
        ":depthwise_3x3_kernels",
        ":depthwise_kernels",
        ":general_kernels",
        ":gpu",
        ":hopper_kernels",
        ":kernel_names",
        ":step_kernels",
        ":thin_kernels",
        "//ops/conv:kernel",
        "//ops/conv/cuda/gradient:runners",
        "//ops/conv/reference:kernel",
        "//platform/cuda",
    ],
)

cc_library(
    name = "linked",
    srcs = ["linked.cc"],
    deps = [
        ":cuda_plugin",
        "//ops:core",
    ],
    alwayslink = True,
)

haloconv_plugin(
    name = "haloconv_cuda",
    srcs = ["exported.cc"],
    visibility = ["//visibility:public"],
    deps = [":cuda_plugin"],
)
