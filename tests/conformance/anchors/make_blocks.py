"""Writes the case files in `blocks/`: random blocks, with what the `gguf` package decodes them to.

They anchor the kit's own decoder. Needs `gguf` and `safetensors`; they were made with gguf 0.19.0.
"""

import json
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent / "blocks"

# Where a block's f16 scales lie.
SCALES = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}


def save(scheme: str, generator: np.random.Generator) -> None:
    """Two rows of two blocks. The last block has the first's bits flipped, so each is set once."""
    kind = GGMLQuantizationType[scheme.upper()]
    blocks = generator.integers(0, 256, (4, GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    blocks[3] = ~blocks[0]
    for at in SCALES[scheme]:
        scales = generator.uniform(0.5, 1, 4) * [0.01, -0.3, 3e-5, 7]
        blocks[:, at : at + 2] = scales.astype("<f2").view(np.uint8).reshape(4, 2)
    rows = blocks.reshape(2, -1)
    setup = {"quantized": {"x": {"scheme": scheme, "dtype": "f32"}}}
    save_file(
        {"x": rows, "expected.y": dequantize(rows, kind)},
        FOLDER / f"{scheme}.safetensors",
        {"op": "pack", "tolerance": "0", "tensorhal.setup": json.dumps(setup)},
    )


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    generator = np.random.default_rng(0)
    for scheme in SCALES:
        save(scheme, generator)


if __name__ == "__main__":
    main()
