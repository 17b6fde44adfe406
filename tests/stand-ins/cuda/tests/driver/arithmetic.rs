//! Single instructions, against values worked out from the PTX manual or by other code.

use half::{bf16, f16};

use crate::support::{Gpu, Shape, threads, with_gpu};

/// Checks the value that each fragment leaves in `%r0`.
fn check(cases: &[(&str, u32)]) {
    with_gpu(&[], |gpu| {
        for &(code, expected) in cases {
            let found =
                gpu.run(threads(1), &format!("{code}; st.global.u32 [%mine], %r0;"), &[0u32])[0];
            assert_eq!(found, expected, "{code} gave {found:#x}, not {expected:#x}");
        }
    });
}

#[test]
fn integer_arithmetic_respects_width_and_sign() {
    check(&[
        ("add.s32 %r1, -1, 3; shr.u32 %r0, %r1, 1", 1),
        ("sub.u32 %r1, 0, 1; cvt.u64.u32 %rd0, %r1; mov.b64 {_, %r0}, %rd0", 0),
        ("mul.hi.u32 %r0, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r0, -2, 3", u32::MAX),
        ("mul.hi.u64 %rd0, -1, -1; cvt.u32.u64 %r0, %rd0", 0xffff_fffe),
        ("mul.hi.s64 %rd0, -1, -1; cvt.u32.u64 %r0, %rd0", 0),
        ("mul.wide.s16 %r0, -300, 300", (-90_000i32).cast_unsigned()),
        ("mad.wide.u32 %rd0, -1, 4, 4; mov.b64 {%r1, %r0}, %rd0", 4),
        ("mad.hi.u32 %r0, 0x80000000, 6, 1", 4),
        ("div.s32 %r0, -7, 2", (-3i32).cast_unsigned()),
        ("rem.s32 %r0, -7, 2", u32::MAX),
        ("div.u32 %r0, -7, 2", 0x7fff_fffc),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("min.u32 %r0, -1, 5", 5),
        ("max.s16 %h0, 0x8000, 5; cvt.u32.u16 %r0, %h0", 5),
        ("abs.s32 %r0, 0xfffffffb", 5),
        ("neg.s32 %r0, 010", 0xffff_fff8),
        ("cvt.s32.s8 %r0, 0x180", 0xffff_ff80),
        ("cvt.sat.u8.s32 %r0, -4", 0),
        ("cvt.sat.s8.u32 %r0, -4", 127),
    ]);
}

#[test]
fn bit_operations_handle_their_edges() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, 0x80000000, 99", u32::MAX),
        ("shf.l.wrap.b32 %r0, 0xa0000000, 1, 36", 0x1a),
        ("shf.r.clamp.b32 %r0, 5, 7, 36", 7),
        ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r0, 0x80000000, 28, 8", 0xffff_fff8),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfi.b32 %r0, 0xf5, 0x1234, 4, 4", 0x1254),
        ("prmt.b32 %r0, 0x33221100, 0xf7665544, 0xf741", 0xfff7_4411),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a),
        ("popc.b32 %r0, -1", 32),
        ("clz.b32 %r0, 5", 29),
        ("brev.b32 %r0, 6", 0x6000_0000),
        ("bfind.shiftamt.u32 %r0, 5", 29),
        ("mov.b32 %r0, {0x1111, -2}", 0xfffe_1111),
        (
            "{ .reg.b16 low, high; mov.b32 {low, high}, 0x12345678; mov.b32 %r1, {high, low}; } mov.b32 %r0, %r1",
            0x5678_1234,
        ),
    ]);
}

