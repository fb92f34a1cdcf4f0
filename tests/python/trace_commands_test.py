"""`blockyard replay`, `fit` and `report`."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from support import MIB, environment, has_gpu, output_of, python, run

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><b>"
QUOTED = '"' + HOSTILE.replace('"', '""') + '"'
# Two holes of 256 MiB, and then a request that needs both.
TRACE = f"""action,id,bytes,stream,device,scope
alloc,1,{256 * MIB},0,0,
alloc,2,{256 * MIB},0,0,weights
alloc,3,{256 * MIB},0,0,
alloc,4,{256 * MIB},0,0,weights
free,1,,,,
free,3,,,,
alloc,5,{640 * MIB},0,0,{QUOTED}
alloc,6,1000,7,3,
reserved,,{2048 * MIB},,0,
"""
PEAK = 1152 * MIB


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "job.csv"
    path.write_text(TRACE)
    return path


def command(*arguments, **options):
    return python("-m", "blockyard", *arguments, **options)


def replay(*arguments):
    return command("replay", "--driver", "simulated", *arguments)


def test_replay_says_where_it_ran_and_how_much_it_took(trace):
    result = json.loads(output_of(command("replay", trace, "--json")))
    assert (result["driver"] != "simulated") == has_gpu()
    assert result["peak_requested_bytes"] == PEAK
    assert PEAK <= result["peak_reserved_bytes"] < 1.1 * PEAK
    assert [device["device"] for device in result["devices"]] == [0, 3]
    assert "on the simulated device" in output_of(replay(trace))


def test_replay_takes_options_from_the_environment_and_flags_win(trace):
    def backing(*flags):
        conf = "driver:simulated,backing:segments"
        output = output_of(command("replay", trace, "--json", *flags, BLOCKYARD_CONF=conf))
        return json.loads(output)["backing"]

    assert (backing(), backing("--backing", "pages")) == ("segments", "pages")


def test_replay_under_too_low_a_limit_names_the_call(trace):
    result = replay(trace, "--limit", "1GiB", "--json")
    assert result.returncode == 3
    failure = json.loads(result.stdout)["devices"][0]["out_of_memory"]
    assert (failure["call"], failure["bytes"]) == (7, 640 * MIB)


def test_simulated_device_grows_for_a_trace_from_a_larger_gpu(tmp_path):
    (tmp_path / "big.csv").write_text(f"action,id,bytes,stream\nalloc,1,{150 * 2**30},0\n")
    assert "150.00 GiB" in output_of(replay(tmp_path / "big.csv", "--backing", "segments"))


def test_fit_gives_a_limit_that_just_suffices_for_each_backing(trace):
    (device,) = json.loads(output_of(command("fit", trace, "--json", "--device", "0")))["devices"]
    limits = device["limit_bytes"]
    assert list(limits) == ["pages", "segments"]
    assert device["recorded_peak_reserved_bytes"] == 2048 * MIB
    for backing, limit in limits.items():
        statuses = [
            replay(trace, "--backing", backing, "--limit", tried).returncode
            for tried in (limit, limit - 2 * MIB)
        ]
        assert statuses == [0, 3]


def test_fit_says_what_pytorch_would_reserve_on_each_device(trace):
    rows = f"alloc,1,{30 * MIB},0,0\nfree,1,,,\nalloc,2,{50 * MIB},0,0\nalloc,3,1000,0,1\n"
    trace.write_text("action,id,bytes,stream,device\n" + rows)
    devices = json.loads(output_of(command("fit", trace, "--json")))["devices"]
    assert [device["pytorch_reserved_bytes"] for device in devices] == [
        {"default": 80 * MIB, "expandable": 60 * MIB},
        {"default": 2 * MIB, "expandable": 2 * MIB},
    ]
    assert re.search(r"default would reserve +80\.00 MiB", output_of(command("fit", trace)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.csv"], "missing.csv"),
        (["replay", "job.csv", "--limit", "lots"], "lots"),
        (["fit", "job.csv", "--device", "1"], "has no device 1, only 0, 3"),
        (["report", "job.csv", "-o", "job.csv"], "it is the file to read"),
        (["report", "job.csv", "-o", "missing/page.html"], "folder does not exist"),
    ],
)
def test_mistake_gets_one_line_and_loses_nothing(trace, arguments, cause):
    result = command(*arguments, cwd=trace.parent)
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert trace.read_text() == TRACE


def on_terminal(*arguments):
    reader, writer = pty.openpty()
    variables = environment(TERM="xterm", NO_COLOR="")
    subprocess.run(
        [sys.executable, *arguments], stdout=writer, stderr=writer, env=variables, check=True
    )
    return os.read(reader, 2**16).decode()


def test_colour_is_only_for_a_terminal(trace):
    assert "\x1b[1m" in on_terminal("-m", "blockyard", "fit", trace)
    piped = command("fit", trace)
    assert "\x1b" not in output_of(piped) + piped.stderr


def test_long_work_shows_a_bar():
    code = """
