"""Runs clang-tidy as build actions, so that the disk cache remembers clean files."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_TIDY = """
"$1/bin/clang-tidy" --quiet --config-file=.clang-tidy "${@:3}" >"$2" 2>&1 || { cat "$2"; exit 1; }
"""

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target:
        return []
    context = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.local_defines, format_each = "-D%s")
    own = getattr(ctx.rule.files, "srcs", [])
    reports = []
    for source in own:
        if not source.is_source or source.extension not in ("c", "cc"):
            continue
        report = ctx.actions.declare_file("{}.tidy/{}.txt".format(target.label.name, source.basename))
        standard = "-std=c++23" if source.extension == "cc" else "-std=c23"
        ctx.actions.run_shell(
            command = _TIDY,
            arguments = [ctx.attr.linters, report.path, source.path, "--", standard, "-DNDEBUG", flags],
            env = {"PATH": "/usr/bin:/bin"},
            inputs = depset(own + [ctx.file._config], transitive = [context.headers]),
            outputs = [report],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(tidy = depset(reports))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "linters": attr.string(doc = "The prefix that holds clang-tidy."),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
)
