"""Says in plain words what a replay showed."""

from dataclasses import dataclass

from blockyard import get_option
from blockyard._cli import _comparison
from blockyard._cli._terminal import counted, quoted, size
from blockyard._cli._trace_file import Json, recorded_failure


@dataclass(frozen=True)
class Study:
    """All that is known of one device of a file. api/inspect/ makes the JSON."""

    name: str
    format: str
    kind: str
    notes: list[str]
    devices: list[Json]
    device: Json  # With the figures of each allocator.
    survey: Json

    @property
    def limit(self) -> int | None:
        """The smallest under which the replay completes."""
        best = _comparison.best_limit(self.device)
        return best[0] if best else None

    @property
    def requested(self) -> int:
        return int(self.device["peak_requested_bytes"])

    @property
    def recorded(self) -> int | None:
        recorded: int | None = self.device["recorded_peak_reserved_bytes"]
        return recorded

    @property
    def when(self) -> str:
        return "when memory ran out" if self.survey["out_of_memory"] else "at the peak"


def headline(study: Study) -> str:
    return " ".join(filter(None, [_outcome(study), _comparison.verdict(study.device)]))


def _outcome(study: Study) -> str:
    if study.limit is None:
        return f"The job asks for {size(study.requested)} at once, and the device is too small."
    if study.device["coverage"] == "moment":
        return f"The file's blocks take {size(study.requested)}."
    job = "the job" if study.device["coverage"] == "whole" else "the part of the job in this file"
    if get_option("spill") and study.limit < study.requested:
        return f"With blockyard {job} fits in {size(study.limit)} and spills the rest to the host."
    if study.device["recorded_out_of_memory"]:
        return (
            f"The job ran out of memory. With blockyard it gets past that in {size(study.limit)}."
        )
    return f"With blockyard {job} fits in {size(study.limit)}."


def details(study: Study) -> list[str]:
    sentences = [
        *study.notes,
        recorded_failure(study.device),
        _floor(study),
        *_comparison.warnings(study.device),
        _failure(study),
        _unnamed(study),
        _largest_user(study),
        _caveat(study),
    ]
    return [sentence for sentence in sentences if sentence]


def _floor(study: Study) -> str:
    at_least = "" if study.device["coverage"] == "whole" else "at least "
    return (
        f"The job itself asks for {at_least}{size(study.requested)} at its peak, so no allocator "
        "can fit it in less without spilling."
    )


def _failure(study: Study) -> str:
    failure, moment = study.survey["out_of_memory"], study.survey["moment"]
    if not failure:
        return ""
    needed = moment["requested_bytes"] + failure["bytes"]
    idle = max(moment["reserved_bytes"] - moment["requested_bytes"], 0)
    return (
        f"The replay ran out of memory at call {failure['call']:,}, a request for "
        f"{size(failure['bytes'])} that would have made {size(needed)} live. Of the "
        f"{size(moment['reserved_bytes'])} reserved then, {size(idle)} was not in use."
    )


def _unnamed(study: Study) -> str:
    moment = study.survey["moment"]
    users = moment["largest_labels"]
    if study.format == "blockyard" and not any(user["label"] for user in users):
        return "No block has a name. To get names, add --record-stacks to blockyard run."
    if len(users) < 2 or users[0]["label"] or not users[0]["bytes"]:
        return ""
    return (
        f"{users[0]['bytes'] / moment['requested_bytes']:.0%} of the memory live {study.when} "
        "has no name: it was allocated outside any scope, or before stacks were recorded."
    )


def _largest_user(study: Study) -> str:
    moment = study.survey["moment"]
    if not moment["requested_bytes"]:
        return ""
    of_all = f"of the memory live {study.when}"
    named = next((entry for entry in moment["largest_labels"] if entry["label"]), None)
    if named is None:
        largest = moment["largest_blocks"][0]["bytes"]
        return (
            f"The largest of {counted(moment['blocks'], 'block')} takes {size(largest)}, "
            f"{largest / moment['requested_bytes']:.0%} {of_all}."
        )
    return (
        f"The largest named user is {quoted(named['label'])}, with {size(named['bytes'])} in "
        f"{counted(named['blocks'], 'block')}: "
        f"{named['bytes'] / moment['requested_bytes']:.0%} {of_all}."
    )


def _caveat(study: Study) -> str:
    if study.device["recorded_out_of_memory"]:
        return "The file ends there, and the rest of the job may need more."
    return ""
