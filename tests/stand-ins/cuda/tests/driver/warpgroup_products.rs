//! The results of `wgmma`, against layouts written out as the PTX manual gives them.

use std::fmt::Write;

use cudarc::driver::sys::CUresult::*;
use half::{bf16, f16};
use stand_in_cuda::Fault;

use crate::support::{Gpu, Shape, function, hopper_module, status, threads, with_gpu};

/// Four steps of 16, which is a whole row of an atom for a K-major matrix.
const DEPTH: usize = 64;
/// The shared memory that the kernel fills from the start of its buffer.
const IMAGE_BYTES: usize = 45 << 10;
/// In the buffer, each thread's 16 registers of A follow the image, and its results follow those.
const RESULTS_START: usize = IMAGE_BYTES + 128 * 64;

/// Where a matrix lies in the image.
#[derive(Clone, Copy, Debug)]
struct Layout {
    start: usize,
    mn_major: bool,
    leading_offset: usize,
    stride_offset: usize,
}

impl Layout {
    fn k_major(start: usize) -> Self {
        Self { start, mn_major: false, leading_offset: 16, stride_offset: 1024 }
    }

    /// With the atoms in order along K.
    fn mn_major(start: usize) -> Self {
        Self { start, mn_major: true, leading_offset: 8192, stride_offset: 1024 }
    }

    fn unswizzled(self, side: usize, k: usize) -> usize {
        let leading = self.leading_offset;
        let stride = self.stride_offset;
        let offset = match self.mn_major {
            true => side % 64 * 2 + side / 64 * leading + k % 8 * 128 + k / 8 * stride,
            false => side % 8 * 128 + side / 8 * stride + k * 2,
        };
        self.start + offset
    }

    fn address(self, side: usize, k: usize) -> usize {
        let address = self.unswizzled(side, k);
        address ^ (address >> 3 & 0x70)
    }

    /// Lacks only the address of the image.
    fn descriptor(self, k: usize) -> usize {
        let fields = [self.unswizzled(0, k), self.leading_offset, self.stride_offset];
        let [start, leading, stride] = fields.map(|bytes| bytes >> 4);
        1 << 62 | stride << 32 | leading << 16 | start
    }
}

#[derive(Clone, Copy, Debug)]
struct Case {
    ty: &'static str,
    columns: usize,
    /// Absent for A in registers.
    a: Option<Layout>,
    b: Layout,
    /// Of D in the first step, of A and of B.
    scales: [i32; 3],
}

fn a_value(row: usize, k: usize) -> f32 {
    ((row * 37 + k * 11 + row * k) % 67) as f32 - 33.0
}

fn b_value(column: usize, k: usize) -> f32 {
    ((column * 29 + k * 7 + column * k) % 257) as f32 - 128.0
}

/// The row and column of a thread's element of D, or of A in registers.
fn place(thread: usize, element: usize) -> (usize, usize) {
    let row = thread / 32 * 16 + thread % 32 / 4 + element / 2 % 2 * 8;
    (row, element / 4 * 8 + thread % 4 * 2 + element % 2)
}

fn vector(stem: &str, numbers: std::ops::Range<usize>) -> String {
    format!("{{{}}}", Vec::from_iter(numbers.map(|it| format!("{stem}{it}"))).join(", "))
}

impl Case {
    fn plain() -> Self {
        let a = Some(Layout::k_major(0));
        Self { ty: "f16", columns: 64, a, b: Layout::k_major(8192), scales: [1; 3] }
    }

    fn buffer(self) -> Vec<u16> {
        let encode = |value| match self.ty {
            "f16" => f16::from_f32(value).to_bits(),
            _ => bf16::from_f32(value).to_bits(),
        };
        let mut buffer = vec![u16::MAX; RESULTS_START / 2 + 128 * self.columns];
        for k in 0..DEPTH {
            for column in 0..self.columns {
                buffer[self.b.address(column, k) / 2] = encode(b_value(column, k));
            }
            if let Some(a) = self.a {
                (0..64).for_each(|row| buffer[a.address(row, k) / 2] = encode(a_value(row, k)));
            }
        }
        for (index, element) in buffer[IMAGE_BYTES / 2..RESULTS_START / 2].iter_mut().enumerate() {
            let (row, k) = place(index / 32, index % 32);
            *element = encode(a_value(row, k));
        }
        buffer
    }

