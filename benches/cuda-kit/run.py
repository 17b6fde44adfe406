"""Checks and times tensorhal's CUDA and Vulkan devices on this machine's GPU. Needs only PyTorch.

Each step writes to the results folder as it goes, and runs whether or not the last one passed.
"""

import argparse
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from llama import Llama
from timing import HEADING, Row, Timer
from workloads import Maker

KIT = Path(__file__).resolve().parent
TENSORHAL = KIT / "tensorhal"
#: In the order that they run, with the seconds that each may take. Those add up to 12½ minutes.
STEPS = {
    "probes": 20,
    "times": 130,
    "decoding": 90,
    "training": 30,
    "quantized": 50,
    "check": 70,
    "sanitizer": 140,
    "vulkan": 180,
    "cpu": 40,
}
#: A stand-in is thousands of times slower than a GPU.
REHEARSAL_PATIENCE = 10
CHECKS_AT_ONCE = 4
TIMED_TRAINING_STEPS = 5
TOOLS = ("memcheck", "racecheck")


def share_cublaslt() -> None:
    """Has our programs use the very cuBLASLt that PyTorch does, wherever that is."""
    x = torch.ones(8, 8, device="cuda")
    torch.nn.functional.linear(x, x, x[0])
    lines = Path("/proc/self/maps").read_text().splitlines()
    folders = {str(Path(line[line.index("/") :]).parent) for line in lines if "libcublasLt" in line}
    paths = [*sorted(folders), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))


def listed(file: str) -> list[str]:
    return (KIT / file).read_text().split()


