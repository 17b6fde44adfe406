//! The counters of memory requests, sectors and bank conflicts.

use stand_in_cuda::Counter::{GlobalRequests, GlobalSectors, SharedBankConflicts, SharedRequests};

use crate::support::{Gpu, Shape, function, hopper_module, threads, with_gpu};

const COUNTING: &[(&str, &str)] = &[("STAND_IN_CUDA_COUNT_REQUESTS", "1")];

impl Gpu {
    /// What a body adds to the global requests, sectors, shared requests and conflicts.
    ///
    /// Threads are `stride` bytes apart in the global address `%rd0` and the shared address `%r8`.
    /// `%p0` is true in the first four.
    fn costs(&self, thread_count: u32, stride: u32, body: &str) -> [u64; 4] {
        let counters = [GlobalRequests, GlobalSectors, SharedRequests, SharedBankConflicts];
        let before = counters.map(|counter| self.controls.count(counter));
        let text = hopper_module(&format!(
            "mad.wide.u32 %rd0, %thread, {stride}, %buffer; setp.lt.u32 %p0, %thread, 4;
            mov.u32 %r8, dynamic; mad.lo.u32 %r8, %thread, {stride}, %r8; {body}"
        ));
        let kernel = function(self.load(&text).unwrap());
        let shape = Shape { shared: 8192, ..threads(thread_count) };
        self.launch(kernel, shape, &[self.alloc(8192).unwrap()]).result().unwrap();
        self.synchronize().unwrap();
        std::array::from_fn(|index| self.controls.count(counters[index]) - before[index])
    }
}

#[test]
fn nothing_is_counted_by_default() {
    with_gpu(&[], |gpu| {
        assert_eq!(gpu.costs(32, 128, "cp.async.ca.shared.global [%r8], [%rd0], 4;"), [0; 4]);
    });
}

#[test]
fn a_global_request_touches_each_sector_once() {
    with_gpu(COUNTING, |gpu| {
        for (stride, body, sectors) in [
            (0, "ld.global.u32 %r0, [%rd0];", 1),
            (2, "st.global.u16 [%rd0], 0;", 2),
            (4, "ld.global.u32 %r0, [%rd0];", 4),
            (4, "ld.u32 %r0, [%rd0+4];", 5),
            (16, "st.global.v4.u32 [%rd0], {0, 0, 0, 0};", 16),
            (128, "ld.global.u8 %h0, [%rd0];", 32),
            (128, "@%p0 ld.global.u8 %h0, [%rd0];", 4),
        ] {
            assert_eq!(gpu.costs(32, stride, body), [1, sectors, 0, 0], "{stride}, {body}");
        }
        assert_eq!(gpu.costs(40, 4, "ld.global.u32 %r0, [%rd0];"), [2, 5, 0, 0]);
        let elsewhere = "st.local.u32 [frame], 0; ld.const.u32 %r0, [table];";
        assert_eq!(gpu.costs(32, 0, elsewhere), [0; 4]);
    });
}

#[test]
fn conflicts_are_the_wavefronts_beyond_the_fewest() {
    const WORD: &str = "ld.shared.u32 %r0, [%r8];";
    const PAIR: &str = "st.shared.u64 [%r8], 0;";
    const QUAD: &str = "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r8];";
    const TWO_TILES: &str = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r8];";
    const GENERIC: &str = "cvt.u64.u32 %rd1, %r8; cvta.shared.u64 %rd1, %rd1; st.u32 [%rd1], 0;";
    with_gpu(COUNTING, |gpu| {
        for (stride, body, conflicts) in [
            (0, WORD, 0),
            (4, WORD, 0),
            (8, WORD, 1),
            (128, WORD, 31),
            (132, WORD, 0),
            (1, "st.shared.u8 [%r8], 0;", 0),
            (128, "@%p0 ld.shared.u32 %r0, [%r8];", 3),
            (64, GENERIC, 15),
            (8, PAIR, 0),
            (16, PAIR, 2),
            (0, QUAD, 0),
            (16, QUAD, 0),
            (128, QUAD, 28),
            (144, QUAD, 0),
            (128, TWO_TILES, 14),
            (144, TWO_TILES, 0),
        ] {
            assert_eq!(gpu.costs(32, stride, body), [0, 0, 1, conflicts], "{stride}, {body}");
        }
    });
}

#[test]
fn a_copy_counts_on_both_sides_unless_it_only_fills() {
    const COPY: &str = "cp.async.cg.shared.global [%r8], [%rd0], 16";
    with_gpu(COUNTING, |gpu| {
        assert_eq!(gpu.costs(32, 16, &format!("{COPY};")), [1, 16, 1, 0]);
        assert_eq!(gpu.costs(32, 32, &format!("{COPY};")), [1, 32, 1, 4]);
        assert_eq!(
            gpu.costs(32, 16, &format!("selp.u32 %r0, 16, 0, %p0; {COPY}, %r0;")),
            [1, 2, 1, 0]
        );
        assert_eq!(gpu.costs(32, 16, &format!("{COPY}, 0;")), [0, 0, 1, 0]);
    });
}

#[test]
fn the_operands_of_a_warpgroup_product_are_not_counted() {
    const BODY: &str = "mov.u64 %rd1, dynamic; add.u64 %rd1, %rd1, 1023; shr.u64 %rd1, %rd1, 10;
        mad.lo.u64 %rd1, %rd1, 64, 0x4000000000000000; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {%r0, %r1, %r2, %r3}, %rd1, %rd1, 0, 1, 1, 0, 0;";
    with_gpu(COUNTING, |gpu| assert_eq!(gpu.costs(128, 0, BODY), [0; 4]));
}
