"""Sizes, names, colour and progress, for people at a terminal."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

_BAR_CELLS = 24
_LABEL_LENGTH = 160
_QUIET_SECONDS = 0.5


def size(count: float) -> str:
    """Such as "512 B" or "1.50 GiB"."""
    if count < 1024:
        return f"{count:.0f} B"
    units = ["KiB", "MiB", "GiB", "TiB"]
    while (count := count / 1024) >= 1024 and len(units) > 1:
        units.pop(0)
    return f"{count:.2f} {units[0]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Keeps a name from steering the terminal, or failing to encode."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short_label(label: str) -> str:
    """A name as it is; of a stack, the innermost frame outside installed packages."""
    frames = label.split("\n")
    if len(frames) > 1 and ".py:" in frames[0]:
        own = (frame for frame in frames if "-packages/" not in frame)
        label = PurePosixPath(next(own, frames[0])).name
    return label if len(label) <= _LABEL_LENGTH else label[:_LABEL_LENGTH] + "..."


def quoted(label: str) -> str:
    return f'"{printable(short_label(label))}"'


def bold(text: str) -> str:
    return _styled(text, "1")


def red(text: str) -> str:
    return _styled(text, "1;31")


def _styled(text: str, code: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or _is_dumb()
    return text if plain else f"\x1b[{code}m{text}\x1b[0m"


def _is_dumb() -> bool:
    return os.environ.get("TERM") == "dumb"


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Shows a bar on a terminal once the work proves long. Gives a function for the share done."""
    share: float | None = None
    done = threading.Event()

    def update(new_share: float) -> None:
        nonlocal share
        share = new_share

    def draw() -> None:
        ticks = 0
        while not done.wait(0.1 if ticks else _QUIET_SECONDS):
            if share is None:
                bar, percent = " " * (ticks % (_BAR_CELLS - 2)) + "###", ""
            else:
                bar, percent = "#" * round(share * _BAR_CELLS), f"{share:.0%}"
            sys.stderr.write(f"\r{title} [{bar:<{_BAR_CELLS}}] {percent}\x1b[K")
            sys.stderr.flush()
            ticks += 1
        if ticks:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()

    if not sys.stderr.isatty() or _is_dumb():
        yield update
        return
    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield update
    finally:
        done.set()
        drawer.join()
