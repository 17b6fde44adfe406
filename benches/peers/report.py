"""Results as Markdown."""

import os
import platform
import subprocess
from pathlib import Path
from statistics import median

from cases import HERE
from ceilings import Ceiling
from rounds import Entry, Outcome
from workload import Row

CEILING_NAMES = {"fma": "FMA", "read": "read"}


def markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_header(columns: list[str]) -> str:
    return f"{markdown_row(columns)}\n|---|{'--:|' * (len(columns) - 1)}"


def milliseconds(row: Row, seconds: float) -> str:
    """Three significant figures. If a call decodes several tokens, the time is per token."""
    value = 1e3 * seconds / (row.workload.steps or 1)
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def machine() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    processor = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    rustc = subprocess.run(["rustc", "-V"], cwd=HERE, capture_output=True, text=True, check=True)
    cores = len(os.sched_getaffinity(0))
    return {"Processor": f"{processor}, {cores} cores", "Rust": rustc.stdout.split()[1]}


def header(contenders: list[str]) -> str:
    ratio = ["Fastest peer ÷ ours"] if len(contenders) > 1 else []
    times = [f"{name}, ms" for name in contenders]
    return markdown_header(["Work", *times, *ratio, "Share of ceiling"])


def line(outcome: Outcome, contenders: list[str]) -> str:
    row = outcome.row
    ratio = outcome.ratio()
    share = outcome.share()
    cells = [row.name, *(time_cell(row, outcome.best_of(name)) for name in contenders)]
    if len(contenders) > 1:
        cells.append("none" if ratio is None else f"{ratio:.2f}×")
    cells.append("none" if share is None else f"{share:.0%} of {CEILING_NAMES[outcome.ceiling]}")
    return markdown_row(cells)


def time_cell(row: Row, entry: Entry | None) -> str:
    if entry is None:
        return "none"
    form = "" if entry.form == row.workload.dtype else f" ({entry.form})"
    return milliseconds(row, median(entry.seconds)) + form


def footnotes(outcomes: list[Outcome], fma: Ceiling, read: Ceiling) -> str:
    def span(ceiling: Ceiling) -> str:
        return f"{min(ceiling.rates) / 1e9:.1f} to {max(ceiling.rates) / 1e9:.1f}"

    text = (
        f"The ceilings were {span(fma)} GFLOP/s and {span(read)} GB/s. Work that fits in a cache "
        "can exceed the second.\nBrackets name a peer's fastest variant, unless it is the default."
    )
    faults = [
        f"- {outcome.row.name}: {entry.contender} ({entry.form}) {entry.fault}"
        for outcome in outcomes
        for entry in outcome.entries
        if entry.fault
    ]
    return "\n".join([text, "", "Not counted:", "", *faults]) if faults else text
