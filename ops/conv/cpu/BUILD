load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(
    name = "kernels",
    srcs = [
        "kernels.cc",
        "prefetcher.h",
    ],
    hdrs = ["kernels.h"],
    # Fast in a consumer's debug build too.
    copts = ["-O2"],
    textual_hdrs = glob(["*-inl.h"]),
    deps = [
        "//ops/conv:lowered_call",
        "//tiling/cpu:geometry",
        "@highway//:hwy",
    ],
)

cc_library(
    name = "linked",
    srcs = ["linked.cc"],
    deps = [
        ":kernels",
        "//ops:core",
        "//ops/conv:kernel",
        "//platform/cpu:threads",
        "//tiling/cpu:tilers",
        "@highway//:hwy",
    ],
    alwayslink = True,
)
