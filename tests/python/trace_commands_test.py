"""`blockyard replay`, `fit` and `report`."""

import html
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from support import MIB, SIMULATED, environment, has_gpu, output_of, python, run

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
    assert devices[0]["pytorch_limit_bytes"] == {"default": 50 * MIB, "expandable": 50 * MIB}
    row = r"default \(estimate\) +80\.00 MiB 1\.600x +50\.00 MiB 1\.000x"
    assert re.search(row, output_of(command("fit", trace)))


def write_trace(path, *calls):
    """A call is (id, MiB, stream) for a request, and an id for a free."""
    rows = (
        f"free,{call},," if isinstance(call, int) else f"alloc,{call[0]},{call[1] * MIB},{call[2]}"
        for call in calls
    )
    path.write_text("\n".join(["action,id,bytes,stream", *rows, ""]))


@pytest.mark.parametrize(
    ("calls", "helps", "verdict"),
    [
        (
            [(1, 400, 0)],
            False,
            "would not help this job to fit: it needs 400.00 MiB, against an estimated 400.00 MiB "
            "with PyTorch's default.",
        ),
        (
            [(1, 400, 0), 1, (2, 40, 0), (3, 600, 0)],
            False,
            "would not help this job to fit: it needs 640.00 MiB, against an estimated 640.00 MiB "
            "with PyTorch's expandable segments. PYTORCH_CUDA_ALLOC_CONF",
        ),
        (
            [(1, 400, 0), 1, (2, 40, 0), *((3 + s, 2, s) for s in range(1, 9)), (3, 600, 0)],
            True,
            "less than PyTorch's default, and 1",
        ),
    ],
)
def test_each_command_says_whether_blockyard_would_help(trace, calls, helps, verdict):
    write_trace(trace, *calls)
    for name, *flags in (["fit"], ["replay", "--driver", "simulated"]):
        assert verdict in output_of(command(name, trace, *flags))
        (device,) = json.loads(output_of(command(name, trace, *flags, "--json")))["devices"]
        assert device["blockyard_helps"] is helps
    page = html.unescape(report(trace).read_text())
    assert verdict in page
    assert "<td>PyTorch's expandable segments (estimate)</td>" in page


def test_replay_holds_pytorch_to_the_same_limit(trace):
    write_trace(trace, (1, 400, 0), 1, (2, 40, 0), (3, 600, 0))
    (device,) = json.loads(output_of(replay(trace, "--limit", "700MiB", "--json")))["devices"]
    assert device["pytorch_reserved_bytes"] == {"default": None, "expandable": 640 * MIB}
    assert device["pytorch_limit_bytes"] == {"default": 1000 * MIB, "expandable": 640 * MIB}
    assert device["limit_bytes"] == {"pages": 640 * MIB}
    printed = output_of(replay(trace, "--limit", "700MiB"))
    assert re.search(r"default \(estimate\) +out of memory +1000\.00 MiB", printed)


def test_fit_says_when_a_larger_limit_fails(trace):
    # From 900 MiB on, the first segment is kept, and then the small block pins it.
    write_trace(trace, (1, 400, 0), 1, (2, 500, 0), (3, 40, 0), 2, (4, 600, 0))
    (device,) = json.loads(output_of(command("fit", trace, "--json")))["devices"]
    assert device["limit_bytes"] == {"pages": 640 * MIB, "segments": 640 * MIB}
    failing = device["failing_limit_bytes"]
    assert failing["pages"] is None
    assert 900 * MIB <= failing["segments"] < 1000 * MIB
    assert replay(trace, "--backing", "segments", "--limit", failing["segments"]).returncode == 3
    assert f"out of memory under {failing['segments'] // MIB}MiB" in output_of(
        command("fit", trace)
    )


def test_job_on_one_side_stream_has_one_stream(trace):
    write_trace(trace, (1, 2, 7), 1)
    assert "2 calls on 1 stream\n" in output_of(replay(trace))


