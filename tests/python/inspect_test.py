"""Dumps, the list of live blocks, the summary and recording."""

import csv
import json
import re
import signal
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import MIB, PACKAGE_PARENT, SIMULATED, output_of, python

ODD_NAME = '=kv "cache",\\\n</script> é'
JOB = f"""
import blockyard, ctypes, os, sys, time
from blockyard import Buffer
def leak(buffer):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
def churn(count):
    for i in range(count):
        Buffer(512 + i)
with blockyard.scope({ODD_NAME!r}):
    weights = Buffer(5 * 2**20)
small = Buffer(1000)
"""


def job(code, options="", **variables):
    return python("-c", JOB + code, BLOCKYARD_CONF=f"driver:simulated,{options}", **variables)


def dump(format):
    return output_of(job(f"print(blockyard.dump({format!r}))"))


def replay(path):
    command = ("-m", "blockyard", "replay", path, "--json", "--driver", "simulated")
    return json.loads(output_of(python(*command)))


def shape(value, path=""):
    """Every path to a plain value, with its type."""
    if isinstance(value, dict):
        return {item for key in value for item in shape(value[key], f"{path}/{key}")}
    if isinstance(value, list):
        return {item for element in value for item in shape(element, f"{path}[]")}
    return set() if value is None else {(path, type(value))}


def test_json_dump_has_all_that_the_first_release_wrote():
    saved = json.loads(Path(__file__).with_name("dump_version_1.json").read_text())
    now = json.loads(dump("json"))
    assert shape(saved) - shape(now) == set()
    assert (now["format"], now["version"]) == (saved["format"], saved["version"])
    assert saved["scopes"][0].items() <= now["scopes"][0].items()


def test_json_blocks_tile_spans_that_sum_to_the_reserved_bytes():
    (device,) = json.loads(dump("json"))["devices"]
    spans = [span for pool in device["pools"] for span in pool["spans"]]
    assert sum(span["bytes"] for span in spans) == device["stats"]["reserved_bytes.all.current"]
    live = {}
    for span in spans:
        address = int(span["address"], 16)
        for block in span["blocks"]:
            assert int(block["address"], 16) == address
            address += block["bytes"]
            if block["state"] == "live":
                live[block["scope"]] = block["requested_bytes"]
        assert address == int(span["address"], 16) + span["bytes"]
    assert live == {ODD_NAME: 5 * MIB, None: 1000}


def test_prometheus_own_parser_reads_the_dump():
    families = {f.name: f for f in text_string_to_metric_families(dump("prometheus"))}
    (scope,) = families["blockyard_scope_bytes"].samples
    assert (scope.labels, scope.value) == ({"device": "0", "scope": ODD_NAME}, 5 * MIB)
    assert families["blockyard_requested_bytes"].samples[0].value == 5 * MIB + 1000
    assert families["blockyard_ooms"].type == "counter"
    series = [(s.name, str(s.labels)) for f in families.values() for s in f.samples]
    assert len(series) == len(set(series))


def test_table_keeps_a_name_on_one_line():
    assert "5.00 MiB  5.00 MiB  " + ODD_NAME.replace("\n", r"\x0a") in dump("text")


def test_live_blocks_are_listed_at_exit_only_on_request():
    listed = job("leak(weights); del small", "report_live:true").stderr
    assert "1 block is still live (5.00 MiB, device 0)" in listed
    assert "kv" in listed
    assert job("leak(weights)").stderr == ""


def test_recording_replays_to_the_same_peaks(tmp_path):
    code = "churn(100); print(blockyard.stat('reserved_bytes.all.peak'))"
    reserved = int(output_of(job(code, f"record:{tmp_path}/job.csv")))
    result = replay(tmp_path / "job.csv")
    assert result["peak_requested_bytes"] == 5 * MIB + 1000 + 611
    assert result["peak_reserved_bytes"] == reserved
    assert result["devices"][0]["recorded_peak_reserved_bytes"] == reserved
    assert (result["devices"][0]["coverage"], result["notes"]) == ("whole", [])


@pytest.mark.parametrize("name", ["job.csv", "job.%p.csv", ""])
def test_each_process_gets_a_file_and_none_is_replaced(tmp_path, name):
    (tmp_path / "job.csv").write_text("precious")
    pids = [output_of(job("print(os.getpid())", f"record:{tmp_path}/{name}")) for _ in range(2)]
    assert (tmp_path / "job.csv").read_text() == "precious"
    for pid in pids:
        (path,) = tmp_path.glob(f"*.{pid}.csv")
        assert replay(path)["peak_requested_bytes"] == 5 * MIB + 1000


def test_empty_cache_is_recorded(tmp_path):
    output_of(job("blockyard.empty_cache(0)", f"record:{tmp_path}/job.csv"))
    assert "empty_cache,,,,0,\n" in (tmp_path / "job.csv").read_text()


def test_reset_peaks_covers_scopes():
    code = "del weights; blockyard.reset_peaks(0); print(blockyard.snapshot()['scopes'])"
    assert "'peak_bytes': 0" in output_of(job(code))


def test_forked_child_leaves_the_recording_alone(tmp_path):
    code = "churn(10)\nif os.fork() == 0: sys.exit()\nassert os.wait()[1] == 0"
    output_of(job(code, f"record:{tmp_path}/job.csv"))
    assert (tmp_path / "job.csv").read_text().count("alloc,") == 12


