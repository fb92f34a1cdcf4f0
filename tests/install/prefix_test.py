#!/usr/bin/env python3
"""Installs into a relative prefix with a space, moves it, and uses it from outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

RUNFILES = Path.cwd()
SCRATCH = Path(tempfile.mkdtemp()).resolve()
PREFIX = SCRATCH / "moved prefix"
LIB = PREFIX / "lib"
LIBRARIES = ["libblockyard.so", "libblockyard_thc.so", "libmem.so"]
CMAKE_OUTPUT = "1000 allocations, at most 1048576 bytes at once\n"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "BLOCKYARD_CONF": "driver:simulated",
    "PKG_CONFIG_PATH": str(LIB / "pkgconfig"),
    "CMAKE_PREFIX_PATH": str(PREFIX),
}


def run(*command, environment=ENVIRONMENT, succeeds=True):
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == succeeds, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout if succeeds else result.stderr


def install(prefix, succeeds=True):
    environment = {**os.environ, "BUILD_WORKING_DIRECTORY": str(SCRATCH)}
    return run(RUNFILES / "install", prefix, environment=environment, succeeds=succeeds)


def copy_example(name):
    return shutil.copytree(RUNFILES / "examples" / name, SCRATCH / name)


def cmake_project(name, *lines):
    """Builds the CMake example's program, with `lines` to link it."""
    source = shutil.copytree(RUNFILES / "examples/cmake", SCRATCH / name)
    start = ["cmake_minimum_required(VERSION 3.21)", "project(example CXX)"]
    start += ["set(CMAKE_CXX_STANDARD 17)", "find_package(blockyard REQUIRED)"]
    text = "\n".join([*start, "add_executable(example main.cc)", *lines])
    (source / "CMakeLists.txt").write_text(text)
    run("cmake", "-S", source, "-B", source / "build")
    run("cmake", "--build", source / "build")
    return source


def setUpModule():
    unittest.addModuleCleanup(shutil.rmtree, SCRATCH)
    install("first prefix")
    install("first prefix")  # Over an earlier one.
    (SCRATCH / "first prefix").rename(PREFIX)


