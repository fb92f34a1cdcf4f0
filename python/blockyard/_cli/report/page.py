"""Puts the report's page together."""

import json
from html import escape
from importlib import resources
from string import Template

import blockyard
from blockyard._cli import _comparison
from blockyard._cli._terminal import printable, short_label, size
from blockyard._cli._trace_file import Json, where
from blockyard._cli.report import charts, finding
from blockyard._cli.report.finding import Study


def plotly_script() -> str:
    """plotly.js, whose licence notice is at its top."""
    try:
        from plotly.offline import get_plotlyjs
    except ImportError as error:
        raise blockyard.MissingLibraryError(
            "the report needs plotly; run: pip install plotly"
        ) from error
    return str(get_plotlyjs())


def render(study: Study, plotly: str) -> str:
    device, survey, moment = study.device, study.survey, study.survey["moment"]
    figures = {
        "timeline": charts.timeline(study),
        "map": charts.address_map(study),
        "sizes": charts.streams_and_sizes(study),
    }
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        name=escape(study.name),
        subtitle=escape(
            f"Device {device['device']} of {study.kind}: {_comparison.describe(device)}. "
            f"Replayed with {survey['backing']} on "
            f"{where(survey['driver'])} by blockyard {blockyard.__version__}."
        ),
        headline=escape(finding.headline(study)),
        details=_items(finding.details(study)),
        tiles=_tiles(study),
        allocators=_allocators(device),
        when=study.when,
        users=_users(study),
        blocks=_table(
            ["Requested", "Share", "Stream", "Scope or stack"],
            [
                [size(b["bytes"]), _share(b, moment), str(b["stream"] or "default"), _label(b)]
                for b in moment["largest_blocks"]
            ],
        ),
        devices=_devices(study),
        # Without a "<", no name can end the script element.
        figures=json.dumps(figures, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=plotly,
    )


def _items(sentences: list[str]) -> str:
    return "".join(f"<li>{escape(printable(sentence))}</li>" for sentence in sentences)


def _tiles(study: Study) -> str:
    cut_short = " before it stopped" if study.survey["out_of_memory"] else ""
    tiles = {
        "Peak requested": study.requested,
        "Smallest limit for blockyard": study.limit,
        f"Peak reserved by blockyard{cut_short}": study.survey["peak_reserved_bytes"],
        "Peak spilled to the host": study.survey["peak_spilled_bytes"] or None,
        "Peak reserved when recorded": study.recorded,
    }
    return "".join(
        f"<div><dt>{title}</dt><dd>{size(count)}</dd></div>"
        for title, count in tiles.items()
        if count is not None
    )


def _allocators(device: Json) -> str:
    rows = [
        [
            *_comparison.cell(row.reserved, device),
            *_comparison.cell(row.limit, device),
            escape(row.title, quote=False),
        ]
        for row in _comparison.rows(device)
    ]
    return _table(["Peak reserved", "", "Smallest limit", "", "Allocator"], rows)


def _share(entry: Json, moment: Json) -> str:
    return f"{entry['bytes'] / max(moment['requested_bytes'], 1):.1%}"


def _label(entry: Json) -> str:
    label = entry["label"]
    if not label:
        return '<span class="muted">no name</span>'
    short = short_label(label)
    summary = escape(printable(short))
    if short == label:
        return summary
    whole = "\n".join(escape(printable(line)) for line in label.split("\n"))
    return f"<details><summary>{summary}</summary><pre>{whole}</pre></details>"


def _table(header: list[str], rows: list[list[str]]) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _users(study: Study) -> str:
    moment = study.survey["moment"]
    users = moment["largest_labels"]
    if not any(user["label"] for user in users):
        return ""
    table = _table(
        ["Requested", "Share", "Blocks", "Scope or stack"],
        [[size(u["bytes"]), _share(u, moment), f"{u['blocks']:,}", _label(u)] for u in users],
    )
    return f"<section><h2>Largest users {study.when}</h2>{table}</section>"


def _devices(study: Study) -> str:
    if len(study.devices) == 1:
        return ""
    rows = []
    for device in study.devices:
        number, recorded = device["device"], device["recorded_peak_reserved_bytes"]
        rows.append(
            [
                str(number),
                size(device["peak_requested_bytes"]),
                "unknown" if recorded is None else size(recorded),
                "this page" if number == study.device["device"] else f"--device {number}",
            ]
        )
    table = _table(["Device", "Peak requested", "Reserved when recorded", "Shown by"], rows)
    return f"<section><h2>All devices in the file</h2>{table}</section>"
