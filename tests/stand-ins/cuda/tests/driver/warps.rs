//! Control flow, and the instructions that lanes perform together.

use half::{bf16, f16};

use crate::support::{Gpu, Shape, threads, with_gpu};

impl Gpu {
    /// Checks the value that `code` leaves in each thread's `%r0`.
    #[track_caller]
    fn check_threads(&self, count: u32, code: &str, expected: impl Fn(u32) -> u32) {
        let body = format!("{code} st.global.u32 [%mine], %r0;");
        let found = self.run(threads(count), &body, &vec![0u64; count as usize]);
        assert_eq!(found, Vec::from_iter((0..count).map(|it| u64::from(expected(it)))), "{code}");
    }
}

#[test]
fn lanes_that_part_ways_meet_again() {
    with_gpu(&[], |gpu| {
        let triangle = "mov.u32 %r0, 0; mov.u32 %r1, %thread;
            again: setp.eq.u32 %p0, %r1, 0; @%p0 bra done;
            add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; bra again;
            done: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;";
        gpu.check_threads(50, triangle, |thread| (0..=thread ^ 1).sum());

        // One case lies after the barrier, where a compiler puts cold code.
        let switch = "rem.u32 %r1, %thread, 3; cases: .branchtargets zero, one, two;
            brx.idx %r1, cases;
            zero: mov.u32 %r0, 10; bra meet;
            one: mov.u32 %r0, 20;
            meet: bar.sync 0; bra end;
            two: mov.u32 %r0, 30; bra meet;
            end:";
        gpu.check_threads(70, switch, |thread| 10 + thread % 3 * 10);

        let scopes = "mov.u32 %r0, 1; { .reg .b32 %r0; mov.u32 %r0, 2; bra skip; skip: }
            { bra skip; mov.u32 %r0, 3; skip: }";
        gpu.check_threads(1, scopes, |_| 1);
    });
}

#[test]
fn every_thread_knows_its_place() {
    with_gpu(&[], |gpu| {
        let body = "mad.lo.u32 %r0, %ctaid.z, %nctaid.y, %ctaid.y;
            mad.lo.u32 %r0, %r0, %nctaid.x, %ctaid.x; mad.lo.u32 %r0, %r0, %ntid.z, %tid.z;
            mad.lo.u32 %r0, %r0, %ntid.y, %tid.y; mad.lo.u32 %r0, %r0, %ntid.x, %tid.x;
            mad.wide.u32 %mine, %r0, 4, %buffer; st.global.u32 [%mine], %laneid;";
        let shape = Shape { grid: [2, 3, 4], block: [5, 3, 7], shared: 0 };
        let expected = Vec::from_iter((0..24 * 105).map(|thread| thread % 105 % 32));
        assert_eq!(gpu.run(shape, body, &[u32::MAX; 24 * 105]), expected);
    });
}

#[test]
fn shuffles_stay_within_their_segments() {
    with_gpu(&[], |gpu| {
        let shuffle = |mode, b, c| format!("shfl.sync.{mode}.b32 %r0|%p0, %thread, {b}, {c}, -1;");
        // Segments of 8 lanes.
        gpu.check_threads(32, &shuffle("up", 3, 0x1800), |it| if it % 8 < 3 { it } else { it - 3 });
        gpu.check_threads(
            32,
            &shuffle("down", 3, 0x181f),
            |it| if it % 8 > 4 { it } else { it + 3 },
        );
        gpu.check_threads(32, &shuffle("idx", 10, 0x181f), |it| it / 8 * 8 + 2);
        gpu.check_threads(32, &shuffle("bfly", 8, 0x181f), |it| it & !8);
        let in_range = shuffle("down", 30, 31) + "selp.u32 %r0, 1, 0, %p0;";
        gpu.check_threads(32, &in_range, |lane| (lane < 2).into());
    });
}

#[test]
fn votes_cover_a_warp_or_a_block() {
    with_gpu(&[], |gpu| {
        let vote = |code| format!("setp.lt.u32 %p0, %thread, 35; {code};");
        let flag = |code| vote(code) + "selp.u32 %r0, 1, 0, %p1;";
        let ballot = vote("vote.sync.ballot.b32 %r0, %p0, -1");
        gpu.check_threads(96, &ballot, |thread| [u32::MAX, 7, 0][thread as usize / 32]);
        gpu.check_threads(96, &flag("vote.sync.all.pred %p1, %p0, -1"), |it| (it < 32).into());
        gpu.check_threads(96, &flag("vote.sync.any.pred %p1, %p0, -1"), |it| (it < 64).into());
        gpu.check_threads(90, &vote("bar.red.popc.u32 %r0, 0, !%p0"), |_| 55);
        gpu.check_threads(90, &flag("bar.red.and.pred %p1, 0, %p0"), |_| 0);
        gpu.check_threads(90, &flag("bar.red.or.pred %p1, 0, %p0"), |_| 1);
    });
}

