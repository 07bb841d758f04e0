load("//third_party:cc.bzl", "cc_library")

# Public, so that a plugin can reuse the shape rules, the lowerings and the tiling schema.
package(default_visibility = ["//visibility:public"])

# Free of protobuf and Abseil, for device code.
cc_library(
    name = "lowering",
    hdrs = [
        "conv_shape.h",
        "fusion.h",
        "layout.h",
        "lowering.h",
        "slabs.h",
        "tiling.h",
        "windows.h",
    ],
    deps = ["//platform:basics"],
)

# Likewise. Apart, so that a change to it recompiles few kernels.
cc_library(
    name = "steps",
    hdrs = ["steps.h"],
    deps = [":lowering"],
)

cc_library(
    name = "staging",
    srcs = ["staging.cc"],
    hdrs = ["staging.h"],
    deps = [
        ":shape_rules",
        "//proto:device_cc_proto",
    ],
)

cc_library(
    name = "shape_rules",
    srcs = [
        "fusion_rules.cc",
        "fusion_rules.h",
        "shape_rules.cc",
        "step_rules.cc",
    ],
    hdrs = [
        "shape_rules.h",
        "step_rules.h",
    ],
    deps = [
        ":lowering",
        ":steps",
        "//platform:status",
        "//platform:tensor_view",
        "//proto:conv_problem_cc_proto",
    ],
)

cc_library(
    name = "tiler",
    srcs = ["tiling_proto.cc"],
    hdrs = [
        "tiler.h",
        "tiling_proto.h",
    ],
    deps = [
        ":lowering",
        "//platform:status",
        "//proto:conv_tiling_cc_proto",
        "//proto:device_cc_proto",
        "@com_google_absl//absl/types:span",
    ],
)
