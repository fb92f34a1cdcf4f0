"""Links the libraries that blockyard ships, so that installing only copies them."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_common")

def _link_name(ctx):
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = ctx.file.library)
    return DefaultInfo(files = depset([link]), runfiles = ctx.runfiles([link, ctx.file.library]))

link_name = rule(
    implementation = _link_name,
    doc = "A link to a shared library, under the name that the linker's -l looks for.",
    attrs = {"library": attr.label(allow_single_file = True)},
)

def shared_library(name, deps, linkopts):
    """Makes NAME.0, which exports what the package's exports.lds lists, and the link NAME.

    Args:
      name: Such as libblockyard.so.
      deps: The libraries that go into it, or that it loads.
      linkopts: More flags for the linker.
    """

    # The number changes only if a release breaks the ABI.
    soname = name + ".0"
    cc_binary(
        name = soname,
        additional_linker_inputs = ["exports.lds"],
        linkopts = ["-Wl,-soname," + soname, "-Wl,--version-script=$(location exports.lds)"] + linkopts,
        linkshared = True,
        visibility = ["//visibility:public"],
        deps = deps,
    )
    link_name(name = name, library = soname, visibility = ["//visibility:public"])

def _static_library(ctx):
    context = cc_common.merge_linking_contexts(
        linking_contexts = [dep[CcInfo].linking_context for dep in ctx.attr.deps],
    )
    objects = []
    archives = []
    for linker_input in context.linker_inputs.to_list():
        archives += linker_input.additional_inputs
        for library in linker_input.libraries:
            objects += library.pic_objects or library.objects
    toolchain = find_cpp_toolchain(ctx)
    output = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run(
        executable = ctx.executable._script,
        arguments = [ctx.actions.args().add(output).add_all(objects + archives)],
        env = {
            "AR": toolchain.ar_executable,
            "LD": toolchain.ld_executable,
            "NM": toolchain.nm_executable,
            "OBJCOPY": toolchain.objcopy_executable,
        },
        inputs = depset(objects + archives, transitive = [toolchain.all_files]),
        outputs = [output],
        mnemonic = "StaticLibrary",
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([output]))

static_library = rule(
    implementation = _static_library,
    doc = "An archive that holds `deps` and all that they need, and shows only the C API.",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_script": attr.label(
            default = "//api:merge_objects",
            allow_single_file = True,
            executable = True,
            cfg = "exec",
        ),
    },
    toolchains = use_cpp_toolchain(),
)
