load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//:above_tiling"])

config_setting(
    name = "with_cuda",
    define_values = {"haloconv_cuda": "1"},
)

cc_library(
    name = "layer_table",
    srcs = ["layer_table.cc"],
    hdrs = ["layer_table.h"],
    deps = ["//ops/conv:problem"],
)

cc_library(
    name = "workload",
    srcs = ["workload.cc"],
    hdrs = ["workload.h"],
    deps = ["//tools/conformance"],
)

cc_library(
    name = "commands",
    srcs = [
        "check_command.cc",
        "choices.cc",
        "list_command.cc",
        "plan_command.cc",
        "progress.h",
        "run_command.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":layer_table",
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

# What goes where in the archive.
BUNDLE = {
    "//examples/plugin:pooling": "examples/",
    "//tests/conformance:gpu_tests": "tests/",
    "//ops/conv/cuda:haloconv_cuda": "bin/haloconv_plugins/",
    "//tests/bench:layers.tsv": "tests/",
    ":haloconv_without_cuda": "bin/haloconv",
}

# For a GPU machine that has no Bazel.
genrule(
    name = "bundle",
    testonly = True,
    srcs = BUNDLE.keys(),
    outs = ["haloconv.tar.gz"],
    cmd = " ".join([
        "$(location make_bundle.sh) $@",
        "$(location @haloconv_programs//:patchelf) $(location @haloconv_programs//:strip)",
    ] + ["{}=$(location {})".format(place, label) for label, place in BUNDLE.items()]),
    tools = [
        "make_bundle.sh",
        "@haloconv_programs//:patchelf",
        "@haloconv_programs//:strip",
    ],
)