def test_killed_process_has_recorded_its_peak(tmp_path):
    code = "churn(1000); large = Buffer(2**30); os.kill(os.getpid(), 9)"
    assert job(code, f"record:{tmp_path}/job.csv").returncode == -signal.SIGKILL
    result = replay(tmp_path / "job.csv")
    assert result["peak_requested_bytes"] == 1029 * MIB + 1000
    assert result["devices"][0]["coverage"] == "part"


def test_idle_process_has_recorded_its_last_call(tmp_path):
    path = tmp_path / "job.csv"
    code = f"churn(1)\nwhile 'free' not in open({str(path)!r}).read(): time.sleep(0.01)"
    output_of(job(code, f"record:{path}", timeout=30))


def test_full_disk_warns_once_and_the_job_goes_on():
    result = job("churn(1000); print('done')", "record:/dev/full")
    assert output_of(result) == "done"
    assert result.stderr == "blockyard: stopped recording to /dev/full: No space left on device\n"


def test_file_that_cannot_grow_keeps_whole_rows(tmp_path):
    code = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**12, 2**12))
churn(1000)
"""
    result = job(code, f"record:{tmp_path}/job.csv")
    output_of(result)
    assert result.stderr.count("stopped recording") == 1
    replayed = replay(tmp_path / "job.csv")
    assert ["recording is cut short" in note for note in replayed["notes"]] == [True]
    assert replayed["devices"][0]["coverage"] == "part"
    assert 100 < replayed["devices"][0]["rows"] < 2000


def test_path_that_cannot_be_written_is_an_error(tmp_path):
    result = job("", f"record:{tmp_path}/missing/job.csv")
    assert f"cannot record to {tmp_path}/missing/job.csv: No such file" in result.stderr


def run(*arguments, **options):
    return python("-m", "blockyard", "run", *arguments, **SIMULATED, **options)


def test_summary_comes_once_at_exit_and_only_on_request():
    code = f"{JOB}\nBuffer(100 << 20)\nif os.fork() == 0: sys.exit()\nos.wait()\nsys.exit(7)"
    result = run("--summary", "-c", code)
    assert (result.returncode, result.stdout) == (7, "")
    assert result.stderr.count("blockyard: summary for device 0") == 1
    assert re.search(r"Peak live +105.00 MiB", result.stderr)
    assert re.search(r"PyTorch's default +122.00 MiB  estimate", result.stderr)
    assert "summary" not in run("-c", code).stderr


def test_summary_follows_a_job_that_ran_out_of_memory():
    result = run("--summary", "--limit", "64MiB", "-c", f"{JOB}\nBuffer(2**30)")
    assert re.search(r"OutOfMemoryError.*Requests that failed", result.stderr, re.DOTALL)


LAYER = """import kernels
def forward(): return _inner()
def _inner(): return kernels.empty()
"""
KERNELS = """from ctypes import byref, c_size_t, c_void_p; from blockyard._native import library
def empty(): library().blockyard_malloc(byref(c_void_p()), c_size_t(2), 0, None)
"""
STACKS = """import threading, blockyard, layers
def build(): return layers.forward()
def main(): build()
main()
with blockyard.scope("named"): main()
thread = threading.Thread(target=build)
thread.start()
thread.join()
"""


def test_blocks_are_named_by_their_stacks_on_request(tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "layers.py").write_text(LAYER)
    (installed / "kernels.py").write_text(KERNELS)
    (tmp_path / "=train.py").write_text(STACKS)

    def names(options):
        options = f"driver:simulated,record:job.csv,{options}"
        variables = {"PYTHONPATH": f"{installed}:{PACKAGE_PARENT}"}
        output_of(python("=train.py", cwd=tmp_path, BLOCKYARD_CONF=options, **variables))
        rows = list(csv.reader((tmp_path / "job.csv").read_text().splitlines()))
        (tmp_path / "job.csv").unlink()
        return [row[5] for row in rows if row[0] == "alloc"]

    assert names("record_stacks:true") == [
        "'=train.py:3 main > =train.py:2 build > layers.py:3 _inner > kernels.py:2 empty",
        "named",
        "'=train.py:2 build > layers.py:3 _inner > kernels.py:2 empty",
    ]
    assert names("") == ["", "named", ""]


def test_stacks_need_a_recording():
    result = run("--record-stacks", "-c", "1")
    assert (result.returncode, "needs --record" in result.stderr) == (2, True)


def test_optimizer_steps_are_recorded(tmp_path):
    # tests/python/torch/tools_test.py does the same with PyTorch itself.
    code = """
from unittest import mock
from blockyard.torch import _steps
torch = sys.modules["torch.optim.optimizer"] = mock.Mock()
_steps.watch(torch)
for call in torch.register_optimizer_step_post_hook.call_args_list:
    for compiling in (False, True, False):
        torch.compiler.is_compiling.return_value = compiling
        churn(1)
        call.args[0]("optimizer", (), {})
print(torch.register_optimizer_step_post_hook.call_count)
"""
    assert output_of(job(code)) == "0"
    assert output_of(job(code, f"record:{tmp_path}/job.csv")) == "1"
    assert replay(tmp_path / "job.csv")["devices"][0]["steps"] == 2
