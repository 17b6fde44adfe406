"""How far quantised logits are from the original model's, as mean KL divergence.

PyTorch is imported here, so this comes after all that measures memory.
"""

import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers
from cases import HERE
from contenders import Refusal
from quantized_models import Model, download
from safetensors.torch import load_file, save_file
from with_llama_cpp import LlamaCpp

COLUMNS = [
    *("File", "llama.cpp", "tensorhal", "Ours ÷ llama.cpp"),
    *("llama.cpp on our export", "Our `--quantize`"),
]


class Quality:
    def __init__(self, ours: list[str], llama_cpp: LlamaCpp, model: Model, scratch: Path) -> None:
        self.ours, self.llama_cpp, self.scratch = ours, llama_cpp, scratch
        self.folder = download(model.source)
        transformers.logging.disable_progress_bar()
        text = (HERE / "quality.txt").read_text(encoding="utf-8")
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        ids = tokenizer(text, return_tensors="pt").input_ids
        self.tokens = ids.numel()
        save_file({"input_ids": ids}, scratch / "inputs.safetensors")
        ids.numpy().astype("<i4").tofile(scratch / "ids")
        loader = transformers.AutoModelForCausalLM
        with torch.no_grad():
            logits = loader.from_pretrained(self.folder, dtype=torch.float32)(ids).logits
        self.original = logits[0].log_softmax(-1)

    def cells(self, model: Model, scheme: str) -> list[str]:
        theirs, ours = self.of_llama_cpp(model.file(scheme)), self.of_ours(model.file(scheme))
        cells = [f"{theirs:#.3g}", f"{ours:#.3g}", f"{ours / theirs:.2f}×"]
        quantize, export = ["--quantize", scheme.lower()], self.scratch / f"{scheme}.gguf"
        call([*self.ours, "export", self.folder, *quantize, "--out", export])
        divergences = self.of_llama_cpp(export), self.of_ours(self.folder, *quantize)
        return [*cells, *(f"{divergence:#.3g}" for divergence in divergences)]

    def of_llama_cpp(self, file: Path) -> float:
        out = self.scratch / "logits"
        call([*self.llama_cpp.command(file, (), ["logits", self.scratch / "ids", out])])
        return self.divergence(torch.from_numpy(np.fromfile(out, "<f4")))

    def of_ours(self, model: Path, *options: str) -> float:
        inputs, out = self.scratch / "inputs.safetensors", self.scratch / "logits.safetensors"
        call([*self.ours, "forward", model, *options, "--inputs", inputs, "--out", out])
        return self.divergence(load_file(out)["logits"])

    def divergence(self, logits: torch.Tensor) -> float:
        """In nats, with the original's distribution as the true one."""
        other = logits.float().view_as(self.original).log_softmax(-1)
        return float((self.original.exp() * (self.original - other)).sum(-1).mean())


def call(command: list[str | Path]) -> None:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise Refusal(finished.stderr)
