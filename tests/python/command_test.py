"""`blockyard run`, the start-up hook and `blockyard doctor`."""

import os
import signal
import subprocess
import sys

import blockyard
import pytest
from support import PACKAGE_PARENT, SIMULATED, environment, output_of, python

# Says whether CuPy's allocator has been set. Needs the `path` fixture.
REPORT = "import cupy; print(cupy.cuda.set_allocator.called)"
ON, OFF = "True", "False"

# Real CuPy is tested elsewhere, and takes a second to import.
FAKE_CUPY = """
from unittest import mock
class Stream:
    def __del__(self): pass
cuda = mock.Mock(Stream=Stream)
__version__ = "14.9"
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cupy.py").write_text(FAKE_CUPY)
    (tmp_path / "job.py").write_text(REPORT)
    return {"cwd": tmp_path, "PYTHONPATH": f"{tmp_path}:{PACKAGE_PARENT}"}


def run(*arguments, **options):
    return python("-m", "blockyard", "run", *arguments, **options)


@pytest.mark.parametrize(
    "arguments",
    [["job.py"], ["--", "job.py"], ["-m", "job"], ["-u", "job.py"], [sys.executable, "job.py"]],
)
def test_run_takes_a_script_a_module_or_a_command(path, arguments):
    assert output_of(run(*arguments, **path)) == ON


def test_plug_in_is_off_without_run(path):
    assert output_of(python("job.py", **path)) == OFF


def test_run_reaches_grandchildren(path):
    assert output_of(run("sh", "-c", f"sh -c '{sys.executable} job.py'", **path)) == ON


def test_run_reaches_a_python_that_lacks_blockyard(path):
    drop_package = 'PYTHONPATH=${PYTHONPATH%:*} exec "$0" job.py'
    assert output_of(run("sh", "-c", drop_package, sys.executable, **path)) == ON


def test_arguments_pass_unchanged(tmp_path):
    script = tmp_path / "echo it.py"
    script.write_text("import sys; print(sys.argv[1:])")
    arguments = ["--help", "-m", "--", "", "a b", "$HOME", "é"]
    assert output_of(run(script, *arguments)) == str(arguments)


def test_exit_code_passes():
    assert run("-c", "raise SystemExit(42)").returncode == 42


def test_signal_reaches_the_program():
    code = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print(flush=True)
time.sleep(60)
"""
    command = [sys.executable, "-m", "blockyard", "run", "-c", code]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 7


def test_command_does_not_inherit_ignored_signals():
    assert run("sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_run_keeps_the_users_sitecustomize(path):
    (path["cwd"] / "sitecustomize.py").write_text("theirs = True")
    code = f"import sitecustomize; assert sitecustomize.theirs; {REPORT}"
    assert output_of(run("-c", code, **path)) == ON


def test_libraries_are_not_imported_unasked(path):
    code = "import sys; print([name for name in ('cupy', 'torch', 'numba') if name in sys.modules])"
    assert output_of(run("-c", code, **path)) == "[]"


def test_library_keeps_its_own_loader(path):
    code = "from cupy import __loader__ as a, __spec__ as s; print(type(a).__name__, s.loader is a)"
    assert output_of(run("-c", code, **path)) == "SourceFileLoader True"


@pytest.mark.parametrize(
    "first",
    ["import importlib.util as u; u.find_spec('cupy')", "import blockyard.cupy as p; p.install()"],
)
def test_probing_or_installing_first_does_no_harm(path, first):
    assert output_of(run("-c", f"{first}; {REPORT}", **path)) == ON


@pytest.mark.parametrize(("value", "expected"), [("torch, CuPy", ON), ("torch", OFF), ("0", ON)])
def test_variable_chooses_the_plug_ins_of_run(path, value, expected):
    assert output_of(run("job.py", BLOCKYARD_ENABLE=value, **path)) == expected


def test_library_built_for_cpus_gets_a_warning_and_runs(path):
    (path["cwd"] / "onnxruntime.py").write_text("def get_available_providers(): return []")
    result = run("-c", "import onnxruntime; print('ran')", **path)
    assert output_of(result) == "ran"
    assert "pip install onnxruntime-gpu" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "cause"),
    [
        ([], {}, 2, "name a script"),
        (["missing.py"], {}, 127, "cannot run missing.py: No such file"),
        ([os.devnull], {}, 126, "Permission denied"),
        (["true"], {"BLOCKYARD_CONF": "limt:1GiB"}, 1, "limt"),
        (["true"], {"BLOCKYARD_ENABLE": "caffe"}, 1, "'caffe'"),
    ],
)
def test_mistake_is_named_without_a_traceback(arguments, variables, code, cause):
    result = run(*arguments, **variables)
    assert (result.returncode, "Traceback" in result.stderr) == (code, False)
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["run", "doctor", "prebuild"])
def test_each_command_has_help(command):
    assert command in output_of(python("-m", "blockyard", "--help"))
    assert f"usage: blockyard {command}" in output_of(python("-m", "blockyard", command, "-h"))


