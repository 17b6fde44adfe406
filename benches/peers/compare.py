"""Times the CPU device beside PyTorch, ONNX Runtime, OpenVINO and candle.

All run on the same inputs and threads, in alternating rounds, after their outputs have been checked
against a float64 reference. Machines drift, so only the ratios of one run compare. The exit status
is 1 if an output of ours is wrong. For llama.cpp, see
`benches/peers/run quantized --help` and `benches/peers/run batches --help`, for peft,
`benches/peers/run training --help`, and for two ranks, `benches/peers/run ranks --help`.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import report
from cases import with_cases
from ceilings import Ceiling
from chart import chart
from contenders import PEER_NAMES, Contender, build_ours, start_ours, start_peer
from rounds import Outcome, Race
from suites import SUITES
from thread_scaling import ThreadScaling
from workload import Row

#: Each suite's rounds, and the seconds for which a form is called in each.
BUDGETS = {"table": (7, 0.15), "sweep": (5, 0.04), "primitives": (5, 0.04), "threads": (5, 0.2)}
BUDGETS["operations"] = (7, 0.1)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/peers/run", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", choices=SUITES, default="table")
    add("--only", nargs="+", default=[""], metavar="SUBSTRING", help="rows with any; x finds ×")
    add("--peers", nargs="+", choices=[*PEER_NAMES, "none"], default=list(PEER_NAMES))
    add("--rounds", type=positive)
    add("--seconds", type=float, help="how long a form is called for in each round")
    add("--threads", type=positive, default=2)
    add("--instruction-set", help="ours; the peers and the ceilings keep the widest")
    add("--json", type=Path, metavar="FILE", help="every form's error and its time in each round")
    add("--chart", type=Path, metavar="FILE.svg", help="a bar chart of the ratios")
    arguments = parser.parse_args()

    rounds, seconds = BUDGETS[arguments.suite]
    arguments.rounds, arguments.seconds = arguments.rounds or rounds, arguments.seconds or seconds
    is_alone = arguments.suite == "threads" or "none" in arguments.peers
    arguments.peers = [key for key in PEER_NAMES if key in arguments.peers and not is_alone]
    if arguments.suite in ("primitives", "operations"):
        arguments.peers = [key for key in arguments.peers if key == "pytorch"]
    if arguments.chart and is_alone:
        parser.error("a chart needs peers to compare with")
    return arguments


def select(suite: str, substrings: list[str]) -> list[Row]:
    def plain(text: str) -> str:
        return text.lower().replace("×", "x")

    rows = [row for row in SUITES[suite]() if any(plain(s) in plain(row.name) for s in substrings)]
    if not rows:
        raise SystemExit(
            f"no row of `{suite}` has {' or '.join(map(repr, substrings))} in its name"
        )
    return rows


def race_all(race: Race, rows: list[Row]) -> list[Outcome]:
    names, outcomes = [contender.name for contender in race.contenders], []
    print(report.header(names))
    for row in rows:
        outcomes.append(race.run(row))
        print(report.line(outcomes[-1], names), flush=True)
    print(f"\n{report.footnotes(outcomes, race.fma, race.read)}")
    return outcomes


def main(stack: ExitStack) -> int:
    arguments = parse_arguments()
    rows, program = with_cases(select(arguments.suite, arguments.only)), build_ours()
    output = Path(stack.enter_context(tempfile.TemporaryDirectory()), "output")

    def start(threads: int) -> Contender:
        return stack.enter_context(closing(start_ours(program, threads, arguments.instruction_set)))

    contenders = [start(arguments.threads)]
    for key in arguments.peers:
        contenders.append(stack.enter_context(closing(start_peer(key, arguments.threads))))
    setting = report.machine() | {worker.name: worker.ask("version") for worker in contenders}
    setting["Timing"] = f"{arguments.rounds} rounds of {arguments.seconds} s or more"
    print("".join(f"- {name}: {value}\n" for name, value in setting.items()))

    outcomes = []
    if arguments.suite == "threads":
        results = ThreadScaling(start, arguments.rounds, arguments.seconds, output).run(rows)
    else:
        meter = start(arguments.threads)
        fma, read = Ceiling(meter, "fma", output), Ceiling(meter, "read", output)
        race = Race(contenders, fma, read, arguments.rounds, arguments.seconds, output)
        outcomes = race_all(race, rows)
        records = [
            asdict(each) | {"ratio": each.ratio(), "share": each.share()} for each in outcomes
        ]
        results = {"flops_per_second": fma.rates, "bytes_per_second": read.rates, "rows": records}
    if arguments.json:
        arguments.json.write_text(json.dumps({"setting": setting} | results, indent=1) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart(outcomes), encoding="utf-8")
    return int(any(outcome.ours.fault for outcome in outcomes))


if __name__ == "__main__":
    with ExitStack() as workers_and_files:
        raise SystemExit(main(workers_and_files))
