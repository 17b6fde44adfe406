"""The rows of each suite, and their targets."""

from collections.abc import Iterator

from workload import Row, Workload

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LABELS = {MINILM: "all-MiniLM-L6-v2", GPT2: "GPT-2", SMOLLM2: "SmolLM2-135M"}
LARGEST_F16 = 65504.0


def attention_test(mask_bound: float) -> Row:
    batch, heads, length, embed = 16, 16, 64, 1024
    draws = [(name, [batch, length, embed], 1.0) for name in ("query", "key", "value")]
    for name in ("q", "k", "v", "out"):
        draws += [(f"{name}.weight", [embed, embed], 0.04), (f"{name}.bias", [embed], 0.03)]
    draws.append(("mask", [batch, heads, length, length], mask_bound))
    workload = Workload("multi_head_attention", "f16", draws, batch=batch, heads=heads)
    return Row(f"Attention test, mask in ±{mask_bound:g}, NZ, f16", workload)


def linear(rows: int, inputs: int, outputs: int, dtype: str) -> Row:
    draws = [("x", [rows, inputs], 1.0), ("w.weight", [outputs, inputs], inputs**-0.5)]
    return Row(f"Linear {rows}×{inputs}×{outputs}, {dtype}", Workload("linear", dtype, draws))


def attention(
    heads: int, length: int, size: int, dtype: str = "f32", batch: int = 1, causal: bool = False
) -> Row:
    draws = [(name, [batch, heads, length, size], 1.0) for name in "qkv"]
    label = ("Causal attention, " if causal else "Attention, ") + (f"{batch} × " * (batch > 1))
    workload = Workload("attention", dtype, draws, batch=batch, heads=heads, is_causal=causal)
    return Row(f"{label}{heads} heads × {length} × {size}, {dtype}", workload)


def single_query(heads: int, key_heads: int, length: int, size: int, dtype: str) -> Row:
    draws = [("q", [1, heads, 1, size], 1.0)]
    draws += [(name, [1, key_heads, length, size], 1.0) for name in "kv"]
    name = f"One query, {heads} heads on {key_heads} × {length} × {size}, {dtype}"
    return Row(name, Workload("attention", dtype, draws, heads=heads))


def norm(kind: str, rows: int, width: int, dtype: str) -> Row:
    draws = [(name, [1, rows, width], 1.0) for name in ("x", "residual")]
    vectors = ["norm.weight", "norm.bias", "x.bias"] if kind == "layer_norm" else ["norm.weight"]
    draws += [(name, [width], 1.0) for name in vectors]
    label = "Layer norm of x + bias" if kind == "layer_norm" else "RMS norm of x"
    return Row(f"{label} + residual, {rows}×{width}, {dtype}", Workload(kind, dtype, draws))


def encode(lengths: list[int]) -> Row:
    shortest, longest = min(lengths), max(lengths)
    span = f"{longest}" if shortest == longest else f"{shortest} to {longest}"
    name = f"{LABELS[MINILM]}, {len(lengths)} × {span} tokens, f32"
    return Row(name, Workload("encode", model=MINILM, lengths=lengths))


def prefill(model: str, length: int, dtype: str) -> Row:
    workload = Workload("prefill", dtype, model=model, lengths=[length])
    return Row(f"{LABELS[model]} prefill, {length} tokens, {dtype}", workload)


def decode(model: str, dtype: str) -> Row:
    workload = Workload("decode", dtype, model=model, lengths=[16], steps=12)
    return Row(f"{LABELS[model]} decoding, a token, {dtype}", workload)


def table() -> Iterator[Row]:
    yield attention_test(LARGEST_F16)
    yield linear(1024, 1024, 1024, "f32")
    yield linear(1024, 1024, 1024, "f16")
    yield linear(1024, 1024, 1024, "bf16")
    yield linear(1, 4096, 4096, "f16")
    yield linear(1, 4096, 4096, "bf16")
    yield attention(16, 2048, 64, causal=True)
    yield norm("layer_norm", 4096, 1024, "f32")
    yield norm("layer_norm", 4096, 1024, "f16")
    yield encode([128] * 32)
    yield decode(GPT2, "f32")
    yield decode(GPT2, "f16")


