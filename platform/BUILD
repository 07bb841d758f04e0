load("//third_party:cc.bzl", "cc_library")

# Public, because tiling/ and the plugin helper are built on it.
package(default_visibility = ["//visibility:public"])

# Free of protobuf and Abseil, for device code.
cc_library(
    name = "basics",
    hdrs = [
        "arithmetic.h",
        "dtype.h",
    ],
    deps = ["@dlpack"],
)

cc_library(
    name = "element",
    hdrs = ["element.h"],
    deps = [
        ":basics",
        "@highway//:hwy",
    ],
)

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = [
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "tensor_view",
    srcs = [
        "overlap.cc",
        "tensor_view.cc",
    ],
    hdrs = [
        "dims.h",
        "overlap.h",
        "tensor_view.h",
        "window.h",
    ],
    deps = [
        ":basics",
        ":status",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "stored_devices",
    srcs = ["stored_devices.cc"],
    hdrs = ["stored_devices.h"],
    deps = ["//proto:device_cc_proto"],
)

cc_library(
    name = "shared_library",
    srcs = ["shared_library.cc"],
    hdrs = ["shared_library.h"],
    linkopts = ["-ldl"],
    visibility = ["//:above_platform"],
    deps = [":status"],
)
