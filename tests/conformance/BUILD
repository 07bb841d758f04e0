load("//third_party:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = ["//tools:__pkg__"])

BACK_ENDS = {
    "cpu": ([], []),
    "cuda": (
        [
            "halo_forms_test.cc",
            "streams_test.cc",
            "weight_gradient_test.cc",
        ],
        [
            "//:cuda",
            "//tools:layer_table",
        ],
    ),
}

[
    cc_library(
        name = kind + "_cases",
        testonly = True,
        srcs = sources + [
            "contract_test.cc",
            "kernels_test.cc",
            "on_device.h",
        ],
        local_defines = ['HALOCONV_DEVICE_KIND=\\"{}\\"'.format(kind)],
        deps = deps + [
            "//tests:support",
            "//tools:workload",
        ],
        alwayslink = True,
    )
    for kind, (sources, deps) in BACK_ENDS.items()
]

[
    cc_test(
        name = kind + "_test",
        size = "medium",
        deps = [kind + "_cases"],
    )
    for kind in BACK_ENDS
]

# For the archive, which cannot depend on a test rule.
cc_binary(
    name = "gpu_tests",
    testonly = True,
    deps = [":cuda_cases"],
)

cc_test(
    name = "faulty_kernels_test",
    size = "small",
    srcs = ["faulty_kernels_test.cc"],
    deps = [
        "//ops/conv/reference:kernel",
        "//tests:support",
        "//tools/conformance",
    ],
)