def test_version():
    assert output_of(python("-m", "blockyard", "--version")).endswith(blockyard.__version__)


def doctor(**options):
    # Without site-packages, so that only the fake libraries are found.
    return python("-S", "-m", "blockyard", "doctor", **options)


def test_doctor_says_what_will_be_used(path):
    report = output_of(doctor(**path, **SIMULATED))
    for finding in (
        "simulated driver, 2 devices",
        "use pages",
        "14.9 will use",
        "install numba-cuda",
    ):
        assert finding in report


def test_doctor_goes_on_past_a_broken_library(path):
    (path["cwd"] / "cupy.py").write_text("raise OSError('libcudart is corrupt')")
    result = doctor(**path, **SIMULATED)
    assert result.returncode == 1
    assert "PROBLEM: libcudart is corrupt" in result.stdout
    assert "ONNX Runtime" in result.stdout


@pytest.mark.parametrize(
    ("key", "package"),
    [
        ("cupy", "cupy-cuda13x"),
        ("jax", "'jax[cuda13]'"),
        ("numba", "numba-cuda"),
        ("onnxruntime", "onnxruntime-gpu"),
    ],
)
def test_missing_library_says_what_to_install(key, package):
    code = f"import blockyard.{key} as plug_in; plug_in.install()"
    error = python("-S", "-c", code, PYTHONPATH=PACKAGE_PARENT).stderr.splitlines()[-1]
    assert "MissingLibraryError" in error
    assert f"pip install {package}" in error


def test_flags_set_options_and_leave_the_programs_own_alone(tmp_path):
    (tmp_path / "job.py").write_text(
        "import blockyard, sys\n"
        "print(*map(blockyard.get_option, ['limit', 'spill', 'slack']), sys.argv[1:])"
    )
    arguments = ["--spill", "2GiB", "--limit=50%", "-u", "job.py", "--limit", "1"]
    result = run(*arguments, cwd=tmp_path, BLOCKYARD_CONF="limit:10%,slack:3%")
    assert output_of(result) == f"50% {2 << 30} 3% ['--limit', '1']"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--spill", "lots", "-c", "1"], "option spill"), (["--spill"], "expected one argument")],
)
def test_bad_flag_stops_the_job_at_once(arguments, words):
    result = run(*arguments)
    assert result.returncode != 0
    assert words in result.stderr


def test_help_shows_shares_as_they_are_typed():
    assert "%%" not in output_of(run("--help"))


def test_first_spill_warns_once_and_unspill_brings_blocks_back():
    job = """
import blockyard
peak, *kept = (blockyard.Buffer(mib << 20, "uint8") for mib in (256, 16, 16))
print(blockyard.unspill() >> 20)
del peak
print(blockyard.unspill(), blockyard.stat("spilled_bytes.all.peak") >> 20)
"""
    result = run("--limit", "256MiB", "--spill", "1GiB", "-c", job, **SIMULATED)
    assert output_of(result).split() == ["32", "0", "32"]
    assert result.stderr.count("host memory") == 1
