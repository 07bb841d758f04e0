load("//third_party:cc.bzl", "cc_test")

exports_files(["v1/plain_c.c"])

cc_test(
    name = "formats_test",
    size = "small",
    srcs = ["formats_test.cc"],
    data = glob(["v1/*"]),
    deps = [
        "//tests:support",
        "//tiling/cpu:tilers",
        "//tiling/cuda:tilers",
        "//tiling/cuda/gradient:tilers",
    ],
)
