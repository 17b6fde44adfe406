//! Single primitives, by the names of `primitives.py`.

use std::sync::LazyLock;

use tensorhal::custom::CustomOp;
use tensorhal::{Context, DType, Order, Tensor};
use tensorhal_models::TensorFile;

use crate::protocol::{Result, Work, Workload};
use crate::{custom_example, stateless};

static CUSTOM_CUMSUM: LazyLock<CustomOp<1, 1>> = LazyLock::new(custom_example::cumulative_sum);

type Primitive = fn(&Context, &Tensor, &Tensor, isize) -> tensorhal::Result<Tensor>;

pub(crate) fn prepare(context: Context, workload: &Workload) -> Result<Box<dyn Work>> {
    let primitive: Primitive = match workload.kind.as_str() {
        "add" => |context, x, y, _| context.add(x, y),
        "mul" => |context, x, y, _| context.mul(x, y),
        "less" => |context, x, y, _| context.less(x, y),
        "select" => |context, x, y, _| context.select(&context.less(x, y)?, x, y),
        "to_i32" => |context, x, _, _| context.cast(x, DType::I32),
        "to_i64" => |context, x, _, _| context.cast(x, DType::I64),
        "to_f32" => |context, x, _, _| context.cast(x, DType::F32),
        "sin" => |context, x, _, _| context.sin(x),
        "cos" => |context, x, _, _| context.cos(x),
        "log_abs" => |context, x, _, _| context.log(&context.abs(x)?),
        "gather" => |context, x, indices, axis| context.gather(x, axis, indices),
        "sum" => |context, x, _, axis| context.sum(x, axis),
        "max" => |context, x, _, axis| context.max(x, axis),
        "argmax" => |context, x, _, axis| context.argmax(x, axis),
        "transpose" => |context, x, _, _| context.contiguous(&x.transpose(-2, -1)?),
        "matmul" => |context, x, y, _| context.matmul(x, y),
        "top_50" => |context, x, _, axis| Ok(context.top_k(x, axis, 50)?.0),
        "sort" => |context, x, _, axis| Ok(context.sort(x, axis, Order::Ascending)?.0),
        "cumsum" => |context, x, _, axis| context.cumulative_sum(x, axis),
        "custom_cumsum" => |context, x, _, _| context.apply(&CUSTOM_CUMSUM, [x]).map(|[y]| y),
        "sigmoid" => |context, x, _, _| context.sigmoid(x),
        "floor" => |context, x, _, _| context.floor(x),
        "pow_abs" => |context, x, y, _| context.pow(&context.abs(x)?, y),
        "remainder" => |context, x, y, _| context.remainder(x, y),
        "gather_elements" => |context, x, indices, axis| context.gather_elements(x, axis, indices),
        "scatter_add" | "index_add" => |context, x, indices, axis| {
            let sums = context.duplicate(x)?;
            context.scatter_add(&sums, axis, indices, x).map(|()| sums)
        },
        kind if kind.starts_with("conv") => return convolution(context, workload),
        kind => return Err(format!("unknown kind of work: {kind}").into()),
    };
    let file = TensorFile::open(workload.folder.join("inputs.safetensors"))?;
    let second =
        ["y", "indices"].into_iter().find(|name| file.names().any(|it| it == *name)).unwrap_or("x");
    let x = file.load(&context, "x")?;
    let y = file.load(&context, second)?;
    let axis = workload.axis;
    Ok(stateless(move || Ok(primitive(&context, &x, &y, axis)?)))
}

fn convolution(context: Context, workload: &Workload) -> Result<Box<dyn Work>> {
    let file = TensorFile::open(workload.folder.join("inputs.safetensors"))?;
    let load = |name| file.load(&context, name);
    let x = load("x")?;
    let weight = load("y")?;
    let bias = load("bias")?;
    let taps = weight.shape()[2];
    let groups = x.shape()[1] / weight.shape()[1];
    let (stride, padding) = match workload.kind.as_str() {
        "conv_patches" => (taps, 0),
        "conv_stride_2" => (2, taps / 2),
        _ => (1, taps / 2),
    };
    Ok(stateless(move || {
        Ok(if x.rank() == 3 {
            let call = context.conv1d(&x, &weight).stride([stride]).padding([padding]);
            call.bias(&bias).groups(groups).run()?
        } else {
            let call = context.conv2d(&x, &weight).stride([stride; 2]).padding([padding; 2]);
            call.bias(&bias).groups(groups).run()?
        })
    }))
}
