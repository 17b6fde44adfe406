"""The description of a piece of work, as the driver and every worker know it."""

from dataclasses import dataclass, field

MODEL_KINDS = ("encode", "prefill", "decode")


@dataclass(frozen=True)
class Workload:
    #: linear, attention, multi_head_attention, layer_norm, rms_norm, products, reduced_products,
    #: one of `MODEL_KINDS`, or a key of `primitives.PRIMITIVES`.
    kind: str
    dtype: str = "f32"
    #: The inputs, each drawn uniformly: its name, its shape and the bound of its values.
    draws: list[tuple[str, list[int], float]] = field(default_factory=list)
    #: Of a reduction or a gather.
    axis: int = -1
    batch: int = 1
    heads: int = 1
    is_causal: bool = False
    eps: float = 1e-5
    #: A name on the Hugging Face hub.
    model: str = ""
    #: How many tokens of each row are real, or belong to the prompt.
    lengths: list[int] = field(default_factory=list)
    #: How many tokens are fed one at a time after the prompt.
    steps: int = 0
    #: Holds `inputs.safetensors` and, for a model, the folder `model`. Empty until they are made.
    folder: str = ""


@dataclass(frozen=True)
class Row:
    """A line of a table."""

    name: str
    workload: Workload
