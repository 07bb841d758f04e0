load("@com_google_protobuf//bazel:cc_proto_library.bzl", "cc_proto_library")
load("@com_google_protobuf//bazel:proto_library.bzl", "proto_library")

package(default_visibility = ["//visibility:public"])

SCHEMAS = {
    "conv_problem": [":tensor_proto"],
    "conv_tiling": [],
    "device": ["@com_google_protobuf//:any_proto"],
    "normalization": [
        ":conv_problem_proto",
        ":tensor_proto",
    ],
    "plan": [
        ":device_proto",
        "@com_google_protobuf//:any_proto",
    ],
    "signature": [":tensor_proto"],
    "tensor": [],
    "tuning": [":device_proto"],
}

[
    proto_library(
        name = name + "_proto",
        srcs = [name + ".proto"],
        deps = deps,
    )
    for name, deps in SCHEMAS.items()
]

[
    cc_proto_library(
        name = name + "_cc_proto",
        deps = [name + "_proto"],
    )
    for name in SCHEMAS
]
