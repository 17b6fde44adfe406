//! Single primitives, by the names of `primitives.py`.

use tensorhal::{Context, DType, Tensor};
use tensorhal_models::TensorFile;

use crate::protocol::{Result, Work, Workload};
use crate::stateless;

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
        kind => return Err(format!("unknown kind of work: {kind}").into()),
    };
    let file = TensorFile::open(workload.folder.join("inputs.safetensors"))?;
    let second =
        ["y", "indices"].into_iter().find(|name| file.names().any(|it| it == *name)).unwrap_or("x");
    let (x, y, axis) = (file.load(&context, "x")?, file.load(&context, second)?, workload.axis);
    Ok(stateless(move || Ok(primitive(&context, &x, &y, axis)?)))
}
