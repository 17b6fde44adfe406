//! Loads and stores, of one element or a vector of up to 16 bytes.

use super::Decoder;
use super::decoder::Address;
use super::lanewise::{each_lane, vectorized};
use crate::machine::{Action, Lanes, Memory, Register, Source, Space, WARP, lanes_of};
use crate::ptx::Type::*;
use crate::ptx::{Parsed, Type};

const STORABLE: &[Type] = &[B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64];
const EVICTION_HINTS: &[&str] = &["L1::evict_first", "L1::evict_last", "L1::no_allocate"];
pub(super) const PREFETCH_HINTS: &[&str] = &["L2::64B", "L2::128B", "L2::256B"];

/// The first and second eight bytes of each lane's access.
type Words = [Lanes; 2];

/// Calls a function whose const parameter is the width of the access.
macro_rules! with_width {
    ($bytes:expr, $function:ident $arguments:tt) => {
        match $bytes {
            1 => Ok($function::<1> $arguments),
            2 => Ok($function::<2> $arguments),
            4 => Ok($function::<4> $arguments),
            8 => Ok($function::<8> $arguments),
            16 => Ok($function::<16> $arguments),
            bytes => Err(format!("an access cannot have {bytes} bytes")),
        }
    };
}

pub(super) fn take_space(op: &mut Decoder) -> Space {
    let spaces = [
        ("global", Space::Global),
        ("const", Space::Global),
        ("shared", Space::Shared),
        ("shared::cta", Space::Shared),
        ("local", Space::Local),
        ("param", Space::Parameter),
    ];
    op.option(&spaces).unwrap_or(Space::Generic)
}

/// The space, element type and number of elements.
fn take_shape(op: &mut Decoder) -> Parsed<(Space, Type, usize)> {
    op.hint(EVICTION_HINTS);
    Ok((take_space(op), op.ty(STORABLE)?, op.option(&[("v2", 2), ("v4", 4)]).unwrap_or(1)))
}

pub(super) fn ld(op: &mut Decoder) -> Parsed<Action> {
    let (space, ty, count) = take_shape(op)?;
    op.hint(&["volatile", "ca", "cg", "cs", "lu", "cv"]);
    op.hint(PREFETCH_HINTS);
    if space == Space::Global {
        op.hint(&["nc"]);
    }
    let results = op.destinations(count)?;
    let address = op.address()?;
    with_width!(ty.bytes() * count, load(space, ty, results, address))
}

fn load<const BYTES: usize>(space: Space, ty: Type, results: Vec<Register>, at: Address) -> Action {
    let extend = ty.extender();
    let bits = ty.bits() as usize;
    Action::step(move |warp, memory, active| {
        vectorized(
            #[inline(always)]
            || {
                let addresses = at.of(warp);
                memory.count_request(space, active, &addresses, BYTES);
                // Parameters are nearly always read at one address, and are the same for all.
                let first = active.trailing_zeros() as usize % WARP;
                let uniform = space == Space::Parameter
                    && addresses.iter().fold(0, |bits, it| bits | it ^ addresses[first]) == 0;
                let mut words: Words = [[0; WARP]; 2];
                for lane in lanes_of(if uniform { 1 << first } else { active }) {
                    let mut bytes = [0; 16];
                    Memory::check_alignment(lane, addresses[lane], BYTES)?;
                    memory.read(space, (warp, lane), addresses[lane], &mut bytes[..BYTES])?;
                    let value = u128::from_le_bytes(bytes);
                    (words[0][lane], words[1][lane]) = (value as u64, (value >> 64) as u64);
                }
                if uniform {
                    words = [[words[0][first]; WARP], [words[1][first]; WARP]];
                }
                for (element, &result) in results.iter().enumerate() {
                    let word = &words[element * bits / 64];
                    let shift = element * bits % 64;
                    warp.registers.write(
                        result,
                        active,
                        &each_lane(|it| extend(word[it] >> shift)),
                    );
                }
                Ok(())
            },
        )
    })
}

/// It gives the thread no value and cannot fault, so it is neither checked nor counted.
pub(super) fn prefetch(op: &mut Decoder) -> Parsed<Action> {
    op.require(&["global"])?;
    op.one_of(&[("L2", ()), ("L2::evict_last", ()), ("L2::evict_normal", ())])?;
    op.address()?;
    Ok(Action::step(|_, _, _| Ok(())))
}

pub(super) fn st(op: &mut Decoder) -> Parsed<Action> {
    let (space, ty, count) = take_shape(op)?;
    op.hint(&["volatile", "wb", "cg", "cs", "wt"]);
    let address = op.address()?;
    let values = op.sources(ty, count)?;
    if matches!(space, Space::Shared | Space::Generic) {
        op.resources().note_shared_store(ty.bytes() * count);
    }
    with_width!(ty.bytes() * count, store(space, ty, values, address))
}

fn store<const BYTES: usize>(space: Space, ty: Type, values: Vec<Source>, at: Address) -> Action {
    let mask = ty.mask();
    let bits = ty.bits() as usize;
    Action::step(move |warp, memory, active| {
        vectorized(
            #[inline(always)]
            || {
                let mut words: Words = [[0; WARP]; 2];
                for (element, value) in values.iter().enumerate() {
                    let word = &mut words[element * bits / 64];
                    let shift = element * bits % 64;
                    let value = warp.registers.read(value);
                    *word = each_lane(|lane| word[lane] | (value[lane] & mask) << shift);
                }
                let addresses = at.of(warp);
                memory.count_request(space, active, &addresses, BYTES);
                for lane in lanes_of(active) {
                    let value = u128::from(words[1][lane]) << 64 | u128::from(words[0][lane]);
                    Memory::check_alignment(lane, addresses[lane], BYTES)?;
                    memory.write(
                        space,
                        (warp, lane),
                        addresses[lane],
                        &value.to_le_bytes()[..BYTES],
                    )?;
                }
                Ok(())
            },
        )
    })
}