import time
from blockyard._cli._terminal import progress
with progress("Working") as update:
    update(0.5)
    time.sleep(1.5)
"""
    assert "Working [" + "#" * 12 + " " * 12 + "] 50%" in on_terminal("-c", code)


def report(trace, *arguments):
    path = trace.with_name("page.html")
    output_of(command("report", trace, "-o", path, *arguments))
    return path


def test_report_says_what_would_fit_and_who_used_it(trace):
    page = report(trace).read_text()
    assert re.search(r"fits in 1\.1\d GiB: 8\d\d\.00 MiB less than the 2\.00 GiB", page)
    assert "<td>512.00 MiB</td><td>44.4%</td><td>2</td><td>weights</td>" in page
    assert "--device 3" in page


def test_report_under_a_limit_shows_the_failure(trace):
    assert "at call 7, a request for 640.00 MiB" in report(trace, "--limit", "1GiB").read_text()


def test_request_that_stopped_the_job_is_named_and_counted(trace):
    trace.write_text(TRACE + f"out_of_memory,,{100 * MIB},7,3,logits\n")
    story = 'it asked for 100.00 MiB for "logits" with 1000 B live'
    assert story in output_of(command("fit", trace, "--backing", "pages"))
    device = json.loads(output_of(replay(trace, "--json")))["devices"][1]
    assert device["recorded_out_of_memory"]["call"] == 2
    assert device["peak_requested_bytes"] == 100 * MIB + 1000
    assert re.search(r"gets past that in 1\d\d\.00 MiB", report(trace).read_text())


def test_report_stays_small_however_many_blocks_and_names(tmp_path):
    rows = (f"alloc,{i},{512 << i % 9},{i % 50},{i:'<300}\n" for i in range(60_000))
    (tmp_path / "job.csv").write_text("action,id,bytes,stream,scope\n" + "".join(rows))
    assert report(tmp_path / "job.csv").stat().st_size < 8_000_000


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_browser_draws_the_report_and_shows_names_as_text(trace, tmp_path):
    path = report(trace)
    hover = "<script>Plotly.Fx.hover('map', {xval: 0.1, yval: 0})</script></body>"
    path.write_text(hover.join(path.read_text().rsplit("</body>", 1)))
    result = run(
        "chromium",
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr"),
        *(f"--user-data-dir={tmp_path}/profile", "--virtual-time-budget=2000", "--dump-dom"),
        path.as_uri(),
        HOME=tmp_path,
        TMPDIR="/tmp",
    )
    body = output_of(result).split('<script type="application/json"')[0]
    assert "CONSOLE" not in result.stderr
    assert "<title>job.csv: GPU memory</title>" in body
    assert body.count('js-plotly-plot"') == 3
    assert 'class="js-line"' in body
    assert 'class="point"' in body
    assert "<img" not in body
    assert "&lt;img src=x" in body.split('class="hovertext"')[1].split("</svg>")[0]


def test_replay_fit_and_report_take_spill(trace, tmp_path):
    short = ("--limit", "1GiB", "--device", 0)
    assert replay(trace, *short).returncode == 3
    found = json.loads(output_of(replay(trace, *short, "--spill", "512MiB", "--json")))
    assert found["completed"]
    assert found["peak_reserved_bytes"] <= 1024 * MIB
    assert 128 * MIB <= found["peak_spilled_bytes"] <= 224 * MIB

    found = json.loads(output_of(command("fit", trace, "--spill", "512MiB", "--json")))
    (limit,) = found["devices"][0]["limit_bytes"].values()
    assert 0 <= limit - (PEAK - 512 * MIB) <= 32 * MIB  # A host page may be partly used.

    page = tmp_path / "page.html"
    printed = output_of(command("report", trace, *short, "--spill", "512MiB", "-o", page))
    assert f"{limit // MIB}.00 MiB and spills the rest" in printed
    assert "Peak spilled to the host" in page.read_text()
    assert "needs pages" in replay(trace, "--spill", "1GiB", "--backing", "segments").stderr
