"""Draws the inputs of the workloads on standard input, and computes their outputs in float64.

A model's reference is transformers' own, so it also checks the networks that the peers are given.
"""

import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from networks import load_network
from safetensors.torch import save_file
from with_pytorch import DTYPES, PyTorch
from workload import MODEL_KINDS, Workload


def operation_case(workload: Workload) -> tuple[torch.Tensor, float, float]:
    """Writes the inputs, and gives the output and the flops and bytes that it takes."""
    tensors = {
        name: torch.randint(int(bound), shape)
        if name == "indices"
        else torch.empty(shape).uniform_(-bound, bound).to(DTYPES[workload.dtype])
        for name, shape, bound in workload.draws
    }
    save_file(tensors, Path(workload.folder, "inputs.safetensors"))
    network = load_network(workload)
    expected = PyTorch(workload, "f64", network).bind(network.calls[0])()

    sizes = {name: tensor.numel() for name, tensor in tensors.items()}
    match workload.kind:
        case "linear":
            flops = 2 * sizes["x"] * expected.shape[-1]
        case "attention":
            keys = tensors["k"].shape[2]
            flops = 2 * sizes["q"] * (keys + 1 if workload.is_causal else 2 * keys)
        case "multi_head_attention":
            _, length, embed = expected.shape
            flops = 4 * sizes["query"] * (2 * embed + length)
        case "matmul":
            flops = 2 * sizes["x"] * expected.shape[-1]
        case kind if kind.startswith("conv"):
            flops = 2 * expected.numel() * tensors["y"][0].numel()
        case _:
            flops = 8 * sizes["x"]
    moved = (sum(sizes.values()) + expected.numel()) * DTYPES[workload.dtype].itemsize
    return expected, flops, moved


def model_case(workload: Workload) -> tuple[torch.Tensor, float, float]:
    """As `operation_case`. The bytes are the weights that each pass must read."""
    folder, dtype = Path(workload.folder), DTYPES[workload.dtype]
    hf_hub_download(workload.model, "config.json")
    files = Path(hf_hub_download(workload.model, "model.safetensors")).parent
    (folder / "model").symlink_to(files)
    is_encoder = workload.kind == "encode"
    loader = transformers.AutoModel if is_encoder else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(files, dtype=torch.float64)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype).double()
    config, lengths = model.config, workload.lengths
    ids = torch.randint(1000, 20000, (len(lengths), max(lengths) + workload.steps))
    save_file({"ids": ids}, folder / "inputs.safetensors")

    layers = sum(
        parameter.numel()
        for name, parameter in model.named_parameters()
        if any(part.isdigit() for part in name.split("."))
    )
    per_pair = 4 * config.num_hidden_layers * config.hidden_size
    if is_encoder:
        is_real = torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]
        expected = model(ids, attention_mask=is_real.long()).last_hidden_state
        flops = sum(2 * layers * length + per_pair * length**2 for length in lengths)
        return expected, flops, layers * dtype.itemsize

    passes, tokens = workload.steps or 1, workload.steps or lengths[0]
    expected = model(ids, logits_to_keep=passes).logits
    head = math.prod(model.get_output_embeddings().weight.shape)
    pairs = sum(range(ids.shape[1], ids.shape[1] - tokens, -1))
    flops = 2 * (layers * tokens + head * passes) + per_pair * pairs
    return expected, flops, passes * (layers + head) * dtype.itemsize


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for workload in (Workload(**fields) for fields in json.load(sys.stdin)):
        folder = Path(workload.folder)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        torch.manual_seed(0)
        make = model_case if workload.kind in MODEL_KINDS else operation_case
        expected, flops, moved = make(workload)
        np.save(folder / "expected.npy", expected.float().numpy())
        # Written last, since it marks the case as whole.
        (folder / "cost.json").write_text(json.dumps({"flops": flops, "bytes": moved}))


if __name__ == "__main__":
    main()
