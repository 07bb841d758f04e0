load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

# Fast in a consumer's debug build too.
OPTIMIZED = [
    "-O2",
    "-ftree-vectorize",
]

PER_TARGET = [
    "copy",
    "epilogue",
    "instruction_set",
    "microkernel",
    "strips",
    "transforms",
]

cc_library(
    name = "instruction_set",
    srcs = [name + ".cc" for name in PER_TARGET] + ["targets.h"],
    hdrs = [name + ".h" for name in PER_TARGET],
    copts = OPTIMIZED + ["-ffp-contract=off"],
    textual_hdrs = ["vectors-inl.h"],
    deps = [
        "//tiling/cpu:geometry",
        "@highway//:hwy",
    ],
)

cc_library(
    name = "kernels",
    srcs = [
        "cancellation.h",
        "direct.cc",
        "finisher.cc",
        "finisher.h",
        "pack.cc",
        "prefetcher.h",
        "repair.cc",
        "repair.h",
        "slab_worker.h",
        "sliding.cc",
        "sliding_rows.h",
        "staging.cc",
        "staging.h",
        "tap_lists.h",
        "tile_transform.h",
        "weight_gradient.cc",
        "weight_gradient_worker.h",
        "winograd.cc",
        "winograd_gradient.cc",
    ],
    hdrs = [
        "item_queue.h",
        "job.h",
        "kernels.h",
        "pack.h",
    ],
    copts = OPTIMIZED,
    deps = [
        ":instruction_set",
        "//ops/conv:lowered_call",
        "@highway//:hwy",
    ],
)

cc_library(
    name = "steps",
    srcs = ["steps.cc"],
    hdrs = ["steps.h"],
    copts = OPTIMIZED,
    deps = [
        ":instruction_set",
        "//ops/conv:steps",
    ],
)

cc_library(
    name = "linked",
    srcs = ["linked.cc"],
    deps = [
        ":kernels",
        ":steps",
        "//ops:core",
        "//ops/conv:kernel",
        "//platform/cpu:threads",
        "//tiling/cpu:tilers",
        "@highway//:hwy",
    ],
    alwayslink = True,
)
