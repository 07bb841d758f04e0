load("//third_party:cc.bzl", "cc_library")

cc_library(
    name = "support",
    testonly = True,
    hdrs = ["support.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:haloconv",
        "@com_google_googletest//:gtest_main",
    ],
)
