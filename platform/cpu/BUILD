load("//third_party:cc.bzl", "cc_library")

cc_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    visibility = ["//:above_platform"],
    deps = [
        "@com_google_absl//absl/functional:function_ref",
        "@onetbb//:tbb",
    ],
)
