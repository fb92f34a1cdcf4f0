"""The logic of benchmarks/python, with made-up measurements in place of a GPU."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import python

MEASUREMENTS = """
import os, sys, time
ours = "blockyard.torch" in sys.modules
expandable = "PYTORCH_ALLOC_CONF" in os.environ
summary = os.environ.get("BLOCKYARD_CONF") == "summary:true"
jobs_here = []
drifting = iter([2, 2.2, 3, 4.8, 6.5] if summary else [1, 2, 3, 4, 5])
def prepare(allocator): return {"device": "made up", "torch": "0"}
def clean_up(): pass
def outputs(job, count):
    value = float(ours and job == "moe_train")
    return {"digest": str(value), "sums": [value] * count, "finite_steps": count}
def first_pass(job, count, limit):
    if ours and job == "gpt2_train": os._exit(1)
    if expandable and limit and job == "gnn_train": return {"out_of_memory": True}
    jobs_here.append(job)
    peak = len(jobs_here) * (1 if ours else 4 if expandable else 8) << 30
    return dict(peak_reserved_bytes=peak, peak_requested_bytes=100 << 30)
def timed_pass(count, limit):
    assert len(jobs_here) == 1
    return {"step_seconds": [1.5 - ours + bool(limit)], "retries": 7 * expandable}
def timed_turn(count, starts_pass):
    if jobs_here == ["llama_lora"]: return {"step_seconds": [next(drifting) * 1e-6]}
    if jobs_here != ["gnn_train"] or not summary: return {"step_seconds": [0.5]}
    with open("passes", "a+") as passes:
        passes.write("x" * starts_pass)
        return {"step_seconds": [0.5 + 0.05 * passes.tell()]}
def load_generation_kernels(): return {}
def first_generation(tokens):
    jobs_here.append("generate")
    peak = len(jobs_here) * (1 if ours else 2) << 30
    return {"peak_reserved_bytes": peak, "step_seconds": [0.02 if ours else 0.025]}
def survives(job, size, count, limit):
    if job == "bert_serve": time.sleep(100)
    return {"survived": size <= (100 if ours else 50)}
def tiny_operations(): return {"seconds": (2e-6 if ours else 4e-6) * (1.25 if summary else 1)}
def cupy_loop(rounds): return {"blockyard": [3e-6], "cupy": [2e-6]}
def pipeline(shared): raise ValueError("no CuPy")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark") / "python"
    shutil.copytree(Path(__file__).absolute().parents[2] / "benchmarks/python", folder)
    (folder / "measurements.py").write_text(MEASUREMENTS)
    (folder / "blockyard").mkdir()
    (folder / "blockyard/__init__.py").touch()
    (folder / "blockyard/torch.py").write_text("def install(strict): pass")
    return folder


@pytest.fixture(scope="module")
def benchmark(folder):
    jobs = ["--jobs", "gpt2_train", "moe_train", "bert_serve_read_back"]
    result = python("run.py", *jobs, "--tight-jobs", "moe_train", "gnn_train", cwd=folder)
    return result, json.loads((folder / "python-benchmarks.json").read_text())


@pytest.mark.parametrize(
    "row",
    [
        "gpt2_train | identical",
        "moe_train | differs by 1, BEYOND",
        "geometric mean of 1 jobs | | | | | 0.250",
        "moe_train | 500.00 ± 0.0% | 1500.00 ± 0.0% | 1500.00 ± 0.0% | 0.333",
        "ms a token | 20.00 ± 0.0% | 25.00 ± 0.0% | 25.00 ± 0.0% | 0.800",
        "Peak reserved, GiB | 1.000 | 2.000 | 2.000 | 0.500",
        "moe_train | 103.00 | 1500.00 ± 0.0% | 2500.00 ± 0.0% | 0.600 | 0 and 7",
        "gnn_train | 103.00 | 1500.00 ± 0.0% | out of memory |",
        "4.00 ± 0.0% | 0.500",
        "2.00 ± 0.0% | 1.500",
        "gpt2_train | 96 | 48 | 48",
    ],
)
def test_tables_follow_from_the_measurements(benchmark, row):
    assert row in re.sub(" +", " ", benchmark[0].stdout)


def test_each_round_of_each_job_has_processes_of_its_own(benchmark):
    # The made-up peak grows with each job that a process has run.
    found = benchmark[1]["jobs"]["moe_train"]["default"]
    assert found["peak_reserved_bytes"] == 8 << 30
    assert len(found["step_seconds"]) == 3


def test_failure_costs_one_result_and_fails_the_run(benchmark):
    result, found = benchmark
    assert result.returncode == 1
    assert "FAILED jobs gpt2_train blockyard: the worker died" in result.stdout
    assert "FAILED pipeline default: ValueError('no CuPy')" in result.stdout
    assert found["jobs"]["moe_train"]["blockyard"]["peak_reserved_bytes"] == 2**30
    assert "in pipeline" in result.stderr


def test_deadline_ends_the_run_with_what_it_has(folder):
    arguments = ["--parts", "tiny", "search", "--jobs", "bert_serve", "--deadline", 5]
    result = python("run.py", *arguments, "--output", "late.json", cwd=folder, timeout=30)
    assert "Tiny tensor operations" in result.stdout
    assert "FAILED deadline: reached during `search`" in result.stdout


def cost_of_the_summary(folder, *arguments):
    result = python("summary.py", "--rounds", 2, "--turns", 5, *arguments, cwd=folder)
    return re.sub(" +", " ", result.stdout), result.returncode


def test_cost_of_the_summary_is_a_ratio_of_processes_with_and_without_it(folder):
    jobs = ["tiny_operations", "gpt2_train", "moe_train"]
    table, status = cost_of_the_summary(folder, "--jobs", *jobs, "--json", "turns.json")
    assert "tiny_operations | 2.00 | +25.00% | 0.00%" in table
    assert "moe_train | 500000.00 | +0.00% | 0.00%" in table
    assert "FAILED gpt2_train: the worker died" in table
    assert status == 1
    turns = json.loads((folder / "turns.json").read_text())
    assert [found["on"]["step_seconds"] for found in turns["moe_train"]] == [[0.5] * 5] * 2


def test_cost_of_the_summary_compares_each_turn_with_its_neighbour(folder):
    table, status = cost_of_the_summary(folder, "--jobs", "llama_lora")
    # The medians are equal, so their ratio would hide the cost.
    assert "llama_lora | 3.00 | +20.00% | 0.00%" in table
    assert status == 0


def test_error_of_the_summary_s_cost_is_that_of_the_rounds(folder):
    table, _ = cost_of_the_summary(folder, "--jobs", "gnn_train")
    # Every turn adds 10% in the first round, and 20% in the second.
    assert "gnn_train | 500000.00 | +15.00% | 5.00%" in table
