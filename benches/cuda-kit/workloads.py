"""The work that is timed, as a case file for us and as a function for PyTorch."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from blocks import Blocks, random_blocks
from files import DTYPE_NAMES, Tensors, save_tensors
from torch.nn.attention import SDPBackend, sdpa_kernel

Peer = Callable[[Tensors], torch.Tensor]


@dataclass
class Workload:
    name: str
    op: str
    attrs: dict[str, object]
    tensors: Tensors
    peer: Peer
    flops: float = 0.0
    #: What must cross the memory bus, for work that is bound by it.
    traffic_bytes: int = 0
    #: False where dropout makes the two draw different masks.
    comparable: bool = True
    #: Kernels that PyTorch has but may not choose, by name.
    other_peers: dict[str, Peer] = field(default_factory=dict)
    #: How the inputs lie in memory, where that is not plain ND.
    layouts: dict[str, object] = field(default_factory=dict)
    #: The inputs that we get in blocks. `tensors` has the values that those decode to.
    quantized: dict[str, Blocks] = field(default_factory=dict)

    def save(self, path: Path, with_expected: bool) -> None:
        tensors = dict(self.tensors)
        if with_expected and self.comparable:
            tensors["expected.y"] = self.peer({name: widened(x) for name, x in tensors.items()})
        metadata = {"op": self.op, "attrs": json.dumps(self.attrs)}
        tensors |= {name: blocks.data for name, blocks in self.quantized.items()}
        if self.layouts:
            encodings = {name: blocks.encoding() for name, blocks in self.quantized.items()}
            setup = {"layouts": self.layouts, "quantized": encodings}
            metadata["tensorhal.setup"] = json.dumps(setup)
        save_tensors(path, tensors, metadata)


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.is_floating_point() else x


def through(backend: SDPBackend, peer: Peer) -> Peer:
    def forced(tensors: Tensors) -> torch.Tensor:
        with sdpa_kernel(backend):
            return peer(tensors)

    return forced


@dataclass
class Maker:
    device: str
    #: Divides the large sizes, for a rehearsal.
    shrink: int
    dtype: torch.dtype = torch.float16

    def uniform(self, *shape: int, bound: float = 1.0) -> torch.Tensor:
        return torch.empty(shape, device=self.device).uniform_(-bound, bound).to(self.dtype)

    def named(self, work: str) -> str:
        return f"{work}, {DTYPE_NAMES[self.dtype].lower()}"

    def attention_test(self, dropout: float) -> Workload:
        batch, heads, length, embed = max(16 // self.shrink, 1), 16, 64, 1024
        tensors = {name: self.uniform(batch * length, embed) for name in ("query", "key", "value")}
        for name in ("q", "k", "v", "out"):
            tensors[f"{name}_weight"] = self.uniform(embed, embed, bound=0.04)
            tensors[f"{name}_bias"] = self.uniform(embed, bound=0.03)
        # A mask in ±1 takes the same time as one in ±65504, and lets the check see Q and K.
        tensors["mask"] = self.uniform(batch, heads, length, length)

        def peer(x: Tensors) -> torch.Tensor:
            q, k, v = (
                F.linear(x[name], x[f"{name[0]}_weight"], x[f"{name[0]}_bias"])
                .view(batch, length, heads, -1)
                .transpose(1, 2)
                for name in ("query", "key", "value")
            )
            mixed = F.scaled_dot_product_attention(q, k, v, x["mask"], dropout_p=dropout)
            merged = mixed.transpose(1, 2).reshape(-1, embed)
            return F.linear(merged, x["out_weight"], x["out_bias"])

        attrs: dict[str, object] = {"batch": batch, "heads": heads, "dropout": dropout}
        flops = batch * length * embed * (8.0 * embed + 4 * length)
        name = self.named(f"Attention test, dropout {dropout:g}")
        op = "multi_head_attention"
        return Workload(name, op, attrs, tensors, peer, flops, comparable=dropout == 0)

    def norm(self, op: str, rows: int, width: int) -> Workload:
        rows = max(rows // self.shrink**2, 1)
        tensors = {name: self.uniform(rows, width) for name in ("x", "residual")}
        vectors = ("gamma", "beta") if op == "layer_norm" else ("gamma",)
        tensors |= {name: self.uniform(width) for name in vectors}

        def peer(x: Tensors) -> torch.Tensor:
            if op == "rms_norm":
                return F.rms_norm(x["x"] + x["residual"], (width,), x["gamma"], 1e-5)
            return F.layer_norm(x["x"] + x["residual"], (width,), x["gamma"], x["beta"], 1e-5)

        kind = "RMS" if op == "rms_norm" else "Layer"
        name = self.named(f"{kind} norm of x + residual, {rows}×{width}")
        traffic = 3 * tensors["x"].nbytes
        return Workload(name, op, {"eps": 1e-5}, tensors, peer, traffic_bytes=traffic)

    def causal_attention(self, batch: int, heads: int, length: int, size: int) -> Workload:
        heads, length = max(heads // self.shrink, 1), length // self.shrink
        tensors = {name: self.uniform(batch, heads, length, size) for name in "qkv"}

        def peer(x: Tensors) -> torch.Tensor:
            return F.scaled_dot_product_attention(x["q"], x["k"], x["v"], is_causal=True)

        name = self.named(f"Causal attention, {batch}×{heads}×{length}×{size}")
        flops = 2.0 * tensors["q"].numel() * length
        workload = Workload(name, "attention", {"causal": "top_left"}, tensors, peer, flops)
        if self.device == "cuda":
            workload.other_peers["FlashAttention-2"] = through(SDPBackend.FLASH_ATTENTION, peer)
        return workload

    def masked_attention(self, batch: int, heads: int, length: int, size: int) -> Workload:
        heads, length = max(heads // self.shrink, 1), length // self.shrink
        tensors = {name: self.uniform(batch, heads, length, size) for name in "qkv"}
        tensors["mask"] = self.uniform(batch, heads, length, length)

        def peer(x: Tensors) -> torch.Tensor:
            return F.scaled_dot_product_attention(x["q"], x["k"], x["v"], x["mask"])

        name = self.named(f"Attention with a full mask, {batch}×{heads}×{length}×{size}")
        return Workload(name, "attention", {}, tensors, peer, 4.0 * tensors["q"].numel() * length)

    def decoding_attention(self, batch: int, heads: int, key_heads: int, keys: int) -> Workload:
        keys //= self.shrink
        tensors = {name: self.uniform(batch, key_heads, keys, 128) for name in "kv"}
        tensors["q"] = self.uniform(batch, heads, 1, 128)

        def peer(x: Tensors) -> torch.Tensor:
            return F.scaled_dot_product_attention(x["q"], x["k"], x["v"], enable_gqa=True)

        name = self.named(f"One query, batch {batch}, {heads} heads on {key_heads}×{keys}×128")
        return Workload(name, "attention", {}, tensors, peer, traffic_bytes=2 * tensors["k"].nbytes)

    def paged_attention(self, batch: int, heads: int, key_heads: int, keys: int) -> Workload:
        """PyTorch has no pages, so it takes the same keys in order."""
        page_size, batch = 128, max(batch // self.shrink, 1)
        width = max(keys // page_size // self.shrink, 1)
        tensors = {name: self.uniform(batch * width, key_heads, page_size, 128) for name in "kv"}
        table = torch.randperm(batch * width, device=self.device).view(batch, width)
        k, v = (tensors[name][table].transpose(1, 2).flatten(2, 3) for name in "kv")
        tensors["q"], tensors["page_table"] = self.uniform(batch, heads, 1, 128), table.int()
        tensors["key_lengths"] = torch.full((batch,), width * page_size, dtype=torch.int32)

        def peer(x: Tensors) -> torch.Tensor:
            q = x["q"]
            return F.scaled_dot_product_attention(q, k.to(q), v.to(q), enable_gqa=True)

        name = self.named(f"In pages, batch {batch}, {heads} heads on {key_heads}×{keys}×128")
        return Workload(name, "paged_attention", {}, tensors, peer, traffic_bytes=2 * k.nbytes)

    def linear(self, rows: int, depth: int, width: int) -> Workload:
        is_decoding = rows <= 64
        # With few rows their number selects the kernel, so a rehearsal does not shrink it.
        rows = rows if is_decoding else rows // self.shrink
        depth, width = depth // self.shrink, width // self.shrink
        tensors = {"x": self.uniform(rows, depth), "weight": self.uniform(width, depth, bound=0.02)}
        name = self.named(f"Linear {rows}×{depth}×{width}")
        workload = Workload(name, "linear", {}, tensors, lambda x: F.linear(x["x"], x["weight"]))
        if is_decoding:
            return replace(workload, traffic_bytes=tensors["weight"].nbytes)
        return replace(workload, flops=2.0 * rows * depth * width)

    def quantized_linear(self, scheme: str, rows: int, depth: int, width: int) -> Workload:
        """PyTorch multiplies by the decoded weight."""
        depth, width = max(depth // self.shrink, 256), width // self.shrink**2
        weight = random_blocks(scheme, width, depth, self.dtype, self.device)
        tensors = {"x": self.uniform(rows, depth), "weight": weight.values}
        name = self.named(f"Linear {rows}×{depth}×{width}, {scheme}")
        workload = Workload(name, "linear", {}, tensors, lambda x: F.linear(x["x"], x["weight"]))
        workload = replace(workload, layouts={"weight": "packed"}, quantized={"weight": weight})
        if rows <= 8:
            return replace(workload, traffic_bytes=weight.data.nbytes)
        return replace(workload, flops=2.0 * rows * depth * width)

    def quantized_products(self) -> Iterator[Workload]:
        for scheme in ("q8_0", "q4_0", "q5_0", "q4_k", "q6_k"):
            yield self.quantized_linear(scheme, 1, 4096, 14336)
        # 64 and 65 rows lie on either side of the change to cuBLASLt.
        for rows in (8, 32, 64, 65, 512):
            yield self.quantized_linear("q4_k", rows, 4096, 14336)
        yield replace(self, dtype=torch.float32).quantized_linear("q4_0", 1, 4096, 14336)

    def elementwise(self) -> Iterator[Workload]:
        rows, width = 8192 // self.shrink**2, 4096
        a, b = self.uniform(rows, width), self.uniform(rows, width)

        def moving(times: int, work: str, op: str, kind: str, x: Tensors, peer: Peer) -> Workload:
            name = self.named(f"{work}, {rows}×{width}")
            attrs: dict[str, object] = {"kind": kind} if kind else {}
            return Workload(name, op, attrs, x, peer, traffic_bytes=times * a.nbytes)

        yield moving(3, "Add", "binary", "add", {"a": a, "b": b}, lambda x: x["a"] + x["b"])
        gated = {"gate": a, "up": b}
        yield moving(
            3, "SwiGLU", "gated_activation", "silu", gated, lambda x: F.silu(x["gate"]) * x["up"]
        )
        yield moving(2, "GELU", "activation", "gelu", {"x": a}, lambda x: F.gelu(x["x"]))
        yield moving(2, "Softmax", "softmax", "", {"x": a}, lambda x: x["x"].softmax(-1))
        turned = {"destination": a, "source": self.uniform(width, rows).T}
        copy = moving(2, "Transpose", "copy", "", turned, lambda x: x["source"].contiguous())
        view = {"order": [1, 0], "steps": [1, 1], "margins": [0, 0]}
        yield replace(copy, layouts={"source": {"view": view}})

    def along_a_vocabulary(self) -> Iterator[Workload]:
        x = {"x": self.uniform(32, 32128 // self.shrink)}
        size = f"32×{32128 // self.shrink}"
        name = self.named(f"Top 50, {size}")
        yield Workload(name, "sort", {"descending": True, "k": 50}, x, lambda x: x["x"].topk(50)[0])
        yield Workload(self.named(f"Sort, {size}"), "sort", {}, x, lambda x: x["x"].sort()[0])
        name = self.named(f"Cumulative sum, {size}")
        yield Workload(name, "cumulative_sum", {}, x, lambda x: x["x"].cumsum(-1))

    def convolution(self, channels: int, groups: int) -> Workload:
        batch = 16 // self.shrink
        weight = self.uniform(channels, channels // groups, 3, 3, bound=0.1)
        tensors = {"x": self.uniform(batch, channels, 56, 56), "weight": weight}

        def peer(x: Tensors) -> torch.Tensor:
            return F.conv2d(x["x"], x["weight"], padding=1, groups=groups)

        name = self.named(f"3×3 convolution, {batch}×{channels}×56×56, groups {groups}")
        return Workload(name, "convolution", {"padding": [1, 1], "groups": groups}, tensors, peer)

    def for_a_gpu(self) -> Iterator[Workload]:
        bf16 = replace(self, dtype=torch.bfloat16)
        yield self.attention_test(dropout=0.1)
        yield self.attention_test(dropout=0.0)
        yield self.norm("layer_norm", 65536, 1024)
        yield self.norm("layer_norm", 16384, 4096)
        yield bf16.norm("rms_norm", 16384, 4096)
        yield self.causal_attention(4, 32, 4096, 64)
        yield self.causal_attention(4, 16, 4096, 128)
        yield bf16.causal_attention(4, 32, 1024, 128)
        yield self.masked_attention(4, 16, 1024, 64)
        yield self.decoding_attention(4, 16, 16, 4096)
        yield bf16.decoding_attention(1, 32, 8, 8192)
        yield bf16.paged_attention(16, 32, 8, 2048)
        yield from (bf16.linear(rows, 4096, 14336) for rows in (1, 16, 64))
        yield from bf16.elementwise()
        yield from replace(self, dtype=torch.float32).along_a_vocabulary()
        yield self.convolution(128, groups=1)
        yield self.convolution(128, groups=128)

    def for_vulkan(self) -> Iterator[Workload]:
        """One for each of the main shaders."""
        yield self.attention_test(dropout=0.0)
        yield self.norm("layer_norm", 16384, 4096)
        yield self.causal_attention(4, 32, 1024, 128)
        yield self.paged_attention(16, 32, 8, 2048)
        yield from (self.linear(rows, 4096, 14336) for rows in (1, 2048))
        yield self.quantized_linear("q4_0", 1, 4096, 14336)

    def for_a_cpu(self) -> Iterator[Workload]:
        f32 = replace(self, dtype=torch.float32)
        yield f32.attention_test(dropout=0.0)
        yield f32.linear(1024, 1024, 1024)
        yield replace(self, dtype=torch.bfloat16).linear(1024, 1024, 1024)
        yield f32.causal_attention(1, 16, 2048, 64)
        yield f32.norm("layer_norm", 4096, 1024)
