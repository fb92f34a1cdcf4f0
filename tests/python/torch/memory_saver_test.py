"""A program for torch_memory_saver, with the real package, under blockyard and without it."""

import importlib.util
import sys
from pathlib import Path

import pytest
from gpu import blockyard_run, run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("torch_memory_saver"), reason="needs torch_memory_saver"
    ),
]

JOB = Path(__file__).with_name("memory_saver_job.py")
CASES = [
    ("preload", "backups"),
    ("torch", "backups"),
    ("preload", "graph"),
    ("preload", "variables"),
]


def variables_for(case):
    names = ("TMS_INIT_ENABLE", "TMS_INIT_ENABLE_CPU_BACKUP")
    return dict.fromkeys(names, "1") if case == "variables" else {}


@pytest.mark.parametrize(("mode", "case"), [*CASES, ("torch", "graph")])
def test_the_program_works_unchanged_and_may_ask_for_expandable_segments(mode, case):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert blockyard_run(JOB, mode, case, **settings, **variables_for(case)).endswith("blockyard\n")


@pytest.mark.parametrize(("mode", "case"), CASES)
def test_without_blockyard_it_gets_the_real_package(mode, case):
    assert run(sys.executable, JOB, mode, case, **variables_for(case)).endswith("native\n")
