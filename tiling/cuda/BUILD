load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "geometry",
    hdrs = [
        "depthwise_geometry.h",
        "gather_geometry.h",
        "halo_geometry.h",
        "source_copy.h",
        "weights.h",
    ],
    deps = ["//tiling:lowering"],
)

cc_library(
    name = "tilers",
    srcs = [
        "copy_rules.cc",
        "depthwise_tiler.cc",
        "gather_tiler.cc",
        "halo_cost.cc",
        "halo_cost.h",
        "halo_rules.cc",
        "halo_rules.h",
        "halo_tiler.cc",
    ],
    hdrs = [
        "copy_rules.h",
        "costs.h",
        "tilers.h",
    ],
    deps = [
        ":geometry",
        "//tiling:tiler",
    ],
)
