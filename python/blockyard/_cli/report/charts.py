"""The report's charts, as plotly.js takes them."""

import html
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from blockyard._cli._comparison import PYTORCH
from blockyard._cli._terminal import counted, printable, size
from blockyard._cli._trace_file import Json
from blockyard._cli.report.finding import Study

_BLUE, _ORANGE, _PURPLE, _GREY = "#2a6fbb", "#e8923a", "#8e5bb5", "#5b6573"
_GREEN = "#2f9e77"
_STREAM_COLOURS = [_BLUE, _ORANGE, _GREEN, _PURPLE, "#c9517a", "#62b2dd", "#9aa3ae"]
_STATE_COLOURS = {"live": _BLUE, "pending": _PURPLE, "free": "#f4c48f"}
_MOST_MAP_ROWS = 16


def stream_name(stream: int) -> str:
    return f"stream {stream}" if stream else "default stream"


def timeline(study: Study) -> Json:
    points, moment = study.survey["timeline"], study.survey["moment"]
    scale, unit = _unit(max(*points["reserved"], study.recorded or 0))
    rows = [0, *points["rows"]]

    def line(name: str, values: list[int], colour: str, **style: object) -> Json:
        return {
            "name": name,
            "x": rows,
            "y": [value / scale for value in [0, *values]],
            "mode": "lines",
            "line": {"color": colour, "width": 1.5, "shape": "vh"},
            "hovertemplate": f"%{{y:.3f}} {unit}",
            **style,
        }

    data = [
        line("requested", points["requested"], _BLUE, fill="tozeroy", fillcolor="#2a6fbb30"),
        line("reserved by blockyard", points["reserved"], _ORANGE),
    ]
    for (mode, name), colour in zip(PYTORCH.items(), (_PURPLE, _GREEN)):
        data.append(line(f"{name} (estimate)", points["pytorch"][mode], colour))
    if points["steps"]:
        data.append(
            {
                "name": "end of a step",
                "x": points["steps"],
                "y": [0] * len(points["steps"]),
                "mode": "markers",
                "marker": {"color": _GREY, "size": 8, "symbol": "triangle-up"},
                "hoverinfo": "skip",
                "cliponaxis": False,
            }
        )
    if study.recorded is not None:
        data.append(
            {
                "name": "most reserved when recorded",
                "x": [0, rows[-1]],
                "y": [study.recorded / scale] * 2,
                "mode": "lines",
                "line": {"color": _GREY, "width": 1.5, "dash": "dash"},
                "hoverinfo": "skip",
            }
        )
    data.append(
        {
            "name": "out of memory" if study.survey["out_of_memory"] else "peak",
            "x": [moment["row"]],
            "y": [moment["requested_bytes"] / scale],
            "mode": "markers",
            "marker": {"color": "#1c2430", "size": 9, "symbol": "diamond"},
            "hoverinfo": "skip",
            "cliponaxis": False,
        }
    )
    return _figure(
        data,
        xaxis={"title": {"text": "calls"}, "range": [0, rows[-1]], "showgrid": False},
        yaxis={"ticksuffix": f" {unit}", "rangemode": "tozero", "ticklabelstandoff": 6},
        hovermode="x unified",
    )


