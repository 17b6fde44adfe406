"""Times us beside PyTorch. Every time is that of one warm call and a wait for it."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from llama import Llama, Step
from lora import BATCH, Training
from workloads import Workload

Call = Callable[[], object]

HEADING = [
    "| Work | Ours, µs | PyTorch, µs | PyTorch ÷ ours | Other peers, µs | Our rate | Error |",
    "|---|--:|--:|--:|---|---|--:|",
]
TIMEOUT_S = 60
#: How far a loss may lie from PyTorch's, as a share of the distance that PyTorch's has fallen.
LOSS_TOLERANCE = 0.1


@dataclass
class Row:
    name: str
    #: In µs, by contender: `ours`, `eager`, and any other peers.
    times: dict[str, float]
    flops: float = 0.0
    #: For work that is bound by memory, what its bytes would take at the rate of a large copy.
    copy_us: float = 0.0
    error: float | None = None
    #: Why our result was wrong, if it was. Its time is reported all the same.
    mismatch: str | None = None

    def __str__(self) -> str:
        peers = dict(self.times)
        ours, eager = peers.pop("ours"), peers.pop("eager")
        if self.copy_us:
            rate = f"{100 * self.copy_us / ours:.0f}% of a copy"
        else:
            rate = f"{self.flops / ours / 1e6:.3g} TFLOP/s" if self.flops else ""
        others = ", ".join(f"{name} {us:.1f}" for name, us in peers.items())
        error = "" if self.error is None else f"{self.error:.1e}"
        verdict = f"{error} **wrong**" if self.mismatch else error
        times = f"{ours:.1f} | {eager:.1f} | {eager / ours:.2f}×"
        return f"| {self.name} | {times} | {others} | {rate} | {verdict} |"


@dataclass
class Timer:
    tensorhal: Path
    #: Where our work runs, and where PyTorch's does. They differ in a rehearsal.
    device: str
    peer_device: str
    rounds: int
    repeat: int
    #: The size of the copy that shows how fast memory is.
    copy_bytes: int
    #: Another of our devices, on which each operation is timed too.
    beside: str | None = None

    @cached_property
    def bytes_per_us(self) -> float:
        """Of a copy, counting both what it reads and what it writes."""
        source = torch.rand(self.copy_bytes // 4, device=self.peer_device)
        return 2 * self.copy_bytes / self.peer_us(partial(torch.empty_like(source).copy_, source))

    def peer_us(self, call: Call) -> float:
        times = []
        for _ in range(self.repeat + 1):
            start = time.perf_counter()
            call()
            if self.peer_device == "cuda":
                torch.cuda.synchronize()
            times.append(1e6 * (time.perf_counter() - start))
        return statistics.median(times[1:])

    def ask(self, *arguments: str | Path, variables: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Our command's lines of JSON, which a wrong result has too."""
        flags = ["--device", self.device, "--deny-fallback", "--json"]
        command = ["env", *variables, self.tensorhal, *arguments, *flags]
        finished = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=TIMEOUT_S
        )
        if not finished.stdout:
            raise RuntimeError(finished.stderr)
        return [json.loads(line) for line in finished.stdout.splitlines()]

    def peers(self, eager: Call) -> dict[str, Call]:
        peers = {"eager": eager}
        if self.peer_device == "cuda":
            peers["graph"] = self.replayed(eager)
        return peers

    def replayed(self, call: Call) -> Call:
        """The call as a CUDA graph."""
        # Libraries must have made their workspaces before a capture, and on a side stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.peer_us(call)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
        replay: Call = graph.replay
        return replay

    def in_turns(
        self, ours: dict[str, Callable[[], float]], peers: dict[str, Call]
    ) -> dict[str, float]:
        timers = ours | {name: partial(self.peer_us, it) for name, it in peers.items()}
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(self.rounds)]
        return {name: statistics.median(times[name] for times in rounds) for name in timers}

    def of_operation(self, workload: Workload) -> Row:
        peers = self.peers(partial(workload.peer, workload.tensors))
        peers |= {name: partial(it, workload.tensors) for name, it in workload.other_peers.items()}
        answers: list[dict[str, Any]] = []
        with tempfile.TemporaryDirectory() as folder:
            case = Path(folder) / "case.safetensors"

            def our_us() -> float:
                # Comparing takes far longer than the work, so only the first round does it.
                if len(answers) < 2:
                    workload.save(case, with_expected=not answers)
                answers.extend(self.ask("run", case, "--repeat", str(self.repeat)))
                return 1e3 * float(answers[-1]["median_ms"])

            def other_us(device: str) -> float:
                other = replace(self, device=device)
                [answer] = other.ask("run", case, "--repeat", str(self.repeat))
                return 1e3 * float(answer["median_ms"])

            ours: dict[str, Callable[[], float]] = {"ours": our_us}
            if self.beside:
                ours[f"ours on {self.beside}"] = partial(other_us, self.beside)
            times = self.in_turns(ours, peers)
        copy_us = workload.traffic_bytes / self.bytes_per_us
        checked = answers[0]
        return Row(
            workload.name, times, workload.flops, copy_us, checked["error"], checked["reason"]
        )

    def of_decoding(self, model: Llama, folder: Path, prompts: int, replies: set[str]) -> Row:
        """`folder` has the model. `replies` gathers those to the first prompt, which must agree."""

        def our_us(*flags: str, overlap: int = 0) -> float:
            arguments = [folder, *model.generate_flags(folder, prompts), *flags]
            answers = self.ask(
                "generate", *arguments, variables=[f"TENSORHAL_CUDA_OVERLAP={overlap}"]
            )
            replies.add(answers[0]["text"])
            return 1e6 * prompts / float(answers[-1]["total_decode_tokens_per_s"])

        step = Step(model, prompts)
        ours: dict[str, Callable[[], float]] = {
            "ours": our_us,
            "ours with --no-replay": partial(our_us, "--no-replay"),
            "ours overlapped": partial(our_us, overlap=1),
        }
        times = self.in_turns(ours, self.peers(step))
        name = model.maker.named(f"A step of a Llama of 1B parameters, batch {prompts}")
        mismatch = "the first prompt's reply has changed" if len(replies) > 1 else None
        return Row(name, times, copy_us=step.bytes_read() / self.bytes_per_us, mismatch=mismatch)

    def of_training(self, model: Llama, folder: Path) -> Row:
        """`folder` has the model. Both sides take the same steps, of which the first warms up."""
        peer = Training(model)
        answers = self.ask("train", folder, *peer.flags(folder, steps=self.repeat + 1))
        ours = [answer for answer in answers if "step" in answer and "ms" in answer]
        if len(ours) <= self.repeat:
            raise RuntimeError(f"training stopped after {len(ours)} steps: {answers[-1]}")
        our_us = 1e3 * statistics.median(float(step["ms"]) for step in ours[1:])
        times = {"ours": our_us, "eager": self.peer_us(peer)}

        found, expected = [float(step["loss"]) for step in ours], [*map(float, peer.losses)]
        gap = max(abs(a - b) for a, b in zip(found, expected, strict=True))
        error = gap / abs(expected[0] - expected[-1])
        mismatch = None if error <= LOSS_TOLERANCE else f"its losses are {found}, not {expected}"
        name = f"A LoRA step of a Llama of 1B parameters, {BATCH}×{peer.length} tokens"
        return Row(model.maker.named(name), times, peer.flops(), error=error, mismatch=mismatch)
