//! Asynchronous copies from global to shared memory.

use stand_in_cuda_bridge::Fault;

use super::Decoder;
use super::load_store::{PREFETCH_HINTS, take_space};
use crate::machine::{Action, Memory, Source, Space, lanes_of, trap};
use crate::ptx::{Parsed, Type};

pub(super) fn cp(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["async"])?;
    if op.flag("commit_group") {
        Ok(commit_and_wait(true, None))
    } else if op.flag("wait_group") {
        Ok(commit_and_wait(false, Some(op.immediate()?)))
    } else if op.flag("wait_all") {
        Ok(commit_and_wait(true, Some(0)))
    } else {
        copy(op)
    }
}

fn commit_and_wait(commit: bool, spared_groups: Option<u64>) -> Action {
    Action::step(move |warp, memory, active| {
        if commit {
            memory.shared.commit_copies(warp.threads(active));
        }
        if let Some(spared) = spared_groups {
            memory.shared.await_copies(warp.threads(active), spared);
        }
        Ok(())
    })
}

fn copy(op: &mut Decoder) -> Parsed<Action> {
    let sizes: &[u64] = op.one_of(&[("ca", &[4, 8, 16][..]), ("cg", &[16])])?;
    op.require(&["global"])?;
    op.hint(PREFETCH_HINTS);
    if take_space(op) != Space::Shared {
        return Err("expected `.shared`".into());
    }
    let to = op.address()?;
    let from = op.address()?;
    let size = op.immediate()?;
    if !sizes.contains(&size) {
        return Err(format!("the size must be among {sizes:?}"));
    }
    let source_size =
        if op.peek().is_some() { op.source(Type::U32)? } else { Source::constant(size) };
    let size = size as usize;
    op.resources().note_shared_store(size);

    Ok(Action::step(move |warp, memory, active| {
        let to = to.of(warp);
        let from = from.of(warp);
        let mut reading_lanes = 0;
        for lane in lanes_of(active) {
            // What the source does not supply is zero.
            let mut bytes = [0; 16];
            let supplied = warp.registers.read(&source_size)[lane] as u32 as usize;
            if supplied > size {
                let reason = format!("a source of {supplied} bytes for a copy of {size}");
                return trap(Fault::OutOfBounds, lane, reason);
            }
            if supplied > 0 {
                reading_lanes |= 1 << lane;
                Memory::check_alignment(lane, from[lane], size)?;
                memory.read(Space::Global, (warp, lane), from[lane], &mut bytes[..supplied])?;
            }
            Memory::check_alignment(lane, to[lane], size)?;
            memory.shared.start_copy(warp.threads(1 << lane), to[lane], &bytes[..size])?;
        }
        memory.count_request(Space::Global, reading_lanes, &from, size);
        memory.count_request(Space::Shared, active, &to, size);
        Ok(())
    }))
}
