workspace(name = "haloconv")

load("//third_party:deps.bzl", "haloconv_deps", "haloconv_development_deps")

haloconv_deps()

haloconv_development_deps()
