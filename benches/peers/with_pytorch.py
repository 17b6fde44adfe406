"""PyTorch, run eagerly. Its variants pack the weights, as freezing a compiled model does."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from peer import Arrays, Heads, Network, Peer, Value
from primitives import PRIMITIVES
from workload import Workload

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
DTYPES |= {"i32": torch.int32, "i64": torch.int64}


class PyTorch(Peer):
    def __init__(self, workload: Workload, form: str, network: Network) -> None:
        super().__init__(workload, form, network)
        self.tensors = {name: self.upload(array) for name, array in self.weights.items()}
        self.packed: dict[tuple[str, int], Value] = {}
        self.caches: dict[int, Value] = {}

    @staticmethod
    def start(threads: int) -> str:
        torch.set_num_threads(threads)
        torch.inference_mode().__enter__()
        return f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"

    @staticmethod
    def forms(workload: Workload) -> list[str]:
        if workload.kind in PRIMITIVES:
            is_planar = workload.kind.startswith("conv") and len(workload.draws[0][1]) == 4
            return [workload.dtype] + [f"{workload.dtype} NHWC"] * is_planar
        forms = list(dict.fromkeys(["f32", workload.dtype]))
        if workload.kind in ("attention", "layer_norm", "rms_norm"):
            return forms
        in_onednn = {
            "f32": torch.backends.mkldnn.is_available(),
            "f16": torch.ops.mkldnn._is_mkldnn_fp16_supported(),
            "bf16": torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        }
        forms += [f"{dtype} oneDNN" for dtype in forms if in_onednn[dtype]]
        return forms + ["f32 MKL"] * torch.backends.mkl.is_available()

    def upload(self, array: NDArray[Any]) -> Value:
        # A copy, for the alignment that PyTorch's own tensors have.
        dtype = DTYPES[self.precision] if array.dtype.kind == "f" else None
        tensor = torch.tensor(array, dtype=dtype)
        is_nhwc = self.variant == "NHWC" and tensor.ndim == 4
        return tensor.contiguous(memory_format=torch.channels_last) if is_nhwc else tensor

    def bind(self, inputs: Arrays) -> Callable[[], Value]:
        tensors = {name: self.upload(array) for name, array in inputs.items()}
        return lambda: self.network.compute(self, tensors)

    def download(self, output: Value) -> NDArray[Any]:
        return output.float().numpy()

    def look_up(self, name: str, ids: Value) -> Value:
        return F.embedding(ids, self.tensors[f"{name}.weight"])

    def last_token(self, x: Value) -> Value:
        return x[:, -1:]

    def linear(self, name: str, x: Value, gelu: str | None = None) -> Value:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        if not self.variant:
            y = F.linear(x, weight, bias)
        else:
            rows = x.numel() // x.shape[-1]
            if (name, rows) not in self.packed:
                self.packed[name, rows] = self.pack(weight, rows)
            packed = self.packed[name, rows]
            if self.variant == "oneDNN":
                activation = "gelu" if gelu else "none"
                return torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], gelu)
            y = torch.ops.mkl._mkl_linear(x, packed, weight, bias, rows)
        return F.gelu(y, approximate=gelu) if gelu else y

    def pack(self, weight: Value, rows: int) -> Value:
        if self.variant == "oneDNN":
            return torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        return torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)

    def silu_gate(self, gate: Value, up: Value) -> Value:
        return F.silu(gate, inplace=True).mul_(up)

    def norm(
        self, name: str, x: Value, residual: Value | None, eps: float, bias: str | None = None
    ) -> tuple[Value, Value]:
        total = x if residual is None else x + residual
        if bias:
            total.add_(self.tensors[bias])
        gamma, beta = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        if beta is None:
            return F.rms_norm(total, gamma.shape, gamma, eps), total
        return F.layer_norm(total, gamma.shape, gamma, beta, eps), total

    def split_attention(self, q: Value, k: Value, v: Value, heads: Heads) -> Value:
        return F.scaled_dot_product_attention(
            q, k, v, is_causal=self.workload.is_causal, enable_gqa=heads.keys < heads.queries
        )

    def attention(self, q: Value, k: Value, v: Value, heads: Heads, mask: Value | None) -> Value:
        q, k, v = (x.unflatten(2, (-1, heads.size)).transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)

    def cached_attention(self, layer: int, qkv: Value, heads: Heads, positions: Value) -> Value:
        length, start = qkv.shape[1], int(positions[0, 0])
        end = start + length
        qkv = qkv.view(1, length, -1, heads.size).transpose(1, 2)
        if "rotary.cos" in self.tensors:
            cos, sin = self.tensors["rotary.cos"][start:end], self.tensors["rotary.sin"][start:end]
            rotated = qkv[:, : heads.queries + heads.keys]
            low, high = rotated.chunk(2, dim=3)
            rotated.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], dim=3))
        if layer not in self.caches:
            self.caches[layer] = qkv.new_zeros(1, 2 * heads.keys, self.network.capacity, heads.size)
        cache = self.caches[layer]
        cache[:, :, start:end] = qkv[:, heads.queries :]
        k, v = cache[:, :, :end].chunk(2, dim=1)
        mixed = F.scaled_dot_product_attention(
            qkv[:, : heads.queries], k, v, is_causal=length > 1, enable_gqa=True
        )
        return mixed.transpose(1, 2).flatten(2)