def test_snapshot_of_one_event_gets_a_note_and_no_claim(tmp_path):
    block = {"address": 0, "size": 2**30, "state": "active_allocated"}
    snapshot = {
        "segments": [{"address": 0, "total_size": 6 * 2**30, "blocks": [block]}],
        "device_traces": [[{"action": "free_completed", "addr": 2**31, "size": 512}]],
    }
    path = tmp_path / "job.json"
    path.write_text(json.dumps(snapshot))
    page = report(path).read_text().split("<script")[0]
    for text in (output_of(command("fit", path)), output_of(replay(path)), page):
        assert "history of device 0 is cut short" in text
        assert "too little to compare" in text
        assert not re.search("fits|less than|not help|BLOCKYARD_CONF", text)


def test_recording_that_is_cut_short_is_not_called_the_job(trace):
    trace.write_text(TRACE.replace("\n", "\n# recording started\n", 1))
    page = report(trace).read_text().split("<script")[0]
    for text in (output_of(command("fit", trace)), output_of(replay(trace)), page):
        assert "recording is cut short" in text
        assert "this part of the job" in text
        assert not re.search("this job|the job fits", text)


def shell(line, *arguments, **options):
    """Runs a line of bash, in which "$@" is the blockyard command."""
    return run("bash", "-c", line, "-", sys.executable, "-m", "blockyard", *arguments, **options)


def test_fit_works_under_a_limit_on_file_size(trace):
    limited = shell('ulimit -f 0; "$@"', "fit", trace, "--spill", "256MiB")
    assert output_of(limited) == output_of(command("fit", trace, "--spill", "256MiB"))


def test_simulated_contents_under_a_limit_on_file_size_name_it():
    code = "import blockyard; kept = blockyard.Buffer(2**21); print(1); blockyard.Buffer(2**30)"
    result = shell('ulimit -f 102400; "$@"', "run", "-c", code, **SIMULATED)
    assert (result.returncode, result.stdout) == (1, "1\n")
    assert "ulimit -f unlimited" in result.stderr


@pytest.mark.parametrize("name", ["replay", "fit", "report", "--help"])
def test_output_that_is_closed_or_full_gets_no_traceback(trace, name):
    def outcome(line):
        result = shell(line, name, trace, cwd=trace.parent, **SIMULATED)
        return result.returncode, result.stderr

    assert outcome('"$@" >&- 2>&-') == outcome('"$@" >&-') == (0, "")
    code, error = outcome('"$@" >/dev/full')
    assert (code, error.count("\n")) == (1, 1)
    assert "No space left on device: 'standard output'" in error
    assert outcome('exec > >(:); wait $!; "$@"') == (141, "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.csv"], "missing.csv"),
        (["replay", "job.csv", "--limit", "lots"], "lots"),
        (["fit", "job.csv", "--device", "1"], "has no device 1, only 0, 3"),
        (["report", "job.csv", "-o", "job.csv"], "it is the file to read"),
        (["report", "missing.csv", "-o", "job.csv"], "job.csv: it exists, and is not a report"),
        (["report", "job.csv", "-o", "/dev/full"], "cannot write /dev/full: No space left"),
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
    assert re.search(r"the job fits in 1\.1\d GiB\.", page)
    assert "Peak reserved when recorded</dt><dd>2.00 GiB" in page
    assert "<td>512.00 MiB</td><td>44.4%</td><td>2</td><td>weights</td>" in page
    assert "--device 3" in page


def test_report_draws_steps_and_pytorchs_allocators(trace):
    write_trace(trace, (1, 30, 0), 1, (2, 50, 0))
    trace.write_text(trace.read_text().replace("free,1,,", "free,1,,\nstep") + "step\n")
    page = report(trace).read_text()
    assert "in 2 steps" in page
    assert "--record-stacks" in page
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    lines = {line["name"]: line for line in figures["timeline"]["data"]}
    assert lines["end of a step"]["x"] == [3, 5]
    assert lines["PyTorch's default (estimate)"]["y"] == [0, 30, 30, 30, 80, 80]
    assert lines["PyTorch's expandable segments (estimate)"]["y"] == [0, 40, 40, 40, 60, 60]


def test_report_replaces_an_earlier_one_whole_or_not_at_all(trace):
    path = report(trace, "--device", 3)
    earlier = path.read_text()
    result = shell('ulimit -f 100; "$@"', "report", trace, "-o", path)
    assert result.stderr == f"blockyard report: cannot write {path}: File too large\n"
    assert path.read_text() == earlier
    assert sorted(trace.parent.iterdir()) == [trace, path]
    assert "Device 0 of" in report(trace).read_text()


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
