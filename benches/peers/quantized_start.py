"""The time from a process's start to its first token, and the most memory that it held."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import with_llama_cpp as llama
from contenders import Refusal
from quantized_models import Model
from rounds import median_ratio

PROMPT = "The capital of France is"
DEPARTURES = (llama.NO_REPACK, llama.NO_MMAP, llama.NO_FLASH)
FIRST_TOKEN_COLUMNS = [
    *("File", "tensorhal, s", "llama.cpp's defaults, s", "Ours ÷ defaults"),
    *("llama.cpp's fastest, s", "Ours ÷ fastest"),
    *("File, MB", "Our peak, MB", "Defaults' peak, MB", "Fastest's peak, MB"),
]
LOAD_COLUMNS = ["Safetensors", "First token, s", "File, MB", "Peak, MB", "Peak ÷ file"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int


def run(command: list[str]) -> Run:
    """The time ends with the first line of output, so freeing the model is not counted."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        seconds = time.perf_counter() - start
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise Refusal(f"{command[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return Run(seconds, usage.ru_maxrss * 1024)


@dataclass
class Start:
    #: Our command line, with its options.
    ours: list[str]
    llama_cpp: llama.LlamaCpp
    #: The seconds between a run that is not timed and the one that is.
    pause: float

    def second_run(self, command: list[str]) -> Run:
        """The first brings the file into the page cache, and leaves memory in a known state."""
        run(command)
        time.sleep(self.pause)
        return run(command)

    def generate(self, model: Path) -> list[str]:
        return [*self.ours, "generate", str(model), "--prompt", PROMPT, "--max-tokens", "1"]

    def first_token_cells(self, model: Model, scheme: str) -> list[str]:
        file = model.file(scheme)

        def peer(form: llama.Form) -> list[str]:
            return self.llama_cpp.command(file, form, ["first-token", PROMPT])

        run(peer(()))
        fastest = llama.fastest_form(DEPARTURES, lambda form: run(peer(form)).seconds)
        commands = list(enumerate([self.generate(file), peer(()), peer(fastest)]))
        runs: list[list[Run]] = [[] for _ in commands]
        for number in range(model.rounds):
            for index, command in commands[:: -1 if number % 2 else 1]:
                runs[index].append(self.second_run(command))

        ours, *theirs = ([each.seconds for each in series] for series in runs)
        cells = [f"{median(ours):.3f}"]
        for times, form in zip(theirs, [(), fastest], strict=True):
            cells.append(llama.with_form(f"{median(times):.3f}", form))
            cells.append(f"{median_ratio(ours, times):.2f}×")
        return [*cells, *map(megabytes, [file.stat().st_size, *map(peak, runs)])]

    def load_cells(self, model: Model, scheme: str) -> list[str]:
        folder = model.file(scheme)
        runs = [self.second_run(self.generate(folder)) for _ in range(model.rounds)]
        seconds = median(each.seconds for each in runs)
        size = (folder / "model.safetensors").stat().st_size
        return [
            f"{seconds:.3f}",
            megabytes(size),
            megabytes(peak(runs)),
            f"{peak(runs) / size:.2f}",
        ]


def peak(runs: list[Run]) -> int:
    return max(each.peak_bytes for each in runs)


def megabytes(count: int) -> str:
    return f"{count / 1e6:.0f}"
