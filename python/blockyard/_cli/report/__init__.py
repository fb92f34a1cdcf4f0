"""blockyard report: writes one self-contained page about a file."""

from pathlib import Path

from blockyard._cli import _comparison, _trace_file
from blockyard._cli._terminal import printable
from blockyard._cli._trace_file import Json, TraceFile
from blockyard._cli.report import finding, output, page

_EPILOG = """\
It shows the device that ran out of memory, or else the one that needs the most,
replayed on the simulated device, unless told otherwise. With --limit, it shows
the moment that the replay ran out."""


def main(arguments: list[str]) -> int:
    parser = _trace_file.new_parser("report", epilog=_EPILOG, takes_limit=True)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("report.html"), help="default: report.html"
    )
    options = parser.parse_args(arguments)
    output.check(options.output, Path(options.file))
    plotly = page.plotly_script()

    file = TraceFile(options, default_driver="simulated")
    device = max(file.devices, key=_need)
    survey = file.run("survey", device, "Replaying")
    study = finding.Study(
        name=printable(Path(options.file).name),
        format=file.format,
        kind=file.kind,
        notes=file.notes,
        devices=file.devices,
        device=_comparison.beside_replay(file, device, survey) | device,
        survey=survey,
    )
    output.write(options.output, page.render(study, plotly))
    print(finding.headline(study))
    print(f"Wrote {printable(str(options.output))}")
    return 0


def _need(device: Json) -> tuple[bool, int]:
    return bool(device["recorded_out_of_memory"]), device["peak_requested_bytes"]
