load("@com_google_protobuf//bazel:cc_proto_library.bzl", "cc_proto_library")
load("@com_google_protobuf//bazel:proto_library.bzl", "proto_library")
load("@haloconv//ops:plugin.bzl", "haloconv_plugin")

package(default_visibility = ["//visibility:public"])

exports_files(["problem.txtpb"])

proto_library(
    name = "max_pool_proto",
    srcs = ["max_pool.proto"],
)

cc_proto_library(
    name = "max_pool_cc_proto",
    deps = [":max_pool_proto"],
)

haloconv_plugin(
    name = "pooling",
    srcs = ["max_pool.cc"],
    deps = [
        ":max_pool_cc_proto",
        "@haloconv//ops:plugin",
        "@haloconv//tiling:shape_rules",
    ],
)
