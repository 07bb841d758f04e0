load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "geometry",
    hdrs = ["geometry.h"],
    deps = ["//tiling/cuda:geometry"],
)

cc_library(
    name = "depthwise_geometry",
    hdrs = ["depthwise_geometry.h"],
    deps = ["//tiling/cuda:geometry"],
)

cc_library(
    name = "tilers",
    srcs = [
        "copies.cc",
        "cost.cc",
        "cost.h",
        "depthwise_tiler.cc",
        "items.cc",
        "items.h",
        "rules.cc",
        "tile_search.cc",
        "tile_search.h",
        "tiler.cc",
    ],
    hdrs = [
        "copies.h",
        "rules.h",
        "schedule.h",
        "tilers.h",
    ],
    deps = [
        ":depthwise_geometry",
        ":geometry",
        "//tiling/cuda:tilers",
    ],
)
