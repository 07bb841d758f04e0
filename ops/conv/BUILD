load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "lowered_call",
    hdrs = ["lowered_call.h"],
    deps = ["//tiling:lowering"],
)

# For plugins that add convolution kernels.
cc_library(
    name = "kernel",
    srcs = [
        "call_windows.cc",
        "tiled_kernel.cc",
    ],
    hdrs = [
        "call_windows.h",
        "conv_call.h",
        "tiled_kernel.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":lowered_call",
        "//ops:plugin",
        "//tiling:shape_rules",
        "//tiling:tiler",
    ],
)

cc_library(
    name = "steps",
    srcs = [
        "normalization.cc",
        "step_operands.cc",
        "stepped_kernel.cc",
    ],
    hdrs = [
        "normalization.h",
        "step_device.h",
        "step_operands.h",
        "stepped_kernel.h",
    ],
    deps = [
        ":kernel",
        "//proto:normalization_cc_proto",
        "//tiling:staging",
    ],
)

cc_library(
    name = "operator",
    srcs = ["conv_operator.cc"],
    hdrs = ["conv_operator.h"],
    deps = [":steps"],
)

cc_library(
    name = "problem",
    srcs = ["problem.cc"],
    hdrs = ["problem.h"],
    deps = ["//tiling:shape_rules"],
)

cc_library(
    name = "linked",
    srcs = ["linked.cc"],
    deps = [
        ":operator",
        "//ops:core",
        "//ops/conv/reference:kernel",
    ],
    alwayslink = True,
)
