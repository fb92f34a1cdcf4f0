"""Recordings, summaries and snapshots of PyTorch jobs, as the commands show them."""

import json
import re
import sys

import pytest
from gpu import blockyard_run, moved_block, run, start

pytestmark = pytest.mark.gpu

JOB = """
import torch
def train():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 8)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for rows in (1024, 2048, 4096):
        model(torch.ones(rows, 1024, device="cuda")).sum().backward()
        optimizer.step()
train()
stats = torch.cuda.memory_stats()
print("peaks", *(stats[f"{kind}_bytes.all.peak"] for kind in ("requested", "reserved")))
"""


def fit(path):
    command = (sys.executable, "-m", "blockyard", "fit", path, "--json", "--backing", "pages")
    return json.loads(run(*command))["devices"][0]


def test_a_job_is_summarized_and_recorded_with_steps_and_stacks(tmp_path):
    script, trace = tmp_path / "train.py", tmp_path / "job.csv"
    script.write_text(JOB)
    output = blockyard_run("--summary", "--record", trace, "--record-stacks", script)
    requested, reserved = map(int, re.search(r"peaks (\d+) (\d+)", output).groups())
    assert re.search(rf"Peak live +{requested / 2**20:.2f} MiB", output)
    assert re.search(rf"Peak reserved +{reserved / 2**20:.2f} MiB", output)

    device = fit(trace)
    assert (device["steps"], device["coverage"]) == (3, "whole")
    default = device["pytorch_reserved_bytes"]["default"]
    assert re.search(rf"PyTorch's default +{default / 2**20:.2f} MiB", output)
    rows = trace.read_text()
    assert re.search(r"train.py:7 train > linear.py:\d+ forward", rows)
    assert re.search(r"train.py:8 train > adam.py", rows)
    assert "as in a backward pass" in rows


def test_a_snapshot_with_moved_blocks_has_the_peak_of_memory_stats(tmp_path):
    torch = start()
    torch.cuda.memory._record_memory_history(stacks="python")
    moved_block(0)
    live = moved_block(0)
    torch.cuda.memory._dump_snapshot(tmp_path / "job.pickle")
    device = fit(tmp_path / "job.pickle")
    assert device["recorded_peak_reserved_bytes"] == torch.cuda.max_memory_reserved()
    assert device["coverage"] == "whole"
    del live
