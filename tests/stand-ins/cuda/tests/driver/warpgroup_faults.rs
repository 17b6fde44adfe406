//! Faults planted around `wgmma`, and the nearest correct kernels.

use cudarc::driver::sys::CUresult::*;
use stand_in_cuda::Fault::{self, *};

use crate::support::{Gpu, Shape, function, hopper_module, status, threads, with_gpu};

/// Leaves the descriptor of one atom in `%rd0`, the address of the thread's 8 bytes of it in
/// `%slot`, and pairs of ones in `%r4` to `%r7`. `%p0` is true in the first warp.
const PRELUDE: &str = "mov.u32 %r8, dynamic; add.u32 %r8, %r8, 1023; and.b32 %r8, %r8, -1024;
    mad.lo.u32 %slot, %thread, 8, %r8; setp.lt.u32 %p0, %thread, 32;
    shr.u32 %r8, %r8, 4; cvt.u64.u32 %rd0, %r8; or.b64 %rd0, %rd0, 0x4000000000000000;
    mov.b32 %r4, 0x3c003c00; mov.b32 %r5, %r4; mov.b32 %r6, %r4; mov.b32 %r7, %r4;
    mov.b32 %r0, 0; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0;";

const STORE: &str = "st.shared.v2.b32 [%slot], {%r4, %r4};";
const COPY: &str = "cp.async.ca.shared.global [%slot], [%mine], 8;";
const AWAIT_COPY: &str = "cp.async.wait_all;";
const PROXY: &str = "fence.proxy.async;";
const BARRIER: &str = "bar.sync 0;";
const FILL: &str = "st.shared.v2.b32 [%slot], {%r4, %r4}; fence.proxy.async; bar.sync 0;";
const FENCE: &str = "wgmma.fence.sync.aligned;";
/// Adds 16 to each of `%r0` to `%r3`.
const PRODUCT: &str = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
    {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, %rd0, 1, 1, 1, 0;";
const COMMIT: &str = "wgmma.commit_group.sync.aligned;";
const WAIT: &str = "wgmma.wait_group.sync.aligned 0;";
const WAIT_BUT_ONE: &str = "wgmma.wait_group.sync.aligned 1;";
const MULTIPLY: &[&str] = &[FENCE, PRODUCT, COMMIT, WAIT];
const DOUBLE: &str = "add.f32 %r0, %r0, %r0;";

impl Gpu {
    /// Queues two blocks, on a buffer full of ones.
    fn start_warpgroup(&self, thread_count: u32, parts: &[&str]) -> u64 {
        let body = format!("{PRELUDE} {}", parts.join("\n"));
        let kernel = function(self.load(&hopper_module(&body)).unwrap());
        let buffer = self.upload(&[0x3c00u16; 1024]);
        let shape = Shape { grid: [2, 1, 1], shared: 2048, ..threads(thread_count) };
        assert_eq!(self.launch(kernel, shape, &[buffer]), CUDA_SUCCESS);
        buffer
    }

    #[track_caller]
    fn expect_sum(&self, parts: &[&str], sum: f32) {
        let parts = [parts, &["st.global.b32 [%mine+1024], %r0;"]].concat();
        let results = self.download::<[f32; 2]>(self.start_warpgroup(128, &parts) + 1024, 128);
        assert!(results.unwrap().iter().all(|[result, _]| *result == sum), "{parts:?}");
    }

    #[track_caller]
    fn expect_warpgroup_fault(&mut self, parts: &[&str], fault: Fault, words: &str) {
        self.start_warpgroup(128, parts);
        assert!(self.synchronize().is_err(), "no fault in {parts:?}");
        self.expect_report(fault, words);
        self.reopen();
    }
}

/// The product into `%r10` to `%r13` instead.
fn other_product() -> String {
    PRODUCT.replace("%r0, %r1, %r2, %r3", "%r10, %r11, %r12, %r13")
}

#[test]
fn results_may_be_read_only_after_their_wait() {
    with_gpu(&[], |gpu| {
        let other = &other_product();
        gpu.expect_sum(&[FILL, FENCE, PRODUCT, COMMIT, PRODUCT, COMMIT, WAIT, DOUBLE], 64.0);
        gpu.expect_sum(&[FILL, FENCE, PRODUCT, COMMIT, other, COMMIT, WAIT_BUT_ONE], 16.0);
        gpu.expect_sum(&[FILL, FENCE, PRODUCT, COMMIT, COMMIT, WAIT_BUT_ONE], 16.0);
        let as_factor = &other.replace("%r4", "%r0");
        for early in [
            &[COMMIT, BARRIER, DOUBLE][..],
            &[WAIT, DOUBLE],
            &[COMMIT, WAIT_BUT_ONE, "st.global.b32 [%mine], %r3;"],
            &[COMMIT, PRODUCT, COMMIT, WAIT_BUT_ONE, DOUBLE],
            &[COMMIT, FENCE, as_factor],
        ] {
            let parts = [&[FILL, FENCE, PRODUCT], early].concat();
            gpu.expect_warpgroup_fault(&parts, UnawaitedProduct, "reads the accumulator");
        }
    });
}

#[test]
fn moves_rename_a_result_in_flight() {
    const AWAY: &str =
        "mov.b32 %r10, %r0; mov.b32 %r11, %r1; mov.b32 %r12, %r2; mov.b32 %r13, %r3;";
    const BACK: &str = "mov.b32 %r0, %r10;";
    const REUSE: &str = "mov.b32 %r1, 0; mov.b32 %r5, %r4;";
    with_gpu(&[], |gpu| {
        let other = &other_product();
        gpu.expect_sum(&[FILL, FENCE, PRODUCT, AWAY, REUSE, other, BACK, COMMIT, WAIT], 32.0);
        let early = [FILL, FENCE, PRODUCT, COMMIT, AWAY, "neg.f32 %r9, %r12;"];
        gpu.expect_warpgroup_fault(&early, UnawaitedProduct, "reads the accumulator");
    });
}

#[test]
fn operands_may_be_overwritten_only_after_their_wait() {
    with_gpu(&[], |gpu| {
        let onto_factor = &other_product().replace("%r10", "%r7").replace("%r7}", "%r4}");
        for (write, words) in [
            ("mov.b32 %r2, 0;", "overwrites a register"),
            ("mov.b32 %r5, 0;", "overwrites a register"),
            ("ld.global.b32 %r7, [%mine];", "overwrites a register"),
            (onto_factor, "overwrites a register"),
            (STORE, "is reading shared address"),
            (COPY, "is reading shared address"),
        ] {
            gpu.expect_sum(&[FILL, FENCE, PRODUCT, COMMIT, WAIT, BARRIER, write], 16.0);
            let early = [FILL, FENCE, PRODUCT, COMMIT, BARRIER, write];
            gpu.expect_warpgroup_fault(&early, UnawaitedProduct, words);
        }
        // A warp's own wait says nothing of the others, whether they run before it or after.
        let last_warp = "setp.ge.u32 %p0, %thread, 96;";
        for (choice, words) in [("", "was written by"), (last_warp, "was read by a product")] {
            let parts = [&[FILL], MULTIPLY, &[choice, "@%p0", STORE]].concat();
            gpu.expect_warpgroup_fault(&parts, Race, words);
        }
    });
}

#[test]
fn written_registers_need_a_fence() {
    with_gpu(&[], |gpu| {
        gpu.expect_sum(&[&[FILL], MULTIPLY, &[DOUBLE], MULTIPLY].concat(), 48.0);
        gpu.expect_sum(&[FILL, FENCE, "mov.f32 %r0, 1.0;", PRODUCT, COMMIT, WAIT], 17.0);
        let wider = &PRODUCT.replace("n8", "n16").replace("%r3", "%r3, %r10, %r11, %r12, %r13");
        for parts in [
            &[FILL, PRODUCT][..],
            &[FILL, FENCE, DOUBLE, PRODUCT],
            &[FILL, FENCE, "not.b32 %r9, %r6; mov.b32 %r6, %r9;", PRODUCT],
            &[FILL, FENCE, PRODUCT, wider],
        ] {
            gpu.expect_warpgroup_fault(parts, MissingFence, "no `wgmma.fence`");
        }
    });
}

#[test]
fn written_shared_memory_needs_a_proxy_fence_and_then_a_barrier() {
    const NO_FENCE: &str = "no `fence.proxy.async` by that thread";
    with_gpu(&[], |gpu| {
        gpu.expect_sum(&[&[COPY, AWAIT_COPY, PROXY, BARRIER], MULTIPLY].concat(), 16.0);
        let first_use = [&[FILL], MULTIPLY, &[BARRIER]].concat().concat();
        for (fill, fault, words) in [
            (&[STORE, BARRIER][..], MissingFence, NO_FENCE),
            (&[PROXY, STORE, BARRIER], MissingFence, NO_FENCE),
            (&[STORE, "@%p0", PROXY, BARRIER], MissingFence, NO_FENCE),
            (&[COPY, PROXY, AWAIT_COPY, BARRIER], MissingFence, NO_FENCE),
            (&[STORE, COPY, PROXY, AWAIT_COPY, BARRIER], MissingFence, NO_FENCE),
            (&[&first_use, STORE, BARRIER], MissingFence, NO_FENCE),
            (&[STORE, BARRIER, PROXY], MissingFence, "no barrier since that thread's"),
            (&[STORE, PROXY], Race, "no barrier since"),
            (&[COPY, PROXY, BARRIER], UnawaitedCopy, "has not waited"),
        ] {
            gpu.expect_warpgroup_fault(&[fill, MULTIPLY].concat(), fault, words);
        }
    });
}

#[test]
fn a_descriptor_must_be_known_and_within_bounds() {
    with_gpu(&[], |gpu| {
        let transposed = &PRODUCT.replace("1, 0;", "1, 1;");
        for (change, product, fault, words) in [
            (1u64 << 62, PRODUCT, InvalidDescriptor, "128-byte swizzle"),
            (1 << 49, PRODUCT, InvalidDescriptor, "base offset"),
            (1 << 14, PRODUCT, InvalidDescriptor, "outside its fields"),
            (7, PRODUCT, InvalidDescriptor, "1024-byte boundary"),
            (8, PRODUCT, InvalidDescriptor, "1024-byte boundary"),
            (8 << 32, transposed, InvalidDescriptor, "stride byte offset"),
            (128, PRODUCT, OutOfBounds, "dynamic shared"),
        ] {
            let change = &format!("add.u64 %rd0, %rd0, {change};");
            gpu.expect_warpgroup_fault(&[FILL, change, FENCE, product], fault, words);
        }
        let unaligned =
            "mov.u64 %rd1, dynamic; shr.u64 %rd1, %rd1, 4; bfi.b64 %rd0, %rd1, %rd0, 0, 14;";
        gpu.expect_warpgroup_fault(&[unaligned, FENCE, PRODUCT], InvalidDescriptor, "boundary");
    });
}

#[test]
fn a_warpgroup_must_act_as_one() {
    const ONE_LANE: &str = "setp.eq.u32 %p0, %thread, 1;";
    const NEXT_STEP: &str = "@%p0 add.u64 %rd0, %rd0, 2;";
    with_gpu(&[], |gpu| {
        let scaled = &PRODUCT.replace("%rd0, 1", "%rd0, %p0");
        for (parts, words) in [
            (&[FENCE, "@%p0", PRODUCT][..], "never gets here"),
            (&[FENCE, "@%p0", PRODUCT, COMMIT], "another `wgmma`"),
            (&[NEXT_STEP, FENCE, PRODUCT], "other descriptors"),
            (&[ONE_LANE, NEXT_STEP, FENCE, PRODUCT], "not that of lane 0"),
            (&[ONE_LANE, FENCE, scaled], "scale of D"),
            (&[ONE_LANE, "@%p0", FENCE], "all 32"),
        ] {
            gpu.expect_warpgroup_fault(parts, Divergence, words);
        }
        gpu.start_warpgroup(96, MULTIPLY);
        assert_eq!(status(gpu.synchronize()), CUDA_ERROR_LAUNCH_FAILED);
        gpu.expect_report(Divergence, "never gets here");
    });
}

#[test]
fn unknown_forms_and_other_targets_are_refused_at_loading() {
    with_gpu(&[], |gpu| {
        for (from, to, words) in [
            ("sm_90a", "sm_90", "needs `.target sm_90a`"),
            ("sm_90a", "sm_80", "needs `.target sm_90` or later"),
            ("sm_90a", "sm_100a", "expected a target"),
            ("proxy.async", "proxy.async.global", "unknown modifier `.global`"),
            ("n8k16", "n12k16", "a multiple of 8"),
            ("n8k16", "n16k16", "expected 8 values"),
            ("mma_async", "mma_async.sp", "unknown modifier `.sp`"),
            ("f32.f16.f16", "f16.f16.f16", "unknown with type `.f16`"),
            ("f16.f16", "f16.bf16", "unknown with type `.bf16`"),
            ("1, 1, 1, 0", "2, 1, 1, 0", "0, 1 or a predicate"),
            ("1, 1, 1, 0", "1, 0, 1, 0", "1 or -1"),
            ("1, 1, 1, 0", "1, 1, 1, 2", "0 or 1"),
            ("1, 1, 1, 0", "1, 1, 1, 0, 0", "too many operands"),
        ] {
            let text = hopper_module(&[PROXY, PRODUCT].concat()).replace(from, to);
            assert_eq!(status(gpu.load(&text)), CUDA_ERROR_INVALID_PTX, "{to}");
            gpu.expect_report(InvalidPtx, words);
        }
    });
}
