load("//ops:plugin.bzl", "haloconv_plugin")

package(default_visibility = ["//tests:__subpackages__"])

haloconv_plugin(
    name = "simulated",
    testonly = True,
    srcs = ["simulated.cc"],
    deps = [
        "//ops/conv:kernel",
        "//platform:element",
    ],
)

haloconv_plugin(
    name = "plain_c",
    testonly = True,
    srcs = ["//tests/formats:v1/plain_c.c"],
)

haloconv_plugin(
    name = "scripted",
    testonly = True,
    srcs = ["scripted.cc"],
    deps = ["//ops/conv/reference:kernel"],
)
