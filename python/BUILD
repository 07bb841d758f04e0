load("//third_party:cc.bzl", "cc_binary")
load("//tools:archive.bzl", "relocatable_archive")

# Python 3.11 imports the first, and later ones the second.
MODULES = {
    "_native.abi3.so": "python312",
    "_native.cpython-311-x86_64-linux-gnu.so": "python311",
}

[
    cc_binary(
        name = module,
        srcs = glob([
            "native/*.cc",
            "native/*.h",
        ]),
        additional_linker_inputs = ["native/exports.lds"],
        copts = ["-fvisibility=hidden"],
        linkopts = ["-Wl,--version-script=$(location native/exports.lds)"],
        linkshared = True,
        deps = [
            "//:haloconv",
            "//tiling:shape_rules",
            "//tools:tuner",
            "@nanobind//:" + python,
        ],
    )
    for module, python in MODULES.items()
]

relocatable_archive(
    name = "package",
    out = "package.tar.gz",
    contents = {module: "./" for module in MODULES} | {
        source: source.removeprefix("haloconv/")
        for source in glob([
            "haloconv/**/*.py",
            "haloconv/*.pyi",
            "haloconv/*.typed",
        ])
    } | {
        "//ops/conv/cuda:haloconv_cuda": "haloconv_plugins/",
        "//tools:haloconv_without_cuda": "haloconv",
    },
)

# `./bazelw run //python:wheel` leaves a wheel in dist/, or in the folder that follows `--`.
# buildifier: disable=native-sh-binary
sh_binary(
    name = "wheel",
    srcs = ["wheel.sh"],
    data = [
        "make_wheel.py",
        ":package",
    ],
)
