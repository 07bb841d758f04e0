load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "many_shapes",
    srcs = ["many_shapes.cc"],
    deps = [
        "@com_google_absl//absl/strings:str_format",
        "@haloconv",
    ],
)

cc_binary(
    name = "many_shapes_cuda",
    srcs = ["many_shapes.cc"],
    deps = [
        "@com_google_absl//absl/strings:str_format",
        "@haloconv//:cuda",
    ],
)
