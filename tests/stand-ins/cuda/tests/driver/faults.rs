//! Faults planted in kernels, and the nearest correct kernels.

use cudarc::driver::sys::CUresult::*;
use stand_in_cuda::Fault::{self, *};

use crate::support::{Gpu, Shape, module, status, threads, with_gpu};

/// Two warps, with a buffer of 8 bytes for each thread.
const SHAPE: Shape = Shape { grid: [1; 3], block: [64, 1, 1], shared: 32 };

impl Gpu {
    #[track_caller]
    fn expect_fault(&mut self, body: &str, fault: Fault, words: &str) {
        let buffer = self.upload(&[0u64; 64]);
        assert_eq!(self.launch(self.compile(body), SHAPE, &[buffer]), CUDA_SUCCESS);
        assert!(self.synchronize().is_err(), "no fault in {body}");
        self.expect_report(fault, words);
        self.reopen();
    }

    /// Runs a body on threads whose buffer holds their number, and returns each one's `%r0`.
    fn results(&self, body: &str) -> Vec<u64> {
        let body = format!("{body} st.global.u32 [%mine], %r0;");
        self.run(SHAPE, &body, &Vec::from_iter(0..64))
    }
}

#[test]
fn a_fault_names_its_place_and_stays_with_the_context() {
    with_gpu(&[], |gpu| {
        let body = "mov.u32 %r0, %ctaid.y; setp.eq.u32 %p0, %r0, 1;
            @%p0 ld.global.u32 %r0, [%mine+8];";
        let kernel = gpu.compile(body);
        let buffer = gpu.upload(&[0u64; 40]);
        let shape = Shape { grid: [1, 3, 1], ..threads(40) };
        assert_eq!(gpu.launch(kernel, shape, &[buffer]), CUDA_SUCCESS);
        assert_eq!(status(gpu.synchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
        gpu.expect_report(
            OutOfBounds,
            "kernel planted, line 21, `@%p0 ld.global.u32 %r0, [%mine+8]`, block [0, 1, 0], \
             thread [39, 0, 0]: 4 bytes at offset 320 leave the 320",
        );
        assert_eq!(status(gpu.alloc(4)), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(gpu.launch(kernel, shape, &[buffer]), CUDA_ERROR_ILLEGAL_ADDRESS);
        gpu.reopen();
        assert_eq!(status(gpu.alloc(4)), CUDA_SUCCESS);
    });
}

#[test]
fn access_out_of_bounds_is_reported_in_every_space() {
    with_gpu(&[], |gpu| {
        for (body, words) in [
            ("st.global.u8 [%buffer+-1], 0;", "offset -1"),
            ("ld.u64 %rd0, [%mine+8];", "global allocation"),
            ("mov.u64 %rd0, 0; ld.global.u32 %r0, [%rd0];", "no live allocation"),
            ("ld.global.u32 %r0, [table+8];", "module memory"),
            ("ld.shared.u32 %r0, [tile+1024];", "static shared"),
            ("ld.shared.u32 %r0, [dynamic+32];", "dynamic shared"),
            ("ld.shared.u32 %r0, [dynamic+-4];", "dynamic shared"),
            ("cvta.shared.u64 %rd0, tile; ld.global.u32 %r0, [%rd0];", "no live allocation"),
            ("st.local.u32 [frame+16], 0;", "local memory"),
            ("cvta.local.u64 %rd0, frame; ld.u64 %rd0, [%rd0+16];", "local memory"),
            ("mov.b64 %rd0, arguments; ld.param.u32 %r0, [%rd0+8];", "parameter memory"),
            ("cp.async.ca.shared.global [%slot], [%mine+8], 4;", "global allocation"),
        ] {
            gpu.expect_fault(body, OutOfBounds, words);
        }
    });
}

#[test]
fn misaligned_access_is_reported_in_every_space() {
    with_gpu(&[], |gpu| {
        for (body, words) in [
            ("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%mine];", "16 bytes"),
            ("st.global.u16 [%mine+1], 0;", "2 bytes"),
            ("ld.shared.u64 %rd0, [%slot];", "8 bytes"),
            ("st.local.u32 [frame+2], 0;", "4 bytes"),
            ("ld.param.u32 %r0, [arguments+2];", "4 bytes"),
            ("cp.async.cg.shared.global [tile], [%buffer+8], 16;", "16 bytes"),
            ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%slot];", "16 bytes"),
        ] {
            gpu.expect_fault(body, Misaligned, words);
        }
    });
}

/// Every thread writes its slot, and after `barrier` reads that of the thread `distance` away.
fn exchange(distance: u32, barrier: &str) -> String {
    let flip = 4 * distance;
    format!(
        "st.shared.u32 [%slot], %thread; {barrier}
        xor.b32 %r1, %slot, {flip}; ld.shared.u32 %r0, [%r1];"
    )
}

#[test]
fn races_are_reported_between_warps_and_between_lanes() {
    const WARP: &str = "bar.warp.sync -1;";
    const HALVES: &str = "and.b32 %r2, %thread, 16; shl.b32 %r2, 0xffff, %r2; bar.warp.sync %r2;";
    const SHUFFLE: &str = "shfl.sync.bfly.b32 %r2, %thread, 1, 31, -1;";
    with_gpu(&[], |gpu| {
        for (distance, barrier) in [(0, ""), (1, HALVES), (16, WARP), (32, "bar.sync 0;")] {
            let expected = Vec::from_iter((0..64).map(|thread| thread ^ u64::from(distance)));
            let reuse =
                format!("{} {barrier} st.shared.u32 [%slot], 0;", exchange(distance, barrier));
            assert_eq!(gpu.results(&reuse), expected);
        }
        // The owner's second read must not revive its neighbour's, which the barrier has ended.
        let update = "ld.shared.u32 %r3, [%slot]; st.shared.u32 [%slot], %r3;";
        assert_eq!(gpu.results(&[&exchange(1, HALVES), HALVES, update].concat())[..2], [1, 0]);

        for (distance, barrier) in [(1, ""), (1, SHUFFLE), (16, HALVES), (32, WARP)] {
            gpu.expect_fault(&exchange(distance, barrier), Race, "no barrier since");
        }
        for distance in [1, 32] {
            let reuse = exchange(distance, "bar.sync 0;") + "st.shared.u32 [%slot], 0;";
            gpu.expect_fault(&reuse, Race, "no barrier since");
        }
        gpu.expect_fault("st.shared.u8 [tile], %thread;", Race, "written by lane 0 of warp 0");
    });
}

#[test]
fn neighbouring_bytes_do_not_race_and_unwritten_ones_are_poison() {
    with_gpu(&[], |gpu| {
        let body = "st.shared.u8 [%thread], 7; bar.sync 0; ld.shared.u32 %r0, [%slot];";
        assert_eq!(gpu.results(body)[15..17], [0x0707_0707, 0xffff_ffff]);
    });
}

#[test]
fn copied_data_may_be_used_only_after_its_wait() {
    const COPY: &str = "cp.async.ca.shared.global [%slot], [%mine], 4;";
    const LATER: &str = "cp.async.ca.shared.global [%slot+512], [%mine], 4;";
    const COMMIT: &str = "cp.async.commit_group;";
    const READ: &str = "ld.shared.u32 %r0, [%slot];";
    with_gpu(&[], |gpu| {
        for wait in [
            "cp.async.wait_all;".into(),
            [COMMIT, LATER, COMMIT, "cp.async.wait_group 1;"].concat(),
        ] {
            assert_eq!(gpu.results(&[COPY, &wait, READ].concat()), Vec::from_iter(0..64));
        }
        for early in [
            &[COPY, COMMIT, "bar.sync 0;", READ][..],
            &[COPY, "cp.async.wait_group 0;", READ],
            &[LATER, COMMIT, COPY, COMMIT, "cp.async.wait_group 1;", READ],
            &[COPY, "st.shared.u32 [%slot], 0;"],
        ] {
            gpu.expect_fault(&early.concat(), UnawaitedCopy, "has not waited");
        }
        let neighbour = "bar.sync 0; cp.async.wait_all; xor.b32 %slot, %slot, 4;";
        gpu.expect_fault(&[COPY, neighbour, READ].concat(), Race, "no barrier since");
    });
}

#[test]
fn divergent_barriers_and_shuffles_are_reported() {
    const SHUFFLE: &str = "shfl.sync.bfly.b32 %r0, %thread, 16, 31";
    with_gpu(&[], |gpu| {
        for (takers, body, words) in [
            (16, "@%p0 bar.sync 0;".into(), "only 16 of 64"),
            (32, "@%p0 bar.sync 0;".into(), "only 32 of 64"),
            (32, "@%p0 bar.sync 0; @!%p0 bar.sync 0;".into(), "only 32 of 64"),
            (16, "@%p0 bar.warp.sync -1; bar.sync 0;".into(), "lanes 0x0000ffff wait here"),
            (16, format!("@%p0 {SHUFFLE}, -1; bar.sync 0;"), "lanes 0x0000ffff wait here"),
            (16, format!("@%p0 {SHUFFLE}, -1;"), "lane 16, which it reads"),
            (32, format!("{SHUFFLE}, 0xffff;"), "not in its own member mask"),
            (16, "@%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];".into(), "all 32"),
        ] {
            gpu.expect_fault(
                &format!("setp.lt.u32 %p0, %thread, {takers}; {body}"),
                Divergence,
                words,
            );
        }
    });
}

#[test]
fn traps_are_reported() {
    with_gpu(&[], |gpu| {
        gpu.expect_fault("setp.eq.u32 %p0, %thread, 33; @%p0 trap;", Trap, "thread [33, 0, 0]");
        gpu.expect_fault("list: .branchtargets end; brx.idx %thread, list; end:", Trap, "1 of 1");
    });
}

#[test]
fn unknown_ptx_is_refused_at_loading() {
    with_gpu(&[], |gpu| {
        for (body, words) in [
            ("atom.global.add.u32 %r0, [%mine], 1;", "unknown instruction `atom`"),
            ("add.sat.s32 %r0, %r0, 1;", "unknown modifier `.sat`"),
            ("add.rn.rz.f32 %r0, %r0, %r0;", "unknown modifier `.rz`"),
            ("add.f16 %h0, %h0, %h0;", "unknown with type `.f16`"),
            ("ld.global.acquire.gpu.u32 %r0, [%mine];", "unknown modifier `.acquire`"),
            ("prmt.b32.f4e %r0, %r0, %r0, %r0;", "unknown modifier `.f4e`"),
            ("cvt.f16.f32 %h0, %r0;", "expected a rounding"),
            ("bar.sync 1, 32;", "too many operands"),
            ("mov.u32 %r16, %clock;", "`%r16` is not declared"),
            ("{ .reg .b32 inner; } mov.u32 inner, 0;", "`inner` is not declared"),
            (".param .b32 argument;", "unknown directive `.param`"),
            (".shared .b8 big[49153]; ld.shared.u8 %h0, [big];", "over 48 KiB"),
            ("{", "found ``"),
        ] {
            assert_eq!(status(gpu.load(&module(body))), CUDA_ERROR_INVALID_PTX, "{body}");
            gpu.expect_report(InvalidPtx, words);
        }
    });
}
