"""The models of the suites beside llama.cpp, and their files, which are made once and kept."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cases import HERE
from huggingface_hub import snapshot_download
from with_llama_cpp import FOLDER

SCHEMES = ("Q8_0", "Q4_0", "Q4_K_M")
#: The scheme that stands for a folder of safetensors, which only the random model has.
SAFETENSORS = "safetensors"


@dataclass(frozen=True)
class Model:
    name: str
    #: Its name on the Hub, or nothing if its weights are random.
    source: str
    #: The tokens that a timed call decodes.
    steps: int
    rounds: int
    #: The calls by which each form of llama.cpp is judged.
    trials: int

    def file(self, scheme: str) -> Path:
        return FOLDER / f"{self.name}-{scheme}{'' if scheme == SAFETENSORS else '.gguf'}"


SMOLLM2 = Model("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", steps=64, rounds=7, trials=2)
RANDOM_LLAMA = Model("Llama-3.2-1B", "", steps=16, rounds=3, trials=1)


def make_missing(model: Model, schemes: list[str]) -> None:
    missing = [scheme for scheme in schemes if not model.file(scheme).exists()]
    if missing:
        print(f"Making {model.name} in {', '.join(missing)}", file=sys.stderr)
        # In a process of its own: a child's reported peak memory starts from this one's, which must
        # stay small.
        subprocess.run([sys.executable, HERE / "make_models.py", model.name, *missing], check=True)


def download(name: str) -> Path:
    """A model's folder, without the weights that it also has in other formats."""
    wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    return Path(snapshot_download(name, allow_patterns=wanted))