#[test]
fn floats_round_flush_and_saturate_as_told() {
    check(&[
        // 1 + 2^-100 and its like, which an `f64` does not hold either.
        ("add.rp.f32 %r0, 1.0, 0f0D800000", 0x3f80_0001),
        ("sub.rz.f32 %r0, 1.0, 0f0D800000", 0x3f7f_ffff),
        ("fma.rm.f32 %r0, -1.0, 1.0, 0f8D800000", 0xbf80_0001),
        ("sub.rm.f32 %r0, 1.0, 1.0", 0x8000_0000),
        ("mul.rz.f32 %r0, 0f7F000000, 4.0", 0x7f7f_ffff),
        ("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        ("mul.f32 %r0, 0f00800000, 0.5", 0x0040_0000),
        ("mul.ftz.f32 %r0, 0f80800000, 0.5", 0x8000_0000),
        ("add.sat.f32 %r0, 0.75, 0.75", 0x3f80_0000),
        ("add.sat.f32 %r0, 0f7FC00000, 1.0", 0),
        ("max.f32 %r0, 0f7FC00000, 2.0", 0x4000_0000),
        ("max.NaN.f32 %r0, 2.0, 0f7FC00000", 0x7fff_ffff),
        ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
        ("copysign.f32 %r0, -1.0, 2.0", 0xc000_0000),
        ("div.full.f32 %r0, 0f7F000000, 0f7F000000", 0x3f80_0000),
        ("div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0),
        ("ex2.approx.ftz.f32 %r0, -130.0", 0),
        ("lg2.approx.f32 %r0, 8.0", 0x4040_0000),
        ("rsqrt.approx.f32 %r0, 0.25", 0x4000_0000),
        ("rsqrt.approx.f64 %rd0, 0.25; cvt.rn.f32.f64 %r0, %rd0", 0x4000_0000),
        ("rcp.approx.ftz.f64 %rd0, 3.0; cvt.rn.f32.f64 %r0, %rd0", 0x3eaa_aaa8),
        (
            "fma.rn.f64 %rd0, 1.5, 2.0, 1.0; sqrt.rn.f64 %rd0, %rd0; cvt.rn.f32.f64 %r0, %rd0",
            0x4000_0000,
        ),
    ]);
}

#[test]
fn pairs_of_16_bit_floats_are_fused_half_by_half() {
    let fma = |ty: &str, [a, b, c]: [u32; 3]| {
        format!(
            "mov.b32 %r1, {a}; mov.b32 %r2, {b}; mov.b32 %r3, {c}; fma.rn.{ty} %r0, %r1, %r2, %r3"
        )
    };
    check(&[
        // 2 · 3 - 1 above, and (1 + e)² - (1 + 2e) below, which is zero if the product is rounded.
        (&fma("f16x2", [0x4000_3c01, 0x4200_3c01, 0xbc00_bc02]), 0x4500_0010),
        (&fma("bf16x2", [0x4000_3f81, 0x4040_3f81, 0xbf80_bf82]), 0x40a0_3880),
        // An overflow above, and 2048 + 3 below, which is a tie.
        (&fma("f16x2", [0x7bff_6800, 0x4000_3c00, 0x0000_4200]), 0x7c00_6802),
    ]);
}

#[test]
fn conversions_round_once_and_clamp() {
    check(&[
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f32 %r0, -0.5", u32::MAX),
        ("cvt.rzi.u32.f32 %r0, -3.0", 0),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7fff_ffff),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rzi.s64.f32 %rd0, 0f7FC00000; mov.b64 {_, %r0}, %rd0", 0x8000_0000),
        ("cvt.rpi.f32.f32 %r0, 1.25", 0x4000_0000),
        ("cvt.rz.f32.u32 %r0, -1", 0x4f7f_ffff),
        // Just above a tie, by less than an `f64` can tell.
        ("cvt.rn.f32.s64 %r0, 0x4000004000000001", 0x5e80_0001),
        ("cvt.rn.f16.f64 %h0, 0d3FF0020000000001; cvt.u32.u16 %r0, %h0", 0x3c01),
        ("cvt.rn.f16x2.f32 %r0, 1.0, 65520.0", 0x3c00_7c00),
        ("cvt.rz.f16x2.f32 %r0, 0fFFC00000, 70000.0", 0x7fff_7bff),
        ("cvt.rn.bf16x2.f32 %r0, 1.0, -2.0", 0x3f80_c000),
    ]);
}

#[test]
fn comparisons_treat_nan_and_pairs_as_documented() {
    let cases = [
        ("setp.ne.f32 %p0, 0f7FC00000, 1.0", 0),
        ("setp.neu.f32 %p0, 0f7FC00000, 1.0", 1),
        ("setp.eq.ftz.f32 %p0, 0f00000001, 0.0", 1),
        ("setp.lt.s32 %p0, -1, 1", 1),
        ("setp.lo.u32 %p0, -1, 1", 0),
        ("setp.lt.s32 %p1|%p0, 2, 1", 1),
        ("mov.pred %p2, 0; setp.lt.and.s32 %p1|%p0, 2, 1, %p2", 0),
        ("mov.pred %p2, 0; setp.lt.xor.s32 %p0, 2, 1, !%p2", 1),
        ("mov.pred %p1, -1; not.pred %p2, %p1; or.pred %p0, %p1, %p2", 1),
        ("testp.subnormal.f32 %p0, 0f00000001", 1),
        ("testp.finite.f32 %p0, 0fFF800000", 0),
    ];
    let cases = cases.map(|(code, holds)| (format!("{code}; selp.u32 %r0, 1, 0, %p0"), holds));
    check(&cases.each_ref().map(|(code, holds)| (code.as_str(), *holds)));
}

#[test]
fn loads_extend_and_split_what_they_read() {
    check(&[
        ("st.local.u32 [frame], 0x80ff; ld.local.s8 %r0, [frame+1]", 0xffff_ff80),
        ("st.local.v4.u32 [frame], {1, 2, 3, 4}; ld.local.v2.u32 {%r1, %r0}, [frame+8]", 4),
        ("st.local.v4.u8 [frame], {1, -2, 3, 4}; ld.local.u32 %r0, [frame]", 0x0403_fe01),
        ("cvta.shared.u64 %rd0, tile; st.u32 [%rd0+4], 9; ld.shared.u32 %r0, [tile+4]", 9),
        ("mov.u64 %rd0, table+4; ld.global.nc.u32 %r0, [%rd0]", 2),
        ("ld.local.u32 %r0, [frame]", u32::MAX),
    ]);
}

impl Gpu {
    /// Replaces each word by what `code` makes of it in `%r0`.
    fn map(&self, code: &str, words: &[u32]) -> Vec<u32> {
        let body = format!(
            "mad.lo.u32 %r1, %ctaid.x, %ntid.x, %thread; mad.wide.u32 %mine, %r1, 4, %buffer;
            ld.global.u32 %r0, [%mine]; {code}; st.global.u32 [%mine], %r0;"
        );
        self.run(Shape { grid: [words.len() as u32 / 256, 1, 1], ..threads(256) }, &body, words)
    }
}

#[test]
fn half_precision_agrees_with_the_half_crate_at_every_value_and_tie() {
    with_gpu(&[], |gpu| {
        let halves = Vec::from_iter(0..0x1_0000);
        let widened = gpu.map("cvt.u16.u32 %h0, %r0; cvt.f32.f16 %r0, %h0", &halves);
        for (bits, found) in halves.into_iter().zip(widened) {
            let value = f16::from_bits(bits as u16).to_f32();
            assert_eq!(found, if value.is_nan() { 0x7fff_ffff } else { value.to_bits() });
        }

        let ties = (0..1 << 20).map(|high: u32| high << 12);
        let singles = Vec::from_iter(ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]));
        let both = "cvt.rn.f16.f32 %h0, %r0; cvt.rn.bf16.f32 %h1, %r0; mov.b32 %r0, {%h0, %h1}";
        for (&bits, found) in singles.iter().zip(gpu.map(both, &singles)) {
            let value = f32::from_bits(bits);
            let [low, high] = [f16::from_f32(value).to_bits(), bf16::from_f32(value).to_bits()];
            let expected = u32::from(high) << 16 | u32::from(low);
            assert_eq!(found, if value.is_nan() { 0x7fff_7fff } else { expected }, "{value:e}");
        }
    });
}