def address_map(study: Study) -> Json:
    """The reserved memory in address order, wrapped like a paragraph."""
    runs = study.survey["moment"]["map"]
    total = sum(run["bytes"] for run in runs)
    width = 1 << (max(total - 1, 0) // _MOST_MAP_ROWS).bit_length()
    bars: dict[str, Json] = {state: defaultdict(list) for state in _STATE_COLOURS}
    offset = 0
    for run in runs:
        free = run["bytes"] - run["live"] - run["pending"]
        for state, count in zip(_STATE_COLOURS, (run["live"], run["pending"], free)):
            for row, column, length in _wrap(offset, count, width):
                bars[state]["y"].append(row)
                bars[state]["base"].append(round(column / width, 6))
                bars[state]["x"].append(round(length / width, 6))
                bars[state]["hovertext"].append(_describe(run, state, count))
            offset += count
    data = [
        {
            **bars[state],
            "type": "bar",
            "orientation": "h",
            "name": state,
            "width": 0.86,
            "hoverinfo": "text",
            "marker": {"color": colour, "line": {"color": "white", "width": 0.5}},
        }
        for state, colour in _STATE_COLOURS.items()
        if bars[state]
    ]
    rows = list(range(math.ceil(total / width)))
    return _figure(
        data,
        barmode="overlay",
        hovermode="closest",
        xaxis={"visible": False, "range": [0, 1]},
        yaxis={
            "range": [len(rows) - 0.5, -0.5],
            "tickvals": rows,
            "ticktext": [f"{_tick(row * width)} " for row in rows],
            "showgrid": False,
            "zeroline": False,
        },
    )


def streams_and_sizes(study: Study) -> Json:
    entries = study.survey["moment"]["by_stream_and_size"]
    by_stream: Counter[int] = Counter()
    for entry in entries:
        by_stream[entry["stream"]] += entry["bytes"]
    shown = [stream for stream, _ in by_stream.most_common(len(_STREAM_COLOURS) - 1)]
    byte_counts: dict[str, Counter[int]] = {stream_name(s): Counter() for s in shown}
    blocks: Counter[tuple[str, int]] = Counter()
    for entry in entries:
        name = stream_name(entry["stream"]) if entry["stream"] in shown else "other streams"
        byte_counts.setdefault(name, Counter())[entry["up_to"]] += entry["bytes"]
        blocks[name, entry["up_to"]] += entry["blocks"]

    classes = sorted({entry["up_to"] for entry in entries})
    scale, unit = _unit(max((entry["bytes"] for entry in entries), default=0))
    data = [
        {
            "type": "bar",
            "name": f"{name}: {size(sum(counts.values()))}",
            "x": [_tick(up_to) for up_to in classes],
            "y": [counts[up_to] / scale for up_to in classes],
            "hovertext": [
                f"{name}: {size(counts[up_to])} in {counted(blocks[name, up_to], 'block')}"
                for up_to in classes
            ],
            "hoverinfo": "text",
            "marker": {"color": colour},
        }
        for (name, counts), colour in zip(byte_counts.items(), _STREAM_COLOURS)
    ]
    return _figure(
        data,
        barmode="stack",
        xaxis={
            "title": {"text": "size of a block, rounded up to a power of two"},
            "showgrid": False,
        },
        yaxis={"ticksuffix": f" {unit}", "ticklabelstandoff": 6},
    )


def _figure(data: list[Json], *, xaxis: Json, yaxis: Json, **layout: object) -> Json:
    axis = {"automargin": True, "gridcolor": "#e8ebef", "zerolinecolor": "#c9ced6"}
    return {
        "data": data,
        "layout": {
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": _GREY},
            "margin": {"l": 80, "r": 10, "t": 30, "b": 10},
            "showlegend": True,
            "legend": {
                "orientation": "h",
                "x": 0,
                "y": 1.02,
                "yanchor": "bottom",
                "traceorder": "normal",
            },
            "xaxis": axis | xaxis,
            "yaxis": axis | yaxis,
            **layout,
        },
    }


def _tick(count: int) -> str:
    return size(count).replace(".00", "")


def _unit(largest: int) -> tuple[int, str]:
    unit = size(largest).split()[1]
    return 1024 ** "BKMGT".index(unit[0]), unit


def _wrap(offset: int, count: int, width: int) -> Iterator[tuple[int, int, int]]:
    """The row, column and length of each piece of a range."""
    while count > 0:
        row, column = divmod(offset, width)
        length = min(count, width - column)
        yield row, column, length
        offset, count = offset + length, count - length


def _describe(run: Json, state: str, count: int) -> str:
    among = f" among {run['blocks']:,} small blocks" if run["blocks"] > 1 else ""
    text = f"{size(count)} {state}{among} at {run['address']:#x}"
    # plotly.js reads tags in hover text.
    label = html.escape(printable(run["label"]), quote=False)
    return f"{text}<br>{label}" if label else text
