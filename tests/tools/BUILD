load("//third_party:cc.bzl", "cc_test")

cc_test(
    name = "error_meter_test",
    size = "small",
    srcs = ["error_meter_test.cc"],
    deps = [
        "//tests:support",
        "//tools/conformance",
    ],
)

cc_test(
    name = "layer_table_test",
    size = "small",
    srcs = ["layer_table_test.cc"],
    deps = [
        "//tests:support",
        "//tools:layer_table",
    ],
)

cc_test(
    name = "tuner_test",
    size = "small",
    srcs = ["tuner_test.cc"],
    data = ["//tests/plugins:scripted"],
    deps = [
        "//tests:support",
        "//tools:tuner",
    ],
)

# buildifier: disable=native-sh-test
sh_test(
    name = "command_line_test",
    size = "small",
    srcs = ["command_line_test.sh"],
    data = [
        "//examples/plugin:pooling",
        "//examples/plugin:problem.txtpb",
        "//tests/bench:layers.tsv",
        "//tests/plugins:plain_c",
        "//tests/plugins:scripted",
        "//tests/plugins:simulated",
        "//tools:haloconv",
    ],
)
