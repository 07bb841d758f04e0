load("//third_party:cc.bzl", "cc_test")

cc_test(
    name = "operator_test",
    size = "small",
    srcs = ["operator_test.cc"],
    deps = ["//tests:support"],
)

cc_test(
    name = "registry_test",
    size = "small",
    srcs = ["registry_test.cc"],
    data = [
        "//examples/plugin:pooling",
        "//tests/plugins:plain_c",
    ],
    deps = ["//tests:support"],
)

cc_test(
    name = "tuning_test",
    size = "small",
    srcs = ["tuning_test.cc"],
    data = [
        "//examples/plugin:pooling",
        "//tests/plugins:scripted",
    ],
    deps = [
        "//tests:support",
        "//tools/conformance",
    ],
)

cc_test(
    name = "endurance_test",
    size = "small",
    srcs = ["endurance_test.cc"],
    data = [
        "//examples/plugin:pooling",
        "//tests/plugins:plain_c",
    ],
    deps = ["//tests:support"],
)
