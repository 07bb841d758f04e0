load("//third_party:cc.bzl", "cc_library")
load("//third_party:cuda.bzl", "AMPERE_AND_LATER", "HOPPER", "cuda_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "store",
    textual_hdrs = ["store.cuh"],
    deps = ["//platform:basics"],
)

cc_library(
    name = "pieces",
    textual_hdrs = ["pieces.cuh"],
    deps = ["//ops/conv/cuda:device_pieces"],
)

cuda_library(
    name = "merge_kernel",
    srcs = ["merge.cu"],
    hdrs = ["merge_params.h"],
    architectures = AMPERE_AND_LATER,
    deps = [
        ":store",
        "//ops/conv/cuda:device_pieces",
    ],
)

cuda_library(
    name = "depthwise_gradient_kernels",
    srcs = ["depthwise_gradient.cu"],
    hdrs = ["depthwise_gradient_params.h"],
    architectures = HOPPER,
    deps = [
        "//ops/conv/cuda:device_pieces",
        "//ops/conv/cuda:real_range",
        "//tiling/cuda/gradient:depthwise_geometry",
    ],
)

cuda_library(
    name = "halo_gradient_kernels",
    srcs = [
        "halo_gradient_bf16.cu",
        "halo_gradient_fp16.cu",
        "halo_gradient_fp32.cu",
    ],
    hdrs = [
        "bias.cuh",
        "cutting.cuh",
        "halo_gradient.cuh",
        "halo_gradient_params.h",
        "item.cuh",
        "item_store.cuh",
        "non_finite.cuh",
        "piece_products.cuh",
        "vote.cuh",
    ],
    architectures = HOPPER,
    deps = [
        ":pieces",
        ":store",
        "//ops/conv/cuda:channel_vector",
        "//ops/conv/cuda:hopper_pieces",
        "//tiling/cuda/gradient:geometry",
    ],
)

cc_library(
    name = "runners",
    srcs = [
        "depthwise_gradient_runner.cc",
        "halo_gradient_runner.cc",
        "halo_gradient_tables.cc",
        "halo_gradient_tables.h",
        "merge.cc",
    ],
    hdrs = [
        "depthwise_gradient_runner.h",
        "halo_gradient_runner.h",
        "merge.h",
    ],
    deps = [
        ":depthwise_gradient_kernels",
        ":halo_gradient_kernels",
        ":merge_kernel",
        "//ops/conv/cuda:gpu",
        "//ops/conv/cuda:kernel_names",
    ],
)