class PrefixTest(unittest.TestCase):
    def test_the_cmake_example_runs(self):
        source = copy_example("cmake")
        run("cmake", "-S", source, "-B", source / "build")
        run("cmake", "--build", source / "build")
        self.assertEqual(run(source / "build/example"), CMAKE_OUTPUT)

    def test_the_pkg_config_example_runs(self):
        source = copy_example("pkg-config")
        run("make", "-C", source)
        self.assertEqual(run(source / "example"), "there and back\n")

    def test_cmake_accepts_only_versions_that_this_one_satisfies(self):
        version = run("pkg-config", "--modversion", "blockyard").strip()
        requests = {f"{version} EXACT": 1, "0.0.1": 1, "999": 0, f"0...<{version}": 0}
        for index, (request, found) in enumerate(requests.items()):
            source = SCRATCH / f"version{index}"
            source.mkdir()
            (source / "CMakeLists.txt").write_text(
                "cmake_minimum_required(VERSION 3.19)\nproject(probe NONE)\n"
                f"find_package(blockyard {request} QUIET)\n"
                'message(STATUS "found=${blockyard_FOUND}")\n'
            )
            self.assertIn(f"found={found}", run("cmake", "-S", source, "-B", source), request)

    def test_the_headers_include_none_that_was_left_behind(self):
        for header in (PREFIX / "include").iterdir():
            for name in re.findall(r'#include "(.*)"', header.read_text()):
                self.assertTrue((PREFIX / "include" / name).exists(), f"{header.name}: {name}")

    def test_the_pytorch_shim_includes_nothing_that_was_left_behind(self):
        root = PREFIX / "share/blockyard/torch"
        self.assertTrue((root / "api/torch/blockyard_torch.cc").exists())
        for source in root.rglob("*.*"):
            for name in re.findall(r'#include "(.*)"', source.read_text()):
                self.assertTrue((root / name).exists(), f"{source.name}: {name}")

    def test_the_licences_of_what_is_compiled_in_are_there(self):
        text = (PREFIX / "share/doc/blockyard/THIRD_PARTY_LICENSES").read_text()
        self.assertRegex(text, r"(?s)abseil.*Apache License.*Niels Lohmann.*Mark Adler")

    def test_the_libraries_are_versioned(self):
        version = run("pkg-config", "--modversion", "blockyard").strip()
        for name in LIBRARIES:
            self.assertIn(f"soname: [{name}.0]", run("readelf", "--dynamic", LIB / name))
            self.assertEqual((LIB / name).resolve().name, f"{name}.{version}")

    def test_the_libraries_export_the_headers_functions_and_no_others(self):
        code = "".join(header.read_text() for header in (PREFIX / "include").glob("*.h"))
        declaration = r"^(?!typedef)[A-Za-z][\w* ]* (\w+)\("
        declared = set(re.findall(declaration, code, re.MULTILINE))
        symbols = run("nm", "--dynamic", "--defined-only", *(LIB / name for name in LIBRARIES))
        exported = set(re.findall(r"^\w+ [^A] (\S+)$", symbols, re.MULTILINE))
        self.assertEqual([name for name in exported if "@@BLOCKYARD_" not in name], [])
        exported = {name.partition("@")[0] for name in exported}
        # The Python package calls these when BLOCKYARD_LIBRARY names this copy.
        exported = {name for name in exported if not name.startswith("blockyard_internal_")}
        self.assertEqual(exported, declared)

    def test_the_libraries_need_only_the_languages_runtimes(self):
        runtime = r"ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so.*"
        for name in LIBRARIES:
            needed = re.findall(
                r"Shared library: \[(.*)\]", run("readelf", "--dynamic", LIB / name)
            )
            others = [library for library in needed if not re.fullmatch(runtime, library)]
            self.assertEqual(others, [] if name == "libblockyard.so" else ["libblockyard.so.0"])

    def test_a_stripped_copy_that_cmake_bundles_runs(self):
        source = cmake_project(
            "bundle",
            "target_link_libraries(example blockyard::blockyard)",
            "set_target_properties(example PROPERTIES INSTALL_RPATH $ORIGIN)",
            "install(TARGETS example DESTINATION .)",
            "install(IMPORTED_RUNTIME_ARTIFACTS blockyard::blockyard DESTINATION .)",
        )
        bundle = source / "bundle"
        run("cmake", "--install", source / "build", "--prefix", bundle)
        run("strip", bundle / "libblockyard.so.0")
        self.assertIn(str(bundle / "libblockyard.so.0"), run("ldd", bundle / "example"))
        self.assertEqual(run(bundle / "example"), CMAKE_OUTPUT)

    def test_the_static_library_runs_and_shows_only_the_c_api(self):
        source = cmake_project("static", "target_link_libraries(example blockyard::static)")
        self.assertNotIn("blockyard", run("readelf", "--dynamic", source / "build/example"))
        self.assertEqual(run(source / "build/example"), CMAKE_OUTPUT)
        symbols = run("nm", "--extern-only", "--defined-only", LIB / "libblockyard.a")
        names = re.findall(r"^\w+ \w (\S+)$", symbols, re.MULTILINE)
        self.assertIn("blockyard_malloc", names)
        others = [name for name in names if not re.search(r"^blockyard_|\.blockyard$", name)]
        self.assertEqual(others, [])

    def test_a_c_program_links_the_static_library_with_pkg_configs_flags(self):
        flags = shlex.split(run("pkg-config", "--static", "--cflags", "--libs", "blockyard"))
        flags[flags.index("-lblockyard")] = "-l:libblockyard.a"
        run("cc", RUNFILES / "examples/pkg-config/main.c", *flags, "-o", SCRATCH / "static_c")
        self.assertEqual(run(SCRATCH / "static_c"), "there and back\n")

    @unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
    def test_nvcc_takes_pkg_configs_flags(self):
        # nvcc passes its arguments to a shell, so their paths cannot have spaces.
        (SCRATCH / "plain").symlink_to(PREFIX)
        environment = ENVIRONMENT | {"PKG_CONFIG_PATH": str(SCRATCH / "plain/lib/pkgconfig")}
        flags = run("pkg-config", "--cflags", "--libs", "blockyard", environment=environment)
        run("nvcc", RUNFILES / "examples/pkg-config/main.c", *flags.split(), "-o", SCRATCH / "cu")
        self.assertEqual(run(SCRATCH / "cu"), "there and back\n")

    def test_a_program_linked_against_the_first_release_runs(self):
        # Its symbols had no versions, and its soname had a number only once installed.
        main = RUNFILES / "examples/pkg-config/main.c"
        stub = SCRATCH / "first.c"
        names = set(re.findall(r"(blockyard_\w+)\(", main.read_text()))
        stub.write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        for soname in ("libblockyard.so.0", "libblockyard.so"):
            run("cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", stub, "-o", SCRATCH / "first.so")
            run("cc", main, f"-I{PREFIX}/include", SCRATCH / "first.so", "-o", SCRATCH / "old")
            environment = ENVIRONMENT | {"LD_LIBRARY_PATH": str(LIB)}
            self.assertEqual(run(SCRATCH / "old", environment=environment), "there and back\n")

    def test_a_library_from_the_build_tree_shares_the_installed_allocator(self):
        program = (
            "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]];"
            "print(open('/proc/self/maps').read())"
        )
        plug_in = RUNFILES / "api/thc/libblockyard_thc.so.0"
        maps = run(sys.executable, "-c", program, LIB / "libblockyard.so", plug_in)
        copies = set(re.findall(r"/.*/libblockyard\.so.*", maps))
        self.assertEqual(copies, {str((LIB / "libblockyard.so").resolve())})

    def test_a_prefix_that_cannot_be_used_is_named_and_left_alone(self):
        (SCRATCH / "a file").write_text("kept")
        self.assertRegex(install("a file", succeeds=False), "^blockyard: cannot install in.*a file")
        self.assertEqual((SCRATCH / "a file").read_text(), "kept")
        self.assertIn("the prefix is empty", install("", succeeds=False))


if __name__ == "__main__":
    unittest.main()
