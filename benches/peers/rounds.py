"""Checks every form of a row, and times the promising ones in alternating rounds."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

import cases
from ceilings import Ceiling
from contenders import OURS, Contender, Refusal
from workload import Row, Workload

#: A peer's tolerance is this many times ours, so that looser arithmetic does not disqualify it. f32
#: work done in 16 bits still fails.
PEER_ALLOWANCE = 4
#: A form leaves after the second round if it is this much slower than its contender's best...
OWN_MARGIN = 1.4
#: ...or than the best of any peer.
FIELD_MARGIN = 2.5
#: One round may have been unlucky, so after the first the margins are this much wider.
FIRST_ROUND_DOUBT = 2


@dataclass
class Entry:
    """One form of one contender."""

    contender: str
    form: str
    error: float | None = None
    #: Why it does not count.
    fault: str | None = None
    #: A call's time in each round that it ran.
    seconds: list[float] = field(default_factory=list)


@dataclass
class Outcome:
    row: Row
    entries: list[Entry]
    #: The kind of the ceiling that binds the row, and the time that it allows in each round.
    ceiling: str
    least_seconds: list[float] = field(default_factory=list)

    @property
    def ours(self) -> Entry:
        return self.entries[0]

    def best_of(self, contender: str) -> Entry | None:
        """Among the forms that ran the most rounds."""
        timed = [entry for entry in self.entries if entry.contender == contender and entry.seconds]
        return min(timed, key=lambda e: (-len(e.seconds), median(e.seconds)), default=None)

    def ratio(self) -> float | None:
        """The median over the rounds of a peer's time ÷ ours, for the peer that makes it least."""
        ours = self.ours.seconds
        rivals = [peer for peer in self.entries[1:] if ours and len(peer.seconds) == len(ours)]
        return min((median_ratio(peer.seconds, ours) for peer in rivals), default=None)

    def share(self) -> float | None:
        return median_ratio(self.least_seconds, self.ours.seconds) if self.ours.seconds else None


def median_ratio(above: list[float], below: list[float]) -> float:
    return median(a / b for a, b in zip(above, below, strict=True))


def enter(contender: Contender, workload: Workload, form: str, output: Path) -> Entry:
    """Prepares a form and checks its output."""
    entry = Entry(contender.name, form)
    try:
        contender.ask("prepare", workload=asdict(workload), form=form, output=str(output))
    except Refusal as refusal:
        entry.fault = "failed: " + " ".join(str(refusal).split())[:300]
        return entry
    entry.error = cases.error(workload, output)
    tolerance = cases.tolerance(workload) * (1 if contender.name == OURS else PEER_ALLOWANCE)
    if entry.error > tolerance:
        entry.fault = f"wrong: its error is {entry.error:.1e}, beyond {tolerance:.1e}"
    elif workload.kind in ("prefill", "decode") and not cases.chooses_well(workload, output):
        entry.fault = "wrong: it would choose an unlikely token"
    return entry


def is_promising(entry: Entry, entries: list[Entry], doubt: float) -> bool:
    if entry.contender == OURS:
        return True
    peers = [peer for peer in entries if peer.contender != OURS and peer.seconds]
    margins = (OWN_MARGIN if peer.contender == entry.contender else FIELD_MARGIN for peer in peers)
    limits = (margin * min(peer.seconds) for margin, peer in zip(margins, peers, strict=True))
    return min(entry.seconds) <= doubt * min(limits)


@dataclass
class Race:
    #: Ours comes first.
    contenders: list[Contender]
    fma: Ceiling
    read: Ceiling
    rounds: int
    #: How long each form is called for in each round.
    seconds: float
    output: Path

    def run(self, row: Row) -> Outcome:
        workload, cost = row.workload, cases.cost(row.workload)
        limits = [(self.fma, cost.flops), (self.read, cost.bytes)]
        ceiling, amount = max(limits, key=lambda limit: limit[1] / max(limit[0].rates))
        entered = [
            (contender, enter(contender, workload, form, self.output))
            for contender in self.contenders
            for form in contender.ask("forms", workload=asdict(workload))
        ]
        outcome = Outcome(row, [entry for _, entry in entered], ceiling.kind)

        running = [(contender, entry) for contender, entry in entered if not entry.fault]
        for number in range(self.rounds):
            outcome.least_seconds.append(amount / ceiling.measure())
            # Each order is followed by its reverse, so that a steady drift favours nobody.
            for contender, entry in running[:: -1 if number % 2 else 1]:
                timing = contender.ask("time", form=entry.form, seconds=self.seconds)
                entry.seconds.append(timing["median"])
            if number < 2:
                doubt = FIRST_ROUND_DOUBT if number == 0 else 1
                running = [
                    pair for pair in running if is_promising(pair[1], outcome.entries, doubt)
                ]
        for contender, entry in entered:
            contender.ask("release", form=entry.form)
        return outcome
