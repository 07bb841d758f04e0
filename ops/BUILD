load("//third_party:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["plugin.lds"])

cc_library(
    name = "plugin_abi",
    hdrs = ["plugin_abi.h"],
    deps = ["@dlpack"],
)

# For plugins written in C++.
cc_library(
    name = "plugin",
    hdrs = [
        "host_device.h",
        "plugin.h",
    ],
    deps = [
        ":plugin_abi",
        "//platform:basics",
        "//platform:status",
        "//proto:device_cc_proto",
        "//proto:signature_cc_proto",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/types:span",
        "@com_google_protobuf//:protobuf",
    ],
)

# The core. It knows nothing of convolution.
cc_library(
    name = "core",
    srcs = [
        "catalog.cc",
        "device.cc",
        "operands.cc",
        "operator.cc",
        "plan_cache.cc",
        "registry.cc",
        "registry_planning.cc",
        "reply.cc",
        "reply.h",
        "schemas.cc",
        "text_file.cc",
        "text_format.cc",
        "tuning.cc",
        "tuning_file.cc",
    ],
    hdrs = [
        "catalog.h",
        "device.h",
        "operands.h",
        "operator.h",
        "plan_cache.h",
        "registry.h",
        "schemas.h",
        "text_file.h",
        "text_format.h",
        "tuning.h",
        "tuning_file.h",
    ],
    visibility = ["//:above_tiling"],
    deps = [
        ":plugin_abi",
        "//platform:shared_library",
        "//platform:status",
        "//platform:tensor_view",
        "//platform/cpu:threads",
        "//proto:plan_cc_proto",
        "//proto:signature_cc_proto",
        "//proto:tuning_cc_proto",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/container:flat_hash_set",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@com_google_protobuf//:protobuf",
    ],
)