#[test]
fn a_short_copy_is_filled_with_zeros() {
    with_gpu(&[], |gpu| {
        let body =
            "shl.b32 %slot, %thread, 3; cp.async.ca.shared.global [%slot], [%mine], 8, %thread;
            cp.async.wait_all; ld.shared.u64 %rd0, [%slot]; st.global.u64 [%mine], %rd0;";
        let expected = Vec::from_iter((0..72).map(|byte| u8::from(byte % 8 < byte / 8)));
        assert_eq!(gpu.run(threads(9), body, &[1u8; 72]), expected);
    });
}

#[test]
fn ldmatrix_deals_out_rows_or_columns() {
    with_gpu(&[], |gpu| {
        for (transpose, tiles, registers) in [
            ("", 1, "%r0"),
            (".trans", 2, "%r0, %r1"),
            ("", 4, "%r0, %r1, %r2, %r3"),
            (".trans", 4, "%r0, %r1, %r2, %r3"),
        ] {
            // Each lane stores one row of 8 elements, and then names the opposite row.
            let body = format!(
                "mad.wide.u32 %mine, %thread, 16, %buffer; shl.b32 %slot, %thread, 4;
                ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%mine];
                st.shared.v4.b32 [%slot], {{%r0, %r1, %r2, %r3}};
                bar.warp.sync -1; sub.u32 %slot, 496, %slot;
                ldmatrix.sync.aligned.m8n8.x{tiles}{transpose}.shared.b16 {{{registers}}}, [%slot];
                st.global.v4.b32 [%mine], {{%r0, %r1, %r2, %r3}};"
            );
            let found = gpu.run(threads(32), &body, &Vec::from_iter(0..256u16));
            for (lane, element) in (0..32).flat_map(|lane| (0..2 * tiles).map(move |it| (lane, it)))
            {
                let group = lane / 4;
                let within = lane % 4 * 2 + element % 2;
                let (row, column) =
                    if transpose.is_empty() { (group, within) } else { (within, group) };
                let expected = (31 - (element / 2 * 8 + row)) * 8 + column;
                assert_eq!(usize::from(found[lane * 8 + element]), expected, "x{tiles}{transpose}");
            }
        }
    });
}

/// The fragments are laid out by the manual's formulas in `groupID` and `threadID_in_group`.
#[test]
fn mma_multiplies_the_documented_fragments() {
    let a = |row: usize, k: usize| ((row * 7 + k * k * 3) % 17) as f32 - 8.0;
    let b = |k: usize, column: usize| ((k * 5 + column * column) % 19) as f32 - 9.0;
    let c = |row: usize, column: usize| (row * 8 + column) as f32;
    let place =
        |lane: usize, i: usize| (lane / 4 + if i < 2 { 0 } else { 8 }, lane % 4 * 2 + i % 2);
    with_gpu(&[], |gpu| {
        for ty in ["f16", "bf16"] {
            let narrow = |x| {
                if ty == "f16" {
                    f16::from_f32(x).to_le_bytes()
                } else {
                    bf16::from_f32(x).to_le_bytes()
                }
            };
            let mut bytes = Vec::new();
            for lane in 0..32 {
                let group = lane / 4;
                let first = lane % 4 * 2;
                for i in 0..8 {
                    let row = if matches!(i, 0 | 1 | 4 | 5) { group } else { group + 8 };
                    bytes.extend(narrow(a(row, first + i % 2 + if i < 4 { 0 } else { 8 })));
                }
                bytes.extend([0, 1, 8, 9].map(|k| narrow(b(first + k, group))).as_flattened());
                bytes.extend([0; 8]);
                for (row, column) in (0..4).map(|i| place(lane, i)) {
                    bytes.extend(c(row, column).to_le_bytes());
                }
            }
            let body = format!(
                "mad.wide.u32 %mine, %thread, 48, %buffer;
                ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%mine];
                ld.global.v2.b32 {{%r4, %r5}}, [%mine+16];
                ld.global.v4.b32 {{%r6, %r7, %r8, %r9}}, [%mine+32];
                mma.sync.aligned.m16n8k16.row.col.f32.{ty}.{ty}.f32 {{%r9, %r8, %r7, %r6}},
                    {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r7, %r8, %r9}};
                st.global.v4.b32 [%mine], {{%r9, %r8, %r7, %r6}};"
            );
            let words =
                Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
            for (lane, found) in gpu.run(threads(32), &body, &words).chunks(12).enumerate() {
                let expected = [0, 1, 2, 3].map(|i| place(lane, i)).map(|(row, column)| {
                    c(row, column) + (0..16).map(|k| a(row, k) * b(k, column)).sum::<f32>()
                });
                assert_eq!(found[..4], expected, "{ty}, lane {lane}");
            }
        }
    });
}
