load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "geometry",
    hdrs = ["geometry.h"],
    deps = ["//tiling:lowering"],
)

cc_library(
    name = "tilers",
    srcs = [
        "blocking.cc",
        "blocking.h",
        "direct_tiler.cc",
        "weight_gradient_tiler.cc",
    ],
    hdrs = ["tilers.h"],
    deps = [
        ":geometry",
        "//tiling:tiler",
    ],
)
