"""Decoding and prefill beside llama.cpp, in processes that have the model loaded."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import with_llama_cpp as llama
from ceilings import Ceiling
from contenders import Contender, Refusal
from quantized_models import Model
from rounds import median_ratio
from safetensors.numpy import save_file
from workload import Workload

PREFILL_TOKENS = 512
#: The most by which our logits may differ from llama.cpp's, as a share of how widely they spread.
#: Both round activations to 8 bits, each in its own way. A fault leaves them nearly unrelated.
DISAGREEMENT = 0.2
DEPARTURES = {
    "decode": (llama.NO_FLASH, llama.F32_CACHE, llama.NO_REPACK, llama.NO_MMAP),
    "prefill": (llama.NO_FLASH, llama.NO_REPACK, llama.SMALL_BATCH),
}
RATE_COLUMNS = ["File", "tensorhal, tokens/s", "llama.cpp, tokens/s", "Ours ÷ llama.cpp"]
COLUMNS = {
    "decode": [*RATE_COLUMNS, "tensorhal, GB/s", "llama.cpp, GB/s", "Read ceiling, GB/s"],
    "prefill": RATE_COLUMNS,
}


@dataclass
class Speed:
    #: Gives a new worker of ours.
    start: Callable[[], Contender]
    llama_cpp: llama.LlamaCpp
    read: Ceiling
    #: The tokens that come before those decoded.
    context: int
    scratch: Path

    def cells(self, kind: str, model: Model, scheme: str) -> list[str]:
        prompt, steps = (self.context, model.steps) if kind == "decode" else (PREFILL_TOKENS, 0)
        ids = np.random.default_rng(0).integers(1000, 20000, (1, prompt + steps))
        save_file({"ids": ids}, self.scratch / "inputs.safetensors")
        ids.astype("<i4").tofile(self.scratch / "ids")
        file, our_logits, their_logits = model.file(scheme), self.scratch / "a", self.scratch / "b"
        workload = Workload(kind, model=str(file), lengths=[prompt], folder=str(self.scratch))

        with ExitStack() as workers:

            @cache
            def peer(form: llama.Form) -> Contender:
                task = ["time", self.scratch / "ids", their_logits, prompt]
                worker = Contender(llama.LLAMA_CPP, self.llama_cpp.command(file, form, task), {})
                return workers.enter_context(closing(worker))

            ours = workers.enter_context(closing(self.start()))
            ours.ask("prepare", workload=asdict(workload), form=kind, output=str(our_logits))
            form = llama.fastest_form(
                DEPARTURES[kind],
                lambda form: min(time(peer(form), kind)["median"] for _ in range(model.trials)),
            )
            check_agreement(our_logits, their_logits, steps or 1)

            answers: dict[Contender, list[dict[str, float]]] = {ours: [], peer(form): []}
            ceilings = []
            for number in range(model.rounds):
                ceilings.append(self.read.measure())
                for worker in list(answers)[:: -1 if number % 2 else 1]:
                    answers[worker].append(time(worker, kind))
            weight_bytes = answers[peer(form)][0]["weight_bytes"]

        our_times, their_times = ([x["median"] for x in each] for each in answers.values())
        rates = [(steps or prompt) / median(times) for times in (our_times, their_times)]
        cells = [f"{rates[0]:.1f}", llama.with_form(f"{rates[1]:.1f}", form)]
        cells.append(f"{median_ratio(their_times, our_times):.2f}×")
        if kind == "decode":
            streams = [*(rate * weight_bytes for rate in rates), median(ceilings)]
            cells += [f"{stream / 1e9:.1f}" for stream in streams]
        return cells


def time(worker: Contender, kind: str) -> dict[str, float]:
    """One call."""
    return dict(worker.ask("time", form=kind, seconds=0))


def check_agreement(our_logits: Path, their_logits: Path, tokens: int) -> None:
    files = our_logits, their_logits
    ours, theirs = (np.fromfile(file, "<f4").reshape(tokens, -1) for file in files)
    # Token by token, since a shift of all of one's logits changes no probability.
    share = np.mean(np.std(ours - theirs, axis=1) / np.std(theirs, axis=1))
    if not share <= DISAGREEMENT:
        raise Refusal(f"our logits differ from llama.cpp's by {share:.2f} of their spread")
