"""The commands of docs/tutorial.md that need no GPU, on the recording of its job."""

from pathlib import Path

from support import output_of, python

PAGE = Path("docs/tutorial.md")
FOLDER = Path("examples/tutorial")


def blockyard(*arguments):
    return python("-m", "blockyard", *arguments, cwd=FOLDER)


def test_fit_prints_what_the_page_shows():
    output = output_of(blockyard("fit", "job.csv.gz"))
    assert f"$ blockyard fit job.csv.gz\n{output}\n```" in PAGE.read_text()


def test_the_recording_fails_under_the_jobs_limit_and_completes_with_spill():
    replay = ("replay", "job.csv.gz", "--driver", "simulated", "--limit", "4352MiB")
    assert blockyard(*replay).returncode == 3
    assert blockyard(*replay, "--spill", "2GiB").returncode == 0


def test_the_recording_gives_a_report(tmp_path):
    output_of(blockyard("report", "job.csv.gz", "-o", tmp_path / "report.html"))
    assert "5.10 GiB" in (tmp_path / "report.html").read_text()
