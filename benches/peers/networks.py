"""Every kind of work, written once over a peer's operators."""

from pathlib import Path

import numpy as np
from model_weights import Model, load_model, read_tensors
from peer import Arrays, Heads, Network, Peer, Value
from primitives import PRIMITIVES
from workload import MODEL_KINDS, Workload


def load_network(workload: Workload) -> Network:
    tensors = read_tensors(Path(workload.folder, "inputs.safetensors"), workload.dtype)
    if workload.kind not in MODEL_KINDS:
        return operation(workload, tensors)
    build = encoder if workload.kind == "encode" else decoder
    return build(load_model(workload), tensors, workload.lengths)


def operation(workload: Workload, tensors: Arrays) -> Network:
    def compute(peer: Peer, inputs: dict[str, Value]) -> Value:
        match workload.kind:
            case "linear":
                return peer.linear("w", inputs["x"])
            case "attention":
                _, key_heads, _, size = tensors["k"].shape
                heads = Heads(workload.heads, key_heads, size)
                return peer.split_attention(inputs["q"], inputs["k"], inputs["v"], heads)
            case "multi_head_attention":
                size = tensors["query"].shape[2] // workload.heads
                heads = Heads(workload.heads, workload.heads, size)
                q, k, v = (peer.linear(name[0], inputs[name]) for name in ("query", "key", "value"))
                return peer.linear("out", peer.attention(q, k, v, heads, inputs["mask"]))
            case kind if kind in PRIMITIVES:
                return PRIMITIVES[kind](workload.axis, **inputs)
            case _:
                bias = "x.bias" if "x.bias" in tensors else None
                return peer.norm("norm", inputs["x"], inputs["residual"], workload.eps, bias)[0]

    weights = {name: array for name, array in tensors.items() if "." in name}
    inputs = {name: array for name, array in tensors.items() if name not in weights}
    return Network(compute, weights, [inputs])


def encoder(model: Model, tensors: Arrays, lengths: list[int]) -> Network:
    def compute(peer: Peer, inputs: dict[str, Value]) -> Value:
        x = peer.look_up("words", inputs["ids"])
        positions = peer.look_up("positions", inputs["positions"])
        x, _ = peer.norm("embedding_norm", x, positions, model.eps)
        for layer in range(model.layers):
            q, k, v = (peer.linear(f"{layer}.{name}", x) for name in "qkv")
            mixed = peer.attention(q, k, v, model.heads, inputs.get("mask"))
            mixed = peer.linear(f"{layer}.out", mixed)
            x, _ = peer.norm(f"{layer}.attention_norm", mixed, x, model.eps)
            mlp = peer.linear(f"{layer}.down", peer.linear(f"{layer}.up", x, gelu="none"))
            x, _ = peer.norm(f"{layer}.mlp_norm", mlp, x, model.eps)
        return x

    positions = np.arange(max(lengths))
    inputs = {"ids": tensors["ids"], "positions": positions[None]}
    if min(lengths) < max(lengths):
        hidden = np.where(positions < np.array(lengths)[:, None], 0, -1e4).astype(np.float32)
        inputs["mask"] = np.repeat(hidden[:, None, None], max(lengths), axis=2)
    return Network(compute, model.weights, [inputs])


def decoder(model: Model, tensors: Arrays, lengths: list[int]) -> Network:
    def mlp(peer: Peer, layer: int, x: Value) -> Value:
        if f"{layer}.gate.weight" in model.weights:
            inner = peer.silu_gate(peer.linear(f"{layer}.gate", x), peer.linear(f"{layer}.up", x))
        else:
            inner = peer.linear(f"{layer}.up", x, gelu="tanh")
        return peer.linear(f"{layer}.down", inner)

    def compute(peer: Peer, inputs: dict[str, Value]) -> Value:
        x, positions, residual = peer.look_up("words", inputs["ids"]), inputs["positions"], None
        if "positions.weight" in model.weights:
            residual = peer.look_up("positions", positions)
        for layer in range(model.layers):
            x, residual = peer.norm(f"{layer}.attention_norm", x, residual, model.eps)
            qkv = peer.linear(f"{layer}.qkv", x)
            mixed = peer.cached_attention(layer, qkv, model.heads, positions)
            x = peer.linear(f"{layer}.out", mixed)
            x, residual = peer.norm(f"{layer}.mlp_norm", x, residual, model.eps)
            x = mlp(peer, layer, x)
        x, _ = peer.norm("final_norm", x, residual, model.eps)
        return peer.linear("words", peer.last_token(x))

    ids = tensors["ids"]
    width = ids.shape[1]
    spans = [np.arange(lengths[0]), *np.arange(lengths[0], width)[:, None]]
    calls = [{"ids": ids[:, span], "positions": span[None]} for span in spans]
    return Network(compute, model.weights, calls, capacity=width)
