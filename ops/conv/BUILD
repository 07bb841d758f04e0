load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "lowered_call",
    hdrs = ["lowered_call.h"],
    deps = ["//tiling:lowering"],
)

# For plugins that add convolution kernels.
cc_library(
    name = "kernel",
    srcs = ["tiled_kernel.cc"],
    hdrs = [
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
    name = "operator",
    srcs = ["conv_operator.cc"],
    hdrs = ["conv_operator.h"],
    deps = [":kernel"],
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
