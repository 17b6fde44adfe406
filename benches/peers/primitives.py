"""Single primitives on PyTorch's tensors, by the names that tensorhal's worker knows."""

from collections.abc import Callable

from peer import Value

#: Each takes an axis and then the inputs, by name.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": lambda axis, x, y: x + y,
    "mul": lambda axis, x, y: x * y,
    "less": lambda axis, x, y: x < y,
    "select": lambda axis, x, y: x.where(x < y, y),
    "to_i32": lambda axis, x: x.int(),
    "to_i64": lambda axis, x: x.long(),
    "to_f32": lambda axis, x: x.float(),
    "sin": lambda axis, x: x.sin(),
    "cos": lambda axis, x: x.cos(),
    "log_abs": lambda axis, x: x.abs().log(),
    "gather": lambda axis, x, indices: x.index_select(axis, indices),
    "sum": lambda axis, x: x.sum(axis),
    "max": lambda axis, x: x.amax(axis),
    "argmax": lambda axis, x: x.argmax(axis),
    "transpose": lambda axis, x: x.mT.contiguous(),
    "matmul": lambda axis, x, y: x @ y,
}
