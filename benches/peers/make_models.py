"""Makes a model's files with llama.cpp's own tools: `make_models.py MODEL SCHEME...`."""

import ctypes
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import llama_cpp
import random_llama
from quantized_models import RANDOM_LLAMA, SAFETENSORS, SMOLLM2, download
from with_llama_cpp import FOLDER, source


def convert(folder: Path, out: Path) -> None:
    converter = [sys.executable, str(source() / "convert_hf_to_gguf.py")]
    command = [*converter, str(folder), "--outtype", "bf16", "--outfile", str(out)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise SystemExit(finished.stderr)


def quantize(original: Path, scheme: str, out: Path) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{scheme}")
    if llama_cpp.llama_model_quantize(bytes(original), bytes(out), ctypes.byref(options)) != 0:
        raise SystemExit(f"llama.cpp could not quantise {original} to {scheme}")


def main(scratch: Path) -> None:
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    name, *schemes = sys.argv[1:]
    model = {model.name: model for model in (SMOLLM2, RANDOM_LLAMA)}[name]
    original, narrow, finished = (scratch / f"{stage}.gguf" for stage in range(3))
    if model.source:
        convert(download(model.source), original)
    else:
        random_llama.write_narrow(original)
    for scheme in schemes:
        if scheme == SAFETENSORS:
            random_llama.write_folder(download(SMOLLM2.source), finished)
        elif model.source:
            quantize(original, scheme, finished)
        else:
            quantize(original, scheme, narrow)
            random_llama.widen(narrow, source() / "models/ggml-vocab-llama-bpe.gguf", finished)
        finished.rename(model.file(scheme))


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        main(Path(folder))
