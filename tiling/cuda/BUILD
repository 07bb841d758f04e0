load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "geometry",
    hdrs = [
        "depthwise_geometry.h",
        "flattening.h",
        "formats.h",
        "gather_geometry.h",
        "halo_geometry.h",
        "reshaping.h",
        "source_copy.h",
        "weights.h",
    ],
    deps = ["//tiling:lowering"],
)

# Apart, so that a change to these does not recompile the slowest kernels.
cc_library(
    name = "segment_geometry",
    hdrs = [
        "banded_geometry.h",
        "segments.h",
        "thin_geometry.h",
    ],
    deps = ["//tiling:lowering"],
)

cc_library(
    name = "depthwise_3x3_geometry",
    hdrs = ["depthwise_3x3_geometry.h"],
    deps = [":geometry"],
)

cc_library(
    name = "tilers",
    srcs = [
        "banded_cost.cc",
        "banded_cost.h",
        "banded_tiler.cc",
        "copy_rules.cc",
        "depthwise_3x3_tiler.cc",
        "depthwise_tiler.cc",
        "gather_tiler.cc",
        "halo_cost.cc",
        "halo_cost.h",
        "halo_rules.cc",
        "halo_shapes.cc",
        "halo_shapes.h",
        "halo_tiler.cc",
        "thin_tiler.cc",
    ],
    hdrs = [
        "copy_rules.h",
        "costs.h",
        "halo_rules.h",
        "tilers.h",
    ],
    deps = [
        ":depthwise_3x3_geometry",
        ":geometry",
        ":segment_geometry",
        "//tiling:tiler",
        "@com_google_absl//absl/functional:function_ref",
    ],
)
