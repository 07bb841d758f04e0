load("//third_party:cc.bzl", "cc_test")

cc_test(
    name = "tiler_test",
    size = "small",
    srcs = ["tiler_test.cc"],
    deps = [
        "//tests:support",
        "//tiling/cuda/gradient:tilers",
        "//tools/conformance",
    ],
)
