load("//third_party:cc.bzl", "cc_library")

cc_library(
    name = "cuda",
    srcs = ["tensor_map.cc"],
    hdrs = [
        "runtime.h",
        "tensor_map.h",
    ],
    visibility = ["//:above_platform"],
    deps = [
        "//platform:status",
        "@com_google_absl//absl/types:span",
        "@haloconv_cuda_toolkit//:runtime",
    ],
)
