//! Operations whose every element depends only on the same element of the inputs.

use tensorhal_hal::{Activation, BinaryOp, UnaryOp};

use super::code_of;
use crate::layout::{Space, VulkanView};
use crate::pipelines::shader;
use crate::sequence::{Planner, Planning};

/// The space of the operation's `input_count` inputs followed by its output, and the code of the
/// first input's type.
fn space_of(planner: &Planner<'_>, input_count: usize) -> Planning<(Space, u32)> {
    let inputs =
        (0..input_count).map(|slot| planner.optional(slot)).collect::<Planning<Vec<_>>>()?;
    let y = planner.output(0)?;
    let operands: Vec<Option<&VulkanView>> =
        inputs.iter().map(Option::as_ref).chain([Some(&y)]).collect();
    Ok((Space::new(&y.shape, &operands).merged(), planner.input(0)?.code()))
}

pub(super) fn unary(planner: &mut Planner<'_>, function: UnaryOp) -> Planning {
    use UnaryOp::*;
    let function = code_of(function, &[Neg, Abs, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Erfc])?;
    let (space, element) = space_of(planner, 1)?;
    planner.for_each_chunk(shader!("unary"), &[element, function], &space, &[])
}

pub(super) fn binary(planner: &mut Planner<'_>, function: BinaryOp) -> Planning {
    use BinaryOp::*;
    let function = code_of(function, &[Add, Sub, Mul, Div, Max, Min, Equal, Less, LessEqual])?;
    let (space, element) = space_of(planner, 2)?;
    planner.for_each_chunk(shader!("binary"), &[element, function], &space, &[])
}

pub(super) fn select(planner: &mut Planner<'_>) -> Planning {
    let (space, _) = space_of(planner, 3)?;
    planner.for_each_chunk(shader!("select"), &[planner.output(0)?.code()], &space, &[])
}

pub(super) fn activation_code(activation: Activation) -> Planning<u32> {
    use Activation::*;
    code_of(activation, &[None, Relu, Gelu, GeluTanh, Silu, Tanh])
}

pub(super) fn activate(planner: &mut Planner<'_>, activation: Activation) -> Planning {
    let (space, element) = space_of(planner, 2)?;
    planner.for_each_chunk(
        shader!("activation"),
        &[element, activation_code(activation)?],
        &space,
        &[],
    )
}

pub(super) fn residual_add(planner: &mut Planner<'_>, ranks: usize) -> Planning {
    let (space, element) = space_of(planner, 6)?;
    planner.for_each_chunk(shader!("residual_add"), &[element], &space, &[(ranks as f32).to_bits()])
}