    /// The accumulators start as three, and every warpgroup computes the same.
    fn body(self) -> String {
        let Self { ty, columns, a, b, scales: [scale_d, scale_a, scale_b] } = self;
        let accumulators = columns / 2;
        let mut body = format!(
            ".reg .f32 %d<128>; .reg .b32 %a<16>;
            mov.u32 %r0, dynamic; add.u32 %r0, %r0, 1023; and.b32 %r0, %r0, -1024;
            mov.u32 %r3, %ntid.x; shl.b32 %r1, %thread, 4;
            fill: cvt.u64.u32 %rd0, %r1; add.u64 %rd0, %rd0, %buffer; add.u32 %r2, %r0, %r1;
            cp.async.cg.shared.global [%r2], [%rd0], 16;
            mad.lo.u32 %r1, %r3, 16, %r1; setp.lt.u32 %p0, %r1, {IMAGE_BYTES}; @%p0 bra fill;
            cp.async.wait_all; fence.proxy.async.shared::cta; bar.sync 0;
            shr.u32 %r0, %r0, 4; cvt.u64.u32 %rd0, %r0;
            and.b32 %thread, %thread, 127; mad.wide.u32 %mine, %thread, 64, %buffer;"
        );
        let mut emit = |line: String| writeln!(body, "{line}").unwrap();
        (0..16).for_each(|it| emit(format!("ld.u32 %a{it}, [%mine+{}];", IMAGE_BYTES + 4 * it)));
        (0..accumulators).for_each(|it| emit(format!("mov.f32 %d{it}, 3.0;")));
        emit("wgmma.fence.sync.aligned;".into());
        for k in (0..DEPTH).step_by(16) {
            let mut a_operand = vector("%a", k / 4..k / 4 + 4);
            let mut transposes = u8::from(b.mn_major).to_string();
            if let Some(a) = a {
                emit(format!("add.u64 %rd1, %rd0, {};", a.descriptor(k)));
                a_operand = "%rd1".into();
                transposes = format!("{}, {transposes}", u8::from(a.mn_major));
            }
            emit(format!(
                "add.u64 %rd2, %rd0, {};
                {{ .reg .pred p; setp.ne.b32 p, {scale_d}, 0;
                wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{ty}.{ty}
                    {}, {a_operand}, %rd2, {}, {scale_a}, {scale_b}, {transposes}; }}",
                b.descriptor(k),
                vector("%d", 0..accumulators),
                if k == 0 { "p" } else { "1" },
            ));
        }
        emit("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;".into());
        emit(format!("mad.wide.u32 %mine, %thread, {}, %buffer;", 4 * accumulators));
        for it in 0..accumulators {
            emit(format!("st.f32 [%mine+{}], %d{it};", RESULTS_START + 4 * it));
        }
        body
    }

    #[track_caller]
    fn check(self, gpu: &Gpu) {
        let kernel = function(gpu.load(&hopper_module(&self.body())).unwrap());
        let buffer = gpu.upload(&self.buffer());
        let shape = Shape { grid: [2, 1, 1], shared: IMAGE_BYTES as u32 + 1024, ..threads(256) };
        assert_eq!(gpu.launch(kernel, shape, &[buffer]), CUDA_SUCCESS);
        let results = gpu.download::<f32>(buffer + RESULTS_START as u64, 64 * self.columns);

        let [scale_d, scale_a, scale_b] = self.scales.map(|scale| scale as f32);
        let accumulators = self.columns / 2;
        for (index, result) in results.unwrap().into_iter().enumerate() {
            let (row, column) = place(index / accumulators, index % accumulators);
            let sum: f32 = (0..DEPTH).map(|k| a_value(row, k) * b_value(column, k)).sum();
            let expected = 3.0 * scale_d + scale_a * scale_b * sum;
            assert_eq!(result, expected, "row {row}, column {column} of {self:?}");
        }
    }
}

#[test]
fn every_width_multiplies_from_either_major() {
    with_gpu(&[], |gpu| {
        for columns in (8..=256).step_by(8) {
            for b in [Layout::k_major(8192), Layout::mn_major(8192)] {
                Case { columns, b, ..Case::plain() }.check(gpu);
            }
        }
    });
}

#[test]
fn a_comes_from_registers_or_either_major_in_both_types() {
    with_gpu(&[], |gpu| {
        for ty in ["f16", "bf16"] {
            for a in [None, Some(Layout::k_major(0)), Some(Layout::mn_major(0))] {
                for b in [Layout::k_major(8192), Layout::mn_major(8192)] {
                    Case { ty, a, b, ..Case::plain() }.check(gpu);
                }
            }
        }
    });
}

#[test]
fn the_offsets_place_the_atoms() {
    with_gpu(&[], |gpu| {
        for (columns, b) in [
            (128, Layout { stride_offset: 2048, ..Layout::k_major(9216) }),
            (192, Layout { leading_offset: 1024, stride_offset: 3072, ..Layout::mn_major(8192) }),
            // The second half of each row, with a leading offset that is never used.
            (32, Layout { leading_offset: 16, ..Layout::mn_major(8192 + 64) }),
        ] {
            Case { columns, b, ..Case::plain() }.check(gpu);
        }
    });
}

#[test]
fn factors_can_be_negated_and_the_accumulators_dropped() {
    with_gpu(&[], |gpu| {
        for scales in [[0, 1, 1], [1, -1, 1], [1, 1, -1], [0, -1, -1]] {
            Case { scales, ..Case::plain() }.check(gpu);
        }
    });
}

#[test]
fn a_later_architecture_refuses_the_module() {
    with_gpu(&[("STAND_IN_CUDA_CAPABILITY", "10.0")], |gpu| {
        assert_eq!(status(gpu.load(&hopper_module(""))), CUDA_ERROR_INVALID_PTX);
        gpu.expect_report(Fault::InvalidPtx, "sm_90a cannot run on sm_100");
    });
}