class Trial:
    def __init__(self, results: Path, is_rehearsal: bool) -> None:
        self.results = results
        self.is_rehearsal = is_rehearsal
        self.failures: list[str] = []
        self.deadline = time.monotonic() + STEPS["probes"]

    def take_step(self, step: str) -> None:
        print(f"== {step}", flush=True)
        start = time.monotonic()
        self.deadline = start + STEPS[step] * (REHEARSAL_PATIENCE if self.is_rehearsal else 1)
        getattr(self, step)()
        print(f"{step} took {time.monotonic() - start:.0f} s", flush=True)

    def run(self, name: str, *command: str | Path, excuse: str | None = None) -> str:
        """Returns the output. If that holds `excuse`, the exit status does not count."""
        log = self.results / f"{name}.txt"
        with log.open("w") as file:
            try:
                seconds = self.deadline - time.monotonic()
                status = subprocess.call(command, stdout=file, stderr=file, timeout=seconds)
                problem = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                problem = "it ran out of time"
        output = log.read_text()
        if problem and not (excuse and excuse in output):
            self.failures.append(f"{name}: {problem}; see {log.name}")
        last_line = output.strip().rpartition("\n")[2]
        # In one write, as several threads do this.
        print(f"{name}: {last_line}\n", end="", flush=True)
        return output

    def check_command(self, name: str, cases: int, device: str = "cuda") -> list[str | Path]:
        flags = ["--device", device, "--deny-fallback"]
        files = ["--report", f"{self.results / name}.json", "--out", str(self.results / "failures")]
        return [TENSORHAL, "check", *flags, *files, "--cases", str(cases)]

    def probes(self) -> None:
        self.run("probes", KIT / "cuda-probes", "record", self.results / "probes.json")
        # A difference says something about the stand-ins, and nothing about the backend.
        compare: list[str | Path] = [KIT / "cuda-probes", "compare", KIT / "stand-in-probes.json"]
        self.run("probes-compared", *compare, excuse="differences:")

    def check_each(self, device: str) -> list[dict[str, Any]]:
        """Each check has a process of its own, because a kernel's fault ends all work in one."""

        def run_one(check: str) -> None:
            name = f"check-{device}-{check}"
            command = self.check_command(name, 2 if self.is_rehearsal else 32, device)
            self.run(name, *command, "--only", check)

        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            list(pool.map(run_one, listed("checks.txt")))
        reports = self.results.glob(f"check-{device}-*.json")
        return [json.loads(path.read_text())["devices"][0] for path in reports]

    def check(self) -> None:
        devices = self.check_each("cuda")
        # A plan is named with its kernels, as in `cuda.f16.linear(cublaslt+fused.activate)`.
        plans = chain.from_iterable(device["kernels"] for device in devices)
        launched = {name for plan in plans for name in plan.partition("(")[2][:-1].split("+")}
        idle = [kernel for kernel in listed("kernels.txt") if kernel not in launched]
        passed = sum(device["passed"] for device in devices)
        summary = f"{passed} cases passed. Kernels never launched: {', '.join(idle) or 'none'}"
        print(summary)
        (self.results / "check.txt").write_text(summary + "\n")

    def sanitizer(self) -> None:
        path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        program = shutil.which("compute-sanitizer", path=path)
        if program is None:
            print("not run, as compute-sanitizer is not installed")
            return
        # Without cuBLASLt only our kernels run. Its own would be slow to instrument, and racecheck
        # has been seen to fail when it is told to pass over them.
        alone = ["env", "TENSORHAL_CUBLASLT=none", program, "--error-exitcode", "1"]
        others = ",".join(check for check in listed("checks.txt") if check != "hard_cases")

        def run_under(tool: str, part: str, checks: str) -> None:
            name = f"{tool}-{part}"
            command = [*alone, "--tool", tool, *self.check_command(name, 2), "--only", checks]
            self.run(name, *command, excuse="Device not supported")

        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            parts = [("hard", "hard_cases"), ("random", others)]
            runs = [pool.submit(run_under, tool, *part) for tool in TOOLS for part in parts]
        for run in runs:
            run.result()

    def vulkan(self) -> None:
        listing = self.run("devices", TENSORHAL, "devices", "--json").splitlines()
        # A Vulkan driver may print lines of its own.
        devices = [json.loads(line) for line in listing if line.startswith("{")]
        best = next(it for it in devices if it["device"].startswith("vulkan"))
        if not best["present"] or (best["software"] and not self.is_rehearsal):
            print(f"not run: {best.get('reason') or best['name']}")
            return
        passed = sum(device["passed"] for device in self.check_each("vulkan"))
        print(f"{passed} cases passed on {best['name']}")
        timer, maker = self.timer_and_maker("cuda")
        timer = replace(timer, device="vulkan", beside="cuda", repeat=min(timer.repeat, 10))
        self.table("vulkan", timer, (partial(timer.of_operation, it) for it in maker.for_vulkan()))

    def times(self) -> None:
        timer, maker = self.timer_and_maker("cuda")
        self.table("times", timer, (partial(timer.of_operation, it) for it in maker.for_a_gpu()))

    def decoding(self) -> None:
        timer, maker = self.timer_and_maker("cuda")
        model = Llama(replace(maker, dtype=torch.bfloat16))
        replies: set[str] = set()
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder))
            step = partial(timer.of_decoding, model, Path(folder), replies=replies)
            batches = (1, 2) if self.is_rehearsal else (1, 16, 64)
            self.table("decoding", timer, (partial(step, prompts) for prompts in batches))

    def training(self) -> None:
        timer, maker = self.timer_and_maker("cuda")
        timer = replace(timer, repeat=min(timer.repeat, TIMED_TRAINING_STEPS))
        model = Llama(replace(maker, dtype=torch.bfloat16))
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder))
            self.table("training", timer, [partial(timer.of_training, model, Path(folder))])

    def quantized(self) -> None:
        timer, maker = self.timer_and_maker("cuda")
        rows = (partial(timer.of_operation, workload) for workload in maker.quantized_products())
        self.table("quantized", timer, rows)

    def cpu(self) -> None:
        timer, maker = self.timer_and_maker("cpu")
        self.table("cpu", timer, (partial(timer.of_operation, it) for it in maker.for_a_cpu()))

    def timer_and_maker(self, device: str) -> tuple[Timer, Maker]:
        if self.is_rehearsal:
            timer = Timer(TENSORHAL, device, "cpu", rounds=1, repeat=1, copy_bytes=1 << 20)
            return timer, Maker("cpu", shrink=16)
        timer = Timer(TENSORHAL, device, device, rounds=3, repeat=50, copy_bytes=2 << 30)
        return timer, Maker(device, shrink=1)

    def table(self, name: str, timer: Timer, rows: Iterable[Callable[[], Row]]) -> None:
        """A failure costs its own row and no other, as time on such a machine is short."""
        lines: list[str] = []

        def add(*more: str) -> None:
            lines.extend(more)
            print(*more, sep="\n", flush=True)
            (self.results / f"{name}.md").write_text("\n".join(lines) + "\n")

        peer = f"PyTorch {torch.__version__} with {torch.get_num_threads()} threads"
        warning = " A rehearsal: these times mean nothing." if self.is_rehearsal else ""
        add(f"{timer.ask('devices')[0]['name']}, beside {peer}.{warning}")
        add(f"A copy moves {timer.bytes_per_us / 1e3:.0f} GB/s.", "", *HEADING)
        torch.manual_seed(0)
        for number, measure in enumerate(rows, start=1):
            if time.monotonic() > self.deadline:
                self.failures.append(f"{name}: it ran out of time before row {number}")
                break
            try:
                row = measure()
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                self.failures.append(f"{name}, row {number}: {error}")
                continue
            add(str(row))
            if row.mismatch:
                self.failures.append(f"{row.name}: {row.mismatch}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("."), metavar="DIR", help="where results.tar.gz goes"
    )
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--rehearse", action="store_true", help="small sizes, for the stand-ins")
    arguments = parser.parse_args()
    if not arguments.rehearse:
        if not torch.cuda.is_available():
            raise SystemExit("PyTorch finds no GPU; on the stand-ins, use --rehearse")
        share_cublaslt()
    results, archive = arguments.out / "results", arguments.out / "results.tar.gz"
    if results.exists() or archive.exists():
        raise SystemExit(f"{arguments.out} has results already; choose another folder with --out")
    results.mkdir(parents=True)

    trial = Trial(results, arguments.rehearse)
    device = trial.run("device", TENSORHAL, "devices", "--device", "cuda", "--json")
    if "stand-in" in device and not arguments.rehearse:
        trial.failures.append("the driver is a stand-in; use --rehearse, or take it off the path")
    if "without cuBLASLt" in device:
        trial.failures.append("cuBLASLt was not found, so no product would run as it should")
    try:
        for step in [] if trial.failures else [it for it in STEPS if it in arguments.only]:
            trial.take_step(step)
    finally:
        with tarfile.open(archive, "w:gz") as file:
            file.add(results, results.name)
        shutil.rmtree(results)
    if trial.failures:
        raise SystemExit("\n".join([f"These failed; {archive} has the logs:", *trial.failures]))
    print(f"Nothing failed. The results are in {archive}.")


if __name__ == "__main__":
    main()
