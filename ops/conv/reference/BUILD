load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "reference",
    hdrs = ["reference.h"],
    deps = ["//tiling:lowering"],
)

cc_library(
    name = "host_reference",
    srcs = ["host_reference.cc"],
    hdrs = ["host_reference.h"],
    deps = [
        ":reference",
        "//platform:element",
    ],
)

cc_library(
    name = "kernel",
    srcs = ["reference_kernel.cc"],
    hdrs = ["reference_kernel.h"],
    deps = [
        ":host_reference",
        "//ops/conv:kernel",
    ],
)
