"""The calls of vLLM and SGLang, with blockyard and without."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gpu import blockyard_run, run

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize(
    ("engine", "variant"), [("vllm", "new"), ("vllm", "old"), ("vllm", "sleep"), ("sglang", "new")]
)
def test_an_engine_runs_and_gets_at_least_pytorchs_kv_cache(engine, variant, tmp_path):
    package = tmp_path / engine
    package.mkdir()
    (package / "__init__.py").touch()
    shutil.copy(Path(__file__).with_name("engine_job.py"), package / "worker.py")
    # Its pools call back into Python, so they cannot outlive the interpreter.
    script = tmp_path / "serve.py"
    script.write_text(
        f"import os\nfrom {engine} import worker\nworker.{engine}({variant!r})\nos._exit(0)"
    )
    with ThreadPoolExecutor() as pool:
        without = pool.submit(run, sys.executable, "-u", script)
        output = blockyard_run("-u", script)
    assert "blockyard: using segments" in output

    ours, theirs = (int(text.split()[-1]) for text in (output, without.result()))
    print(f"{engine} {variant}: {ours} bytes with blockyard, {theirs} without", flush=True)
    assert ours >= theirs
