//! Turning a function of one lane's values into an instruction over a warp.
//!
//! The function is applied to inactive lanes too, which keeps the loop free of branches. So it
//! must accept any values.

use super::Decoder;
use crate::machine::{Action, Lanes, Mask, Register, Source, WARP, Warp};
use crate::ptx::{Parsed, Type};

/// A Rust type that stands for a PTX type in the low bits of a register.
pub(super) trait Scalar: Copy + PartialOrd + Send + Sync + 'static {
    const TYPE: Type;
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
}

macro_rules! scalars {
    ($($rust:ty: $ptx:ident, |$word:ident| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Scalar for $rust {
            const TYPE: Type = Type::$ptx;

            #[inline(always)]
            fn from_word($word: u64) -> Self {
                $from
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                let $value = self;
                $to
            }
        }
    )*};
}

scalars! {
    u16: U16, |word| word as u16, |value| value.into();
    u32: U32, |word| word as u32, |value| value.into();
    u64: U64, |word| word, |value| value;
    i16: S16, |word| word as i16, |value| value as u64;
    i32: S32, |word| word as i32, |value| value as u64;
    i64: S64, |word| word as i64, |value| value as u64;
    f32: F32, |word| f32::from_bits(word as u32), |value| value.to_bits().into();
    f64: F64, |word| f64::from_bits(word), |value| value.to_bits();
}

/// Evaluates an expression with `$t` as the Rust type of an integer or bit type of 16 bits or more.
macro_rules! with_integer {
    ($ty:expr, $t:ident => $body:expr) => {
        match ($ty.is_signed(), $ty.bits()) {
            (false, 16) => with_integer!(@ $t = u16, $body),
            (false, 32) => with_integer!(@ $t = u32, $body),
            (false, _) => with_integer!(@ $t = u64, $body),
            (true, 16) => with_integer!(@ $t = i16, $body),
            (true, 32) => with_integer!(@ $t = i32, $body),
            (true, _) => with_integer!(@ $t = i64, $body),
        }
    };
    (@ $t:ident = $rust:ty, $body:expr) => {{
        type $t = $rust;
        $body
    }};
}
pub(super) use with_integer;

/// What a decoded instruction may capture.
pub(super) trait Shareable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shareable for T {}

/// Runs `work`, which must be inlined, with the host's wide vectors and fused multiply-add.
#[inline(always)]
pub(super) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        /// # Safety
        ///
        /// The processor has both features.
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: The processor has both features.
        return unsafe { with_avx2(work) };
    }
    work()
}

#[inline(always)]
pub(super) fn each_lane(value: impl Fn(usize) -> u64) -> Lanes {
    let mut lanes = [0; WARP];
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = value(lane);
    }
    lanes
}

#[inline(always)]
pub(super) fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..WARP {
        mask |= Mask::from(test(lane)) << lane;
    }
    mask
}

/// An instruction that touches only registers, and cannot fail.
pub(super) fn on_registers(effect: impl Fn(&mut Warp, Mask) + Shareable) -> Action {
    Action::step(move |warp, _, active| {
        vectorized(
            #[inline(always)]
            || effect(warp, active),
        );
        Ok(())
    })
}

/// An instruction that computes one word from `N` others.
pub(super) fn map<const N: usize>(
    result: Register,
    sources: [Source; N],
    function: impl Fn([u64; N]) -> u64 + Shareable,
) -> Action {
    on_registers(
        #[inline(always)]
        move |warp, active| {
            let mut inputs = [&[0; WARP]; N];
            for (input, source) in inputs.iter_mut().zip(&sources) {
                *input = warp.registers.read(source);
            }
            let values = each_lane(
                #[inline(always)]
                |lane| function(std::array::from_fn(|input| inputs[input][lane])),
            );
            warp.registers.write(result, active, &values);
        },
    )
}

impl Decoder<'_, '_> {
    /// Takes the operands `d, a`.
    pub(super) fn unary<A: Scalar, D: Scalar>(
        &mut self,
        function: impl Fn(A) -> D + Shareable,
    ) -> Parsed<Action> {
        let result = self.destination()?;
        let sources = [self.source(A::TYPE)?];
        Ok(map(result, sources, move |[a]| function(A::from_word(a)).to_word()))
    }

    /// Takes the operands `d, a, b`.
    pub(super) fn binary<A: Scalar, B: Scalar, D: Scalar>(
        &mut self,
        function: impl Fn(A, B) -> D + Shareable,
    ) -> Parsed<Action> {
        let result = self.destination()?;
        let sources = [self.source(A::TYPE)?, self.source(B::TYPE)?];
        Ok(map(result, sources, move |[a, b]| function(A::from_word(a), B::from_word(b)).to_word()))
    }

    /// Takes the operands `d, a, b, c`.
    pub(super) fn ternary<A: Scalar, B: Scalar, C: Scalar, D: Scalar>(
        &mut self,
        function: impl Fn(A, B, C) -> D + Shareable,
    ) -> Parsed<Action> {
        let result = self.destination()?;
        let sources = [self.source(A::TYPE)?, self.source(B::TYPE)?, self.source(C::TYPE)?];
        Ok(map(result, sources, move |[a, b, c]| {
            function(A::from_word(a), B::from_word(b), C::from_word(c)).to_word()
        }))
    }
}
