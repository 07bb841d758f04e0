load("//third_party:cc.bzl", "cc_test")

[
    cc_test(
        name = source.removesuffix(".cc"),
        size = "small",
        srcs = [source],
        deps = [
            "//ops/conv/cuda:planning_plugin",
            "//tests:support",
            "//tiling/cpu:tilers",
            "//tiling/cuda:tilers",
            "//tiling/cuda/gradient:tilers",
            "//tools/conformance",
        ],
    )
    for source in glob(["*_test.cc"])
]
