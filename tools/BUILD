load("//third_party:cc.bzl", "cc_binary", "cc_library")
load(":archive.bzl", "relocatable_archive")

package(default_visibility = ["//:above_tiling"])

config_setting(
    name = "with_cuda",
    define_values = {"haloconv_cuda": "1"},
)

cc_library(
    name = "layer_table",
    srcs = ["layer_table.cc"],
    hdrs = ["layer_table.h"],
    deps = [
        "//ops/conv:problem",
        "//tiling:shape_rules",
    ],
)

cc_library(
    name = "workload",
    srcs = [
        "expectation.cc",
        "workload.cc",
    ],
    hdrs = [
        "expectation.h",
        "workload.h",
    ],
    deps = ["//tools/conformance"],
)

cc_library(
    name = "tuner",
    srcs = ["tuner.cc"],
    hdrs = ["tuner.h"],
    visibility = ["//visibility:public"],
    deps = [":workload"],
)

cc_library(
    name = "commands",
    srcs = [
        "check_command.cc",
        "choices.cc",
        "list_command.cc",
        "plan_command.cc",
        "progress.h",
        "reporting.cc",
        "run_command.cc",
        "tune_command.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":layer_table",
        ":tuner",
        ":workload",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    # Parsing flags needs no speed, and CLI11 is slow to optimize fully.
    copts = ["-O1"],
    deps = [
        ":commands",
        "//ops/conv/cuda:planning_plugin",
        "@cli11",
    ],
)

cc_binary(
    name = "haloconv",
    visibility = ["//visibility:public"],
    deps = [":main"] + select({
        ":with_cuda": ["//:cuda"],
        "//conditions:default": [],
    }),
)

# For the archive and the wheel, which put the CUDA plugin beside it.
cc_binary(
    name = "haloconv_without_cuda",
    deps = [":main"],
)

exports_files(["stage_files.sh"])

# For a GPU machine that has no Bazel.
relocatable_archive(
    name = "bundle",
    testonly = True,
    out = "haloconv.tar.gz",
    contents = {
        ":haloconv_without_cuda": "bin/haloconv",
        "//examples/plugin:pooling": "examples/",
        "//ops/conv/cuda:haloconv_cuda": "bin/haloconv_plugins/",
        "//tests/bench:layers.tsv": "tests/",
        "//tests/conformance:gpu_tests": "tests/",
    },
)
