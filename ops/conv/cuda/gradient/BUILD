load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "kernel_names",
    hdrs = ["kernel_names.h"],
    deps = [
        "//ops/conv/cuda:kernel_names",
        "//tiling/cuda/gradient:tilers",
    ],
)

cc_library(
    name = "runners",
    hdrs = ["runners.h"],
)
