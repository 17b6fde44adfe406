//! Uniform numbers, dropout masks and dropout.

use tensorhal_hal::{Probability, slots};

use crate::layout::{Space, VulkanView};
use crate::pipelines::shader;
use crate::sequence::{Planner, Planning};

/// A shader finds the key and the offset a row stride apart.
pub(super) fn seed_in(planner: &Planner<'_>, slot: usize) -> Planning<Option<VulkanView>> {
    Ok(planner.optional(slot)?.map(|seed| seed.with_rows_along(0)).transpose()?)
}

/// The threshold for the random words, and the keep probability. At `p` = 1 the threshold wraps to
/// 0, so shaders test for a keep probability of 0 instead.
pub(super) fn dropout_options(p: Probability) -> [u32; 2] {
    [p.threshold() as u32, ((1.0 - p.get()) as f32).to_bits()]
}

/// The output's type says whether it is uniform numbers or a mask.
pub(super) fn draw(planner: &mut Planner<'_>, p: Probability) -> Planning {
    plan(planner, None, slots::random_keep::SEED, p)
}

pub(super) fn dropout(planner: &mut Planner<'_>, p: Probability) -> Planning {
    plan(planner, Some(&planner.input(slots::dropout::X)?), slots::dropout::SEED, p)
}

fn plan(
    planner: &mut Planner<'_>,
    x: Option<&VulkanView>,
    seed_slot: usize,
    p: Probability,
) -> Planning {
    let seed = seed_in(planner, seed_slot)?;
    let y = planner.output(0)?;
    let space = Space::new(&y.shape, &[x, seed.as_ref(), Some(&y)]).merged();
    planner.for_each_chunk(shader!("random"), &[y.code()], &space, &dropout_options(p))
}
