"""Runs a script with its data. Bazel 9 has no sh_binary without another module."""

def _script(ctx):
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = ctx.file.src, is_executable = True)
    return DefaultInfo(executable = link, runfiles = ctx.runfiles(ctx.files.data))

script = rule(
    implementation = _script,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = True),
    },
    executable = True,
)
