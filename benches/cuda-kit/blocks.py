"""Random weights in GGUF's blocks, with the values that they decode to, in PyTorch alone."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from files import DTYPE_NAMES
from torch import Tensor


@dataclass
class Blocks:
    scheme: str
    #: Bytes, with a row for each of the weight's.
    data: Tensor
    values: Tensor

    def encoding(self) -> dict[str, str]:
        return {"scheme": self.scheme, "dtype": DTYPE_NAMES[self.values.dtype].lower()}


def fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` of bytes gives its lowest fields of `bits`, then its next lowest, and so on."""
    runs = data.reshape(len(data), -1, run)
    parts = [runs >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return torch.stack(parts, 2).flatten(1).float()


def half(data: Tensor, at: int) -> Tensor:
    return data[:, at : at + 2].contiguous().view(torch.float16).float()


def q8_0(data: Tensor) -> Tensor:
    return half(data, 0) * data[:, 2:].view(torch.int8)


def q4_0(data: Tensor) -> Tensor:
    return half(data, 0) * (fields(data[:, 2:], 4, 16) - 8)


def q5_0(data: Tensor) -> Tensor:
    return half(data, 0) * (fields(data[:, 6:], 4, 16) + 16 * fields(data[:, 2:6], 1, 1) - 16)


def q4_k(data: Tensor) -> Tensor:
    def factors(early: Tensor, nibbles: Tensor) -> Tensor:
        return torch.cat([early & 63, early >> 6 << 4 | nibbles], 1).repeat_interleave(32, 1)

    scales = half(data, 0) * factors(data[:, 4:8], data[:, 12:16] & 15)
    minimums = half(data, 2) * factors(data[:, 8:12], data[:, 12:16] >> 4)
    return scales * fields(data[:, 16:], 4, 32) - minimums


def q6_k(data: Tensor) -> Tensor:
    scales = half(data, 208) * data[:, 192:208].view(torch.int8).repeat_interleave(16, 1)
    return scales * (fields(data[:, :128], 4, 64) + 16 * fields(data[:, 128:192], 2, 32) - 32)


#: The decoder, a block's elements and bytes, and where it has 16-bit floats.
SCHEMES: dict[str, tuple[Callable[[Tensor], Tensor], int, int, list[int]]] = {
    "q8_0": (q8_0, 32, 34, [0]),
    "q4_0": (q4_0, 32, 18, [0]),
    "q5_0": (q5_0, 32, 22, [0]),
    "q4_k": (q4_k, 256, 144, [0, 2]),
    "q6_k": (q6_k, 256, 210, [208]),
}


def random_blocks(scheme: str, rows: int, depth: int, dtype: torch.dtype, device: str) -> Blocks:
    decode, elements, size, floats = SCHEMES[scheme]
    count = rows * depth // elements
    data = torch.randint(256, (count, size), dtype=torch.uint8, device=device)
    for at in floats:
        # With a power of two, more values survive the rounding that only PyTorch's weight gets.
        scales = 2.0 ** torch.randint(-14, -11, (count, 1), device=device)
        data[:, at : at + 2] = scales.half().view(torch.uint8)
    return Blocks(scheme, data.view(rows, -1), decode(data).view(rows, depth).to(dtype))
