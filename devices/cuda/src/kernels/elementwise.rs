//! Arithmetic, activations and the residual add.

use tensorhal_hal::{BinaryOp, MathOp, UnaryOp};

use super::UNKNOWN;
use crate::decline::Planning;
use crate::layout::{Columns, CudaView, walk};
use crate::modules::Module;
use crate::parameters::{
    ActivateCall, ActivationFunction, BinaryCall, BinaryFunction, Element, MathCall, MathFunction,
    ResidualAddCall, UnaryCall, UnaryFunction,
};
use crate::sequence::{Grid, Planner};

pub(super) fn unary(planner: &mut Planner<'_>, op: UnaryOp) -> Planning {
    let function = match op {
        UnaryOp::Neg => UnaryFunction::Neg,
        UnaryOp::Abs => UnaryFunction::Abs,
        UnaryOp::Sqrt => UnaryFunction::Sqrt,
        UnaryOp::Exp => UnaryFunction::Exp,
        UnaryOp::Log => UnaryFunction::Log,
        UnaryOp::Sin => UnaryFunction::Sin,
        UnaryOp::Cos => UnaryFunction::Cos,
        UnaryOp::Tanh => UnaryFunction::Tanh,
        UnaryOp::Erf => UnaryFunction::Erf,
        UnaryOp::Erfc => UnaryFunction::Erfc,
        _ => return Err(UNKNOWN),
    };
    let x = planner.input(0)?;
    let y = planner.output(0)?;
    let (space, [x, y]) = walk(&y.shape(), Columns::Any, [&x, &y].map(Some));
    planner.launch((Module::ARITHMETIC, "unary"), Grid::over(space), move |at| UnaryCall {
        space,
        x: x.at(at),
        y: y.at(at),
        function,
    })
}

pub(super) fn binary(planner: &mut Planner<'_>, op: BinaryOp) -> Planning {
    let a = planner.input(0)?;
    let b = planner.input(1)?;
    let y = planner.output(0)?;
    let function = match op {
        BinaryOp::Add => BinaryFunction::Add,
        BinaryOp::Sub => BinaryFunction::Sub,
        BinaryOp::Mul => BinaryFunction::Mul,
        BinaryOp::Div if a.element.is_float() => BinaryFunction::Div,
        BinaryOp::Max => BinaryFunction::Max,
        BinaryOp::Min => BinaryFunction::Min,
        BinaryOp::Equal => BinaryFunction::Equal,
        BinaryOp::Less => BinaryFunction::Less,
        BinaryOp::LessEqual => BinaryFunction::LessEqual,
        _ => return Err(UNKNOWN),
    };
    let name = if a.element.is_float() { "binary_floats" } else { "binary_integers" };
    let (space, operands) = walk(&y.shape(), Columns::Any, [&a, &b, &y].map(Some));
    let is_aligned = a.element.is_float() && y.element == a.element && space.is_aligned(&operands);
    let (module, grid) = match is_aligned {
        true => (Module::ALIGNED, Grid::over_aligned(space)?),
        false => (Module::ARITHMETIC, Grid::over(space)),
    };
    planner.launch((module, name), grid, move |at| {
        let [a, b, y] = operands.map(|operand| operand.at(at));
        BinaryCall { space, a, b, y, function }
    })
}

pub(super) fn math(planner: &mut Planner<'_>, op: MathOp) -> Planning {
    let function = match op {
        MathOp::Floor => MathFunction::Floor,
        MathOp::Sigmoid => MathFunction::Sigmoid,
        MathOp::Pow => MathFunction::Pow,
        MathOp::FloorDiv => MathFunction::FloorDiv,
        MathOp::Remainder => MathFunction::Remainder,
        _ => return Err(UNKNOWN),
    };
    let a = planner.input(0)?;
    let b = planner.optional(1)?;
    let y = planner.output(0)?;
    let name = match y.element {
        Element::I32 => "divide_i32",
        Element::I64 => "divide_i64",
        _ if op.is_binary() => "math_of_floats",
        _ => "math_of_one",
    };
    let (space, operands) = walk(&y.shape(), Columns::Any, [Some(&a), b.as_ref(), Some(&y)]);
    planner.launch((Module::MATH, name), Grid::over(space), move |at| {
        let [a, b, y] = operands.map(|operand| operand.at(at));
        MathCall { space, a, b, y, function }
    })
}

/// `y = function(x + bias) · up`
pub(super) fn activate(
    planner: &mut Planner<'_>,
    function: ActivationFunction,
    x: &CudaView,
    [bias, up]: [Option<&CudaView>; 2],
    y: &CudaView,
) -> Planning {
    let (space, operands) = walk(&y.shape(), Columns::Any, [Some(x), bias, up, Some(y)]);
    let is_aligned = bias.is_none() && x.element == y.element && space.is_aligned(&operands);
    let (module, grid) = match is_aligned {
        true => (Module::ALIGNED, Grid::over_aligned(space)?),
        false => (Module::FUSED, Grid::over(space)),
    };
    planner.launch((module, "activate"), grid, move |at| {
        let [x, bias, up, y] = operands.map(|operand| operand.at(at));
        ActivateCall { space, x, bias, up, y, function }
    })
}

pub(super) fn residual_add(planner: &mut Planner<'_>, ranks: usize) -> Planning {
    let terms = (0..6).map(|slot| planner.optional(slot)).collect::<Planning<Vec<_>>>()?;
    let y = planner.output(0)?;
    let views: [_; 7] = std::array::from_fn(|n| terms.get(n).map_or(Some(&y), Option::as_ref));
    let (space, operands) = walk(&y.shape(), Columns::Any, views);
    planner.launch((Module::FUSED, "residual_add"), Grid::over(space), move |at| {
        let [terms @ .., y] = operands.map(|operand| operand.at(at));
        ResidualAddCall { space, terms, y, ranks: ranks as f32 }
    })
}
