"""Relocatable archives of built files."""

def relocatable_archive(name, out, contents, **kwargs):
    """A .tar.gz with one folder, haloconv/, that needs nothing of the toolchain.

    Args:
      name: The target's name.
      out: The archive's file name.
      contents: For each label, its path in the folder. A path that ends in / keeps the file's name.
      **kwargs: Passed to the genrule.
    """
    tools = ["//tools:stage_files.sh", "@haloconv_programs//:patchelf", "@haloconv_programs//:strip"]
    places = ["{}=$(location {})".format(place, label) for label, place in contents.items()]
    native.genrule(
        name = name,
        srcs = contents.keys(),
        outs = [out],
        cmd = " && ".join([
            "stage=$$(mktemp -d)",
            "$(location {}) $$stage/haloconv $(location {}) $(location {}) ".format(*tools) + " ".join(places),
            "tar --create --gzip --file=$@ --directory=$$stage --sort=name --mtime=@315532800 --owner=0 --group=0 haloconv",
            "rm -r $$stage",
        ]),
        tools = tools,
        **kwargs
    )
