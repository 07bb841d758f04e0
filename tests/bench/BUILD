load("//third_party:cc.bzl", "cc_binary")

exports_files(["layers.tsv"])

cc_binary(
    name = "host_benchmark",
    srcs = ["host_benchmark.cc"],
    data = ["layers.tsv"],
    deps = [
        "//:haloconv",
        "//ops/conv/cuda:planning_plugin",
        "//tools:layer_table",
        "@com_google_benchmark//:benchmark",
    ],
)

cc_binary(
    name = "onednn_peer",
    srcs = ["onednn_peer.cc"],
    deps = [
        "//tools:layer_table",
        "//tools:workload",
        "@onednn",
    ],
)
