load("//third_party:cc.bzl", "cc_library")

cc_library(
    name = "conformance",
    srcs = [
        "conformance.cc",
        "draw.cc",
        "draw_fusion.cc",
        "draw_fusion.h",
        "mirrored_tensor.cc",
        "oracle.cc",
        "trial.cc",
        "trial.h",
    ],
    hdrs = [
        "conformance.h",
        "draw.h",
        "error_meter.h",
        "mirrored_tensor.h",
        "oracle.h",
    ],
    # A plugin's own tests may use it.
    visibility = ["//visibility:public"],
    deps = [
        "//:haloconv",
        "//ops/conv:steps",
        "//ops/conv/reference:host_reference",
        "//platform/cpu:threads",
    ],
)
