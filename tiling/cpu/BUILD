load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "geometry",
    hdrs = [
        "geometry.h",
        "sliding_geometry.h",
        "winograd_geometry.h",
    ],
    deps = ["//tiling:lowering"],
)

cc_library(
    name = "tilers",
    srcs = [
        "blocking.cc",
        "blocking.h",
        "direct_tiler.cc",
        "sliding_tiler.cc",
        "weight_gradient_tiler.cc",
        "winograd_rules.cc",
        "winograd_rules.h",
        "winograd_tiler.cc",
    ],
    hdrs = ["tilers.h"],
    deps = [
        ":geometry",
        "//tiling:tiler",
        "@com_google_absl//absl/container:inlined_vector",
        "@com_google_absl//absl/functional:function_ref",
    ],
)
