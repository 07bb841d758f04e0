load("//third_party:cc.bzl", "cc_test")

cc_test(
    name = "tensor_view_test",
    size = "small",
    srcs = ["tensor_view_test.cc"],
    deps = [
        "//tests:support",
        "//tools/conformance",
    ],
)
