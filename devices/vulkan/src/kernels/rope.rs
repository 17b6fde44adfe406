//! Rotary position embedding, alone or with the writing of a cache.

use tensorhal_hal::slots;

use super::copy::move_elements;
use crate::layout::{Space, VulkanView};
use crate::pipelines::shader;
use crate::sequence::{Planner, Planning};

struct Rotation {
    cos: VulkanView,
    sin: VulkanView,
    interleaved: bool,
}

impl Rotation {
    /// Each of `indices` picks a row of the tables or of `y`, whichever has a row stride.
    fn apply(
        &self,
        planner: &mut Planner<'_>,
        x: &VulkanView,
        y: &VulkanView,
        indices: Option<&VulkanView>,
    ) -> Planning {
        let pairs = self.cos.width();
        let (second_start, step) = if self.interleaved { (1, 2) } else { (pairs, 1) };
        let [first, second] = [0, second_start].map(|start| x.columns(start, pairs, step));
        let [y_first, y_second] = [0, second_start].map(|start| y.columns(start, pairs, step));
        let first = first?;
        let second = second?;
        let y_first = y_first?;
        let y_second = y_second?;
        let operands = [&first, &second, &self.cos, &self.sin, &y_first, &y_second].map(Some);
        let space =
            Space::new(&first.shape, &[&operands[..], &[indices]].concat()).with_rows_merged();
        planner.for_each_chunk(shader!("rope"), &[x.code()], &space, &[])?;

        let unrotated = x.width() - 2 * pairs;
        if unrotated == 0 {
            return Ok(());
        }
        let [x, y] = [x, y].map(|view| view.columns(2 * pairs, unrotated, 1));
        move_elements(planner, &x?, &y?, indices)
    }
}

pub(super) fn rope(planner: &mut Planner<'_>, interleaved: bool) -> Planning {
    use slots::rope::{COS, POSITIONS, SIN, X, Y};
    let rotation = Rotation {
        cos: planner.input(COS)?.with_rows_along(0)?,
        sin: planner.input(SIN)?.with_rows_along(0)?,
        interleaved,
    };
    // From `[B, S]` to `[B, 1, S, 1]`.
    let positions = planner.input(POSITIONS)?.unsqueezed([1, 3])?;
    rotation.apply(planner, &planner.input(X)?, &planner.output(Y)?, Some(&positions))
}

pub(super) fn rope_and_cache(planner: &mut Planner<'_>, interleaved: bool) -> Planning {
    use slots::rope_and_cache::{CACHE, COS, K, Q, SIN, SLOTS, V, Y};
    // A token's heads share its row of the tables, and its slot.
    let rotation = Rotation {
        cos: planner.input(COS)?.unsqueezed([1])?,
        sin: planner.input(SIN)?.unsqueezed([1])?,
        interleaved,
    };
    let cache_slots = planner.input(SLOTS)?.unsqueezed([1, 2])?;
    let cache = planner.output(CACHE)?;
    let keys = cache.part(0).with_rows_along(0)?;
    let values = cache.part(1).with_rows_along(0)?;
    rotation.apply(planner, &planner.input(Q)?, &planner.output(Y)?, None)?;
    rotation.apply(planner, &planner.input(K)?, &keys, Some(&cache_slots))?;
    move_elements(planner, &planner.input(V)?, &values, Some(&cache_slots))
}
