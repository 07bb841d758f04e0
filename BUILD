load("@rules_cc//cc:defs.bzl", "cc_library")

exports_files([
    ".clang-tidy",
])

# The core and the CPU back end.
cc_library(
    name = "haloconv",
    hdrs = ["haloconv.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//ops:core",
        "//ops/conv:linked",
        "//ops/conv:problem",
        "//ops/conv/cpu:linked",
        "//platform:stored_devices",
        "//proto:normalization_cc_proto",
    ],
)

# Links the CUDA back end in. //ops/conv/cuda:haloconv_cuda is the same as a loadable plugin.
cc_library(
    name = "cuda",
    visibility = ["//visibility:public"],
    deps = [
        ":haloconv",
        "//ops/conv/cuda:linked",
    ],
)

package_group(
    name = "above_tiling",
    packages = [
        "//",
        "//ops/...",
        "//python/...",
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "above_platform",
    includes = [":above_tiling"],
    packages = [
        "//platform/...",
        "//tiling/...",
    ],
)
