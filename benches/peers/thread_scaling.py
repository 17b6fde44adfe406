"""What a second thread gains us, what too many threads cost, and what an idle pool uses."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from contenders import Contender
from report import markdown_header, markdown_row, milliseconds
from rounds import enter, median_ratio
from workload import Row

CORES = len(os.sched_getaffinity(0))
CROWDS = (CORES + 1, 4 * CORES)
IDLE_SECONDS = 2


def cpu_seconds(contender: Contender) -> float:
    fields = Path(f"/proc/{contender.process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = int(fields[11]), int(fields[12])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


@dataclass
class ThreadScaling:
    #: Gives our worker with that many threads.
    start: Callable[[int], Contender]
    rounds: int
    seconds: float
    output: Path

    def run(self, rows: list[Row]) -> dict[str, object]:
        workers = {threads: self.start(threads) for threads in sorted({1, 2, CORES, *CROWDS})}
        columns = ["1 thread, ms", "2 threads, ms", "Gain"]
        columns += [f"Cost of {threads} threads on {CORES} cores" for threads in CROWDS]
        print(markdown_header(["Work", *columns]))
        results: dict[str, object] = {}
        for row in rows:
            results[row.name] = times = self.time(row, workers)
            cells = [milliseconds(row, median(times[threads])) for threads in (1, 2)]
            cells.append(f"{median_ratio(times[1], times[2]):.2f}×")
            cells += [f"{median_ratio(times[crowd], times[CORES]) - 1:+.0%}" for crowd in CROWDS]
            print(markdown_row([row.name, *cells]), flush=True)

        pool = workers[max(workers)]
        before = cpu_seconds(pool)
        pool.resume()
        time.sleep(IDLE_SECONDS)
        used = cpu_seconds(pool) - before
        print(f"\nAn idle pool of {max(workers)} used {used:.2f} s of CPU in {IDLE_SECONDS} s.")
        return {"seconds": results, "idle_cpu_share": used / IDLE_SECONDS}

    def time(self, row: Row, workers: dict[int, Contender]) -> dict[int, list[float]]:
        form = row.workload.dtype
        for threads, worker in workers.items():
            if fault := enter(worker, row.workload, form, self.output).fault:
                raise SystemExit(f"{row.name}, with {threads} threads: {fault}")
        times: dict[int, list[float]] = {threads: [] for threads in workers}
        for number in range(self.rounds):
            for threads in sorted(workers, reverse=number % 2 == 1):
                timing = workers[threads].ask("time", form=form, seconds=self.seconds)
                times[threads].append(timing["median"])
        for worker in workers.values():
            worker.ask("release", form=form)
        return times
