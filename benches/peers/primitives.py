"""Single primitives on PyTorch's tensors, by the names that tensorhal's worker knows."""

from collections.abc import Callable

from peer import Value


def convolve(x: Value, weight: Value, bias: Value, stride: int, padding: int) -> Value:
    # Imported here, as the other peers read this table without PyTorch.
    import torch.nn.functional as F

    function = F.conv1d if x.ndim == 3 else F.conv2d
    return function(x, weight, bias, stride, padding, groups=x.shape[1] // weight.shape[1])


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
    "top_50": lambda axis, x: x.topk(50, axis).values,
    "sort": lambda axis, x: x.sort(axis).values,
    "cumsum": lambda axis, x: x.cumsum(axis),
    "custom_cumsum": lambda axis, x: x.cumsum(axis),
    "sigmoid": lambda axis, x: x.sigmoid(),
    "floor": lambda axis, x: x.floor(),
    "pow_abs": lambda axis, x, y: x.abs().pow(y),
    "remainder": lambda axis, x, y: x % y,
    "gather_elements": lambda axis, x, indices: x.gather(axis, indices),
    "scatter_add": lambda axis, x, indices: x.clone().scatter_add_(axis, indices, x),
    "index_add": lambda axis, x, indices: x.clone().index_add_(axis, indices, x),
    "conv": lambda axis, x, y, bias: convolve(x, y, bias, 1, y.shape[-1] // 2),
    "conv_stride_2": lambda axis, x, y, bias: convolve(x, y, bias, 2, y.shape[-1] // 2),
    "conv_patches": lambda axis, x, y, bias: convolve(x, y, bias, y.shape[-1], 0),
}
