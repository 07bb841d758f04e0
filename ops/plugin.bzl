"""Builds a plugin that haloconv can load at run time."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

def haloconv_plugin(name, deps = [], linkopts = [], **kwargs):
    """Makes lib<name>.so from sources that define HaloconvGetPlugin.

    Args:
      name: The target's name.
      deps: For C++, add @haloconv//ops:plugin. The C header is always there.
      linkopts: Further linker flags.
      **kwargs: Passed to cc_binary.
    """
    exports = Label(":plugin.lds")
    cc_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = linkopts + ["-Wl,--version-script=$(location {})".format(exports), "-Wl,-z,defs"],
        linkshared = True,
        linkstatic = True,
        deps = deps + [Label(":plugin_abi")],
        **kwargs
    )