def sweep() -> Iterator[Row]:
    for dtype in ("f32", "f16"):
        for rows in (1, 2, 3, 4, 7, 8, 16, 32, 64, 128, 256, 512):
            yield linear(rows, 1024, 3072, dtype)
    for rows in (4, 8, 16, 32, 64, 256):
        yield linear(rows, 1024, 3072, "bf16")
    for sizes in [(1, 384, 384), (16, 64, 64), (13, 257, 129), (100, 1000, 1000), (509, 1021, 767)]:
        yield linear(*sizes, "f32")
    yield linear(200, 3000, 770, "f32")
    yield linear(37, 1001, 999, "f16")
    yield linear(5, 4099, 4097, "f32")
    yield linear(512, 4096, 4096, "f32")
    yield linear(509, 1021, 767, "bf16")
    yield linear(512, 4096, 4096, "bf16")

    for size in (32, 64, 80, 128, 256):
        yield attention(8, 512, size)
    for length in (8, 16, 37, 128):
        yield attention(12, length, 64, batch=8)
    yield attention(12, 100, 64, causal=True)
    yield attention(16, 1024, 64, causal=True)
    yield attention(16, 1024, 64, "f16", causal=True)
    yield attention(8, 1500, 128, causal=True)
    yield attention(4, 4096, 64, causal=True)
    yield single_query(12, 12, 128, 64, "f32")
    yield single_query(12, 12, 1024, 64, "f32")
    yield single_query(32, 8, 4096, 128, "f16")
    # The table's huge mask makes most rows one-hot, which would hide a fault in queries or keys.
    yield attention_test(1.0)

    for rows, width, dtype in [(1, 768, "f32"), (128, 384, "f32"), (509, 1001, "bf16")]:
        yield norm("layer_norm", rows, width, dtype)
    yield norm("rms_norm", 16, 576, "f32")
    yield norm("rms_norm", 2048, 4096, "f16")

    for dtype in ("f32", "bf16"):
        yield prefill(SMOLLM2, 128, dtype)
        yield decode(SMOLLM2, dtype)
    uneven = [256, 180, 120, 96, 72, 60, 48, 40, 36, 30, 24, 20, 16, 12, 8, 6]
    yield encode(uneven)
    yield encode([sum(uneven) // len(uneven)] * len(uneven))
    yield encode([12])


def primitive(
    kind: str, dtype: str, *shapes: list[int], axis: int | None = None, bound: float = 100
) -> Row:
    draws = [(name, shape, bound) for name, shape in zip("xy", shapes, strict=False)]
    if kind in ("gather", "gather_elements", "scatter_add", "index_add"):
        draws[1] = ("indices", shapes[1], shapes[0][axis or 0])
    sizes = " and ".join(dict.fromkeys("×".join(map(str, shape)) for shape in shapes))
    name = f"{kind} of {sizes}{'' if axis is None else f', axis {axis}'}, {dtype}"
    return Row(name, Workload(kind, dtype, draws, axis or 0))


def primitives() -> Iterator[Row]:
    """Integers, and shapes whose last axes are too short for a loop along them."""
    square, many = [1024, 1024], 1 << 18
    for dtype in ("i32", "i64"):
        for kind in ("add", "mul", "less", "select"):
            yield primitive(kind, dtype, square, square)
        yield primitive("add", dtype, square, [1024, 1])
        yield primitive("to_f32", dtype, square)
        yield primitive("sum", dtype, square, axis=1)
        yield primitive("transpose", dtype, square)
    for kind, dtype in [("to_i64", "i32"), ("to_i32", "i64"), ("to_i32", "f32"), ("to_i64", "f32")]:
        yield primitive(kind, dtype, square)
    yield primitive("less", "f32", square, square)
    for kind in ("sin", "cos", "log_abs"):
        yield primitive(kind, "f32", square)
    yield primitive("sin", "f32", [512, 512], bound=1e5)

    for dtype in ("f32", "f16", "i64"):
        yield primitive("gather", dtype, square, [512], axis=1)
    yield primitive("gather", "f32", [8, 50257], [4096], axis=1)
    yield primitive("gather", "f32", [many], [many], axis=0)
    yield primitive("gather", "f32", [many, 4], [2], axis=1)
    yield primitive("gather", "f32", [many, 2], [many], axis=0)
    yield primitive("gather", "f32", [32768, 4, 2], [3], axis=1)

    for size, count in [(2, 65536), (3, 32768), (4, 16384), (8, 4096), (12, 2048), (16, 1024)]:
        yield primitive("matmul", "f32", [count, size, size], [count, size, size])
    yield primitive("matmul", "f16", [16384, 4, 4], [16384, 4, 4])
    yield primitive("matmul", "f32", [32768, 3, 3], [32768, 3, 1])
    yield primitive("matmul", "f32", [8192, 1, 64], [8192, 64, 1])

    for size in (1, 2, 3, 8, 24):
        yield primitive("sum", "f32", [many, size], axis=1)
    for size in (1, 2, 3):
        yield primitive("sum", "f32", [size, many], axis=0)
    yield primitive("sum", "f32", [512, 3, 512], axis=1)
    yield primitive("sum", "f32", [65536, 3, 2], axis=1)
    yield primitive("sum", "f32", square, axis=0)
    for kind, dtype in [("sum", "bf16"), ("sum", "i64"), ("max", "f32"), ("argmax", "f32")]:
        yield primitive(kind, dtype, [many, 3], axis=1)

    for shape in ([many, 2, 2], [65536, 3, 3], [16384, 8, 8], [many, 2], [2, many]):
        yield primitive("transpose", "f32", shape)
    yield primitive("transpose", "f16", [many, 2, 2])
    yield primitive("mul", "f32", [many, 3], [many, 1])
    yield primitive("add", "f32", [65536, 2, 2], [65536, 1, 2])


def convolution(label: str, kind: str, x: list[int], weight: list[int]) -> Row:
    draws = [("x", x, 1.0), ("y", weight, 0.1), ("bias", weight[:1], 1.0)]
    sizes = " by ".join("×".join(map(str, shape)) for shape in (x, weight))
    return Row(f"{label}, {sizes}, f32", Workload(kind, "f32", draws))


def operations() -> Iterator[Row]:
    """What models need beyond a transformer's own operations."""
    logits, square = [32, 32128], [1024, 1024]
    for kind in ("top_50", "sort", "cumsum", "custom_cumsum"):
        yield primitive(kind, "f32", logits, axis=1)
    for size, width in [("tiny", 384), ("small", 768)]:
        yield convolution(f"Whisper {size}, first", "conv", [1, 80, 3000], [width, 80, 3])
        yield convolution(
            f"Whisper {size}, second", "conv_stride_2", [1, width, 3000], [width, width, 3]
        )
    for batch in (1, 8):
        yield convolution("ViT's patches", "conv_patches", [batch, 3, 224, 224], [768, 3, 16, 16])
    yield convolution("ResNet's block", "conv", [1, 64, 56, 56], [64, 64, 3, 3])
    yield convolution("Depthwise", "conv", [1, 96, 56, 56], [96, 1, 7, 7])
    yield convolution("Depthwise", "conv", [1, 512, 1000], [512, 1, 31])
    yield primitive("top_50", "f32", [1, 128256], axis=1)
    yield primitive("sort", "f32", [16384, 64], axis=1)
    yield primitive("cumsum", "f32", square, axis=0)
    for kind in ("sigmoid", "floor"):
        yield primitive(kind, "f32", square)
    for kind in ("pow_abs", "remainder"):
        yield primitive(kind, "f32", square, square, bound=2)
    for kind in ("gather_elements", "scatter_add"):
        yield primitive(kind, "f32", square, square, axis=1)
    yield primitive("index_add", "f32", square, [1024], axis=0)


def threads() -> Iterator[Row]:
    """The compute-bound rows, and decoding, whose short kernels suffer most from extra threads."""
    for row in table():
        if not row.workload.kind.endswith("norm") and not row.name.startswith("Linear 1×"):
            yield row


SUITES = {"table": table, "sweep": sweep, "primitives": primitives, "threads": threads}
SUITES["operations"] = operations
