//! Random numbers and dropout.

use tensorhal_hal::Probability;

use crate::decline::Planning;
use crate::layout::{Addresses, Columns, CudaView, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{Dropping, RandomCall};
use crate::sequence::{Grid, Planner};

pub(super) fn uniform(planner: &mut Planner<'_>) -> Planning {
    draw(planner, "random_uniform", None, Probability::ZERO)
}

pub(super) fn keep(planner: &mut Planner<'_>, p: Probability) -> Planning {
    draw(planner, "random_keep", None, p)
}

pub(super) fn dropout(planner: &mut Planner<'_>, p: Probability) -> Planning {
    draw(planner, "dropout", Some(planner.input(0)?), p)
}

/// The seed is the input after `x`.
fn draw(planner: &mut Planner<'_>, name: &str, x: Option<CudaView>, p: Probability) -> Planning {
    let dropping = dropping(planner, usize::from(x.is_some()), p)?;
    let y = planner.output(0)?;
    let (space, [x, y]) = walk(&y.shape(), Columns::Any, [x.as_ref(), Some(&y)]);
    planner.launch((Module::RANDOM, name), Grid::over(space), move |at| RandomCall {
        space,
        x: x.at(at),
        y: y.at(at),
        dropping: dropping(at),
    })
}

pub(super) fn dropping(
    planner: &Planner<'_>,
    seed_slot: usize,
    p: Probability,
) -> Planning<impl Fn(&Addresses<'_>) -> Dropping + Copy + Send + Sync + use<>> {
    let seed = OperandLayout::unmerged(planner.optional(seed_slot)?.as_ref(), 1);
    let threshold = p.threshold();
    let kept_share = (1.0 - p.get()) as f32;
    Ok(move |at: &Addresses<'_>| Dropping { seed: seed.at(at), threshold, kept_share })
}
