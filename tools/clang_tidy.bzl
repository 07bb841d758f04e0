"""Runs clang-tidy as build actions, so that the disk cache remembers clean files."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_TIDY = """
"$1/bin/clang-tidy" --quiet --config-file=.clang-tidy "${@:3}" >"$2" 2>&1 || { cat "$2"; exit 1; }
"""

# Clang stores absolute paths in a precompiled header, and each action has a sandbox of its own.
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "PWD": "/proc/self/cwd"}

_PrecompiledInfo = provider("Clang's form of a precompiled_header.", fields = ["file", "header"])

def _flags(ctx, context, standard):
    flags = ctx.actions.args()
    flags.add_all([standard, "-DNDEBUG", "-Wreserved-identifier"])
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.defines, format_each = "-D%s")
    return flags

def _precompile(target, ctx):
    context, header = target[CcInfo].compilation_context, ctx.rule.file.src
    output = ctx.actions.declare_file(header.basename + ".pch")
    ctx.actions.run(
        executable = ctx.attr.linters + "/bin/clang",
        arguments = [_flags(ctx, context, "-std=c++23"), "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"] +
                    ["-c", "-xc++-header", header.path, "-o", output.path],
        env = _ENVIRONMENT,
        inputs = depset([header], transitive = [context.headers]),
        outputs = [output],
        mnemonic = "PrecompileHeader",
    )
    return _PrecompiledInfo(file = output, header = header)

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind == "precompiled_header":
        return [_precompile(target, ctx)]
    if CcInfo not in target:
        return []
    deps = getattr(ctx.rule.attr, "implementation_deps", []) + getattr(ctx.rule.attr, "deps", [])
    precompiled = [dep for dep in deps if _PrecompiledInfo in dep]
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [each[CcInfo].compilation_context for each in [target] + precompiled],
    )
    own = getattr(ctx.rule.files, "srcs", [])
    reports = []
    for source in own:
        if not source.is_source or source.extension not in ("c", "cc"):
            continue
        report = ctx.actions.declare_file("{}.tidy/{}.txt".format(target.label.name, source.basename))
        flags = _flags(ctx, context, "-std=c++23" if source.extension == "cc" else "-std=c23")
        flags.add_all(target[CcInfo].compilation_context.local_defines, format_each = "-D%s")
        inputs = own + [ctx.file._config]
        for dep in precompiled:
            flags.add("-include-pch", dep[_PrecompiledInfo].file)
            inputs += [dep[_PrecompiledInfo].file, dep[_PrecompiledInfo].header]
        ctx.actions.run_shell(
            command = _TIDY,
            arguments = [ctx.attr.linters, report.path, source.path, "--", flags],
            env = _ENVIRONMENT,
            inputs = depset(inputs, transitive = [context.headers]),
            outputs = [report],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(tidy = depset(reports))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attr_aspects = ["deps", "implementation_deps"],
    attrs = {
        "linters": attr.string(doc = "The prefix that holds clang-tidy."),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
)
