load("@com_google_protobuf//bazel:cc_proto_library.bzl", "cc_proto_library")
load("@com_google_protobuf//bazel:proto_library.bzl", "proto_library")
load("//third_party:cc.bzl", "cc_binary", "cc_library", "cc_test")

proto_library(
    name = "script_proto",
    srcs = ["script.proto"],
    deps = [
        "//proto:device_proto",
        "//proto:signature_proto",
    ],
)

cc_proto_library(
    name = "script_cc_proto",
    deps = [":script_proto"],
)

cc_library(
    name = "targets",
    srcs = [
        "boundary_target.cc",
        "mutate.cc",
        "plans.cc",
        "plans.h",
        "text_targets.cc",
    ],
    hdrs = ["target.h"],
    deps = [
        ":script_cc_proto",
        "//ops/conv/cuda:planning_plugin",
        "//proto:conv_tiling_cc_proto",
        "//tiling:staging",
        "//tools:layer_table",
        "//tools:workload",
    ],
)

cc_library(
    name = "hooks",
    srcs = ["fuzzer.cc"],
    deps = [":targets"],
    alwayslink = True,
)

# Needs Clang: see run.sh.
cc_binary(
    name = "fuzzer",
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":hooks"],
)

cc_test(
    name = "replay_test",
    size = "medium",
    srcs = ["replay_test.cc"],
    data = glob(["findings/*"]),
    deps = [
        ":targets",
        "//tests:support",
    ],
)
