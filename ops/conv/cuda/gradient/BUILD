load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:above_tiling"])

cc_library(name = "runners")
