//! How kernels use memory, as the interpreter counts it. A change that costs a card speed in these
//! ways shows here without one.

use stand_in_cuda::Controls;
use stand_in_cuda::Counter::{
    BytesRead, GlobalRequests, GlobalSectors, SharedBankConflicts, SharedRequests,
};
use tensorhal::{Activation, Causal, Context, DType, Quantization, Result, Seed, Tensor};

use crate::accelerator::random;
use crate::quantized::packed_weight;
use crate::{FLOATS, counted, gpu, on_stand_ins};

const COUNTING: (&str, &str) = ("STAND_IN_CUDA_COUNT_REQUESTS", "1");
const SECTOR_BYTES: u64 = 32;

type Work<'a> = &'a dyn Fn() -> Result<Tensor>;

#[derive(Debug)]
struct Accesses {
    requests: u64,
    sectors: u64,
    shared_requests: u64,
    conflicts: u64,
}

fn accesses(controls: Controls, gpu: &Context, work: impl Fn() -> Result<Tensor>) -> Accesses {
    gpu.synchronize().unwrap();
    let counters = [GlobalRequests, GlobalSectors, SharedRequests, SharedBankConflicts];
    let [requests, sectors, shared_requests, conflicts] =
        counted(controls, counters, || work().and_then(|_| gpu.synchronize()));
    Accesses { requests, sectors, shared_requests, conflicts }
}

#[test]
fn row_kernels_move_each_sector_once_in_full_requests() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let x = random(&gpu, DType::BF16, &[8, 1024]);
        let gamma = random(&gpu, DType::BF16, &[1024]);
        let cases: [(&str, u64, Work<'_>); 8] = [
            ("add", 3, &|| gpu.add(&x, &x)),
            ("exp", 2, &|| gpu.exp(&x)),
            ("sigmoid", 2, &|| gpu.sigmoid(&x)),
            ("cumulative sum", 2, &|| gpu.cumulative_sum(&x, -1)),
            ("swiglu", 3, &|| gpu.gated_activation(&x, &x, Activation::Silu)),
            ("residual add", 3, &|| gpu.residual_add(&x, &x).run()),
            ("softmax", 2, &|| gpu.softmax(&x, -1)),
            ("norm", 4, &|| gpu.rms_norm(&x, &gamma, 1e-5).residual(&x).run()),
        ];
        for (name, operands, work) in cases {
            let found = accesses(controls, &gpu, work);
            let sectors = operands * 8 * 1024 * 2 / SECTOR_BYTES;
            // A warp of 16-byte accesses covers 16 sectors.
            let expected = (sectors, sectors / 16, 0);
            assert_eq!((found.sectors, found.requests, found.conflicts), expected, "{name}");
        }
    });
}

#[test]
fn a_transposing_copy_moves_each_sector_once() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        for dtype in [DType::F16, DType::F32] {
            let x = random(&gpu, dtype, &[2, 128, 192]).transpose(1, 2).unwrap();
            let found = accesses(controls, &gpu, || gpu.contiguous(&x));
            let sectors = 2 * dtype.bytes_for(2 * 128 * 192) as u64 / SECTOR_BYTES;
            assert_eq!((found.sectors, found.conflicts), (sectors, 0), "{dtype}");
        }
    });
}

#[test]
fn sums_down_the_rows_use_whole_sectors() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let [x, y] = [(); 2].map(|()| random(&gpu, DType::F32, &[32, 256]));
        let sectors = 32 * 256 * 4 / SECTOR_BYTES;
        let found = accesses(controls, &gpu, || gpu.cumulative_sum(&x, 0));
        assert_eq!((found.sectors, found.requests), (2 * sectors, 2 * sectors / 4));

        // `x` is read, and `y` read and written. For each four sectors of a slice, a warp also reads
        // one of the sorted indices.
        let indices = gpu.arange(0..32).unwrap();
        let add = || gpu.scatter_add(&y, 0, &indices, &x).map(|()| y.clone());
        let found = accesses(controls, &gpu, add);
        assert!((3 * sectors..3 * sectors + sectors / 2).contains(&found.sectors), "{found:?}");
    });
}

#[test]
fn a_top_k_reads_each_sector_once_and_merges_less_than_a_sort() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let x = random(&gpu, DType::F32, &[4096]);
        let [few, all] = [8, 4096].map(|k| accesses(controls, &gpu, || Ok(gpu.top_k(&x, 0, k)?.0)));
        assert!(few.sectors < 4096 * 4 / SECTOR_BYTES + 32, "{few:?}");
        assert!(4 * few.shared_requests < all.shared_requests, "{few:?} against {all:?}");
    });
}

#[test]
fn interleaved_rope_takes_as_many_requests_as_rope_by_halves() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let x = random(&gpu, DType::F16, &[1, 2, 16, 128]);
        let table = random(&gpu, DType::F16, &[16, 64]);
        let positions = gpu.arange(0..16).unwrap().reshape(&[1, 16]).unwrap();
        let [halves, interleaved] = [false, true].map(|is_interleaved| {
            let rope =
                || gpu.rope(&x, &table, &table, &positions).interleaved(is_interleaved).run();
            accesses(controls, &gpu, rope).requests
        });
        assert!(halves > 0 && interleaved == halves, "{interleaved} against {halves}");
    });
}

#[test]
fn a_linear_layer_of_one_row_reads_its_weight_once() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let [x, weight] = [1, 64].map(|rows| random(&gpu, DType::F16, &[rows, 2048]));
        let found = accesses(controls, &gpu, || gpu.linear(&x, &weight).run());
        // Each block of 16 results also reads the row, and writes one sector.
        let row_sectors = 2048 * 2 / SECTOR_BYTES;
        assert_eq!((found.sectors, found.conflicts), (64 * row_sectors + 4 * (row_sectors + 1), 0));
    });
}

#[test]
fn a_linear_layer_of_one_row_reads_each_quantised_byte_once_in_whole_sectors() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        for (&scheme, dtype) in Quantization::ALL.iter().flat_map(|it| FLOATS.map(|of| (it, of))) {
            // The small blocks end in a short stage.
            let strips = 2;
            let depth = 512 + scheme.block_elements();
            let x = random(&gpu, dtype, &[1, depth]);
            let weight = packed_weight(&gpu, scheme, dtype, [16 * strips, depth]);
            gpu.synchronize().unwrap();
            let work = || gpu.linear(&x, &weight).run().and_then(|_| gpu.synchronize());
            let [bytes, sectors] = counted(controls, [BytesRead, GlobalSectors], work);

            // For each strip, eight lanes read each element of `x` together, 16 bytes at a time,
            // which takes an `f32`'s sector twice. Then 16 results are written.
            let file_bytes = scheme.bytes_for(weight.elements());
            let x_bytes = strips * dtype.bytes_for(depth);
            let x_passes = if dtype == DType::F32 { 2 } else { 1 };
            let moved = file_bytes + x_passes * x_bytes + dtype.bytes_for(16 * strips);
            let expected = [file_bytes + 8 * x_bytes, moved].map(|bytes| bytes as u64);
            assert_eq!([bytes, sectors * SECTOR_BYTES], expected, "{scheme} {dtype}");
        }
    });
}

#[test]
fn attention_on_tensor_cores_has_whole_sectors_and_no_bank_conflicts() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        for head in [64, 128, 256] {
            // The general kernel, the one for many rows, and Hopper's.
            for (queries, keys) in [(64, 128), (128, 128), (128, 384)] {
                let q = random(&gpu, DType::F16, &[1, 1, queries, head]);
                let k = random(&gpu, DType::F16, &[1, 1, keys, head]);
                let attend = || gpu.attention(&q, &k, &k).causal(Causal::BottomRight).run();
                let found = accesses(controls, &gpu, attend);
                let case = format!("{queries} on {keys} × {head}: {found:?}");
                assert!(found.shared_requests > 0 && found.conflicts == 0, "{case}");
                assert_eq!(found.sectors, 16 * found.requests, "{case}");
            }
        }
    });
}

#[test]
fn staging_masks_costs_no_bank_conflicts() {
    on_stand_ins(&[COUNTING], |controls| {
        let gpu = gpu();
        let x = random(&gpu, DType::F16, &[1, 1, 64, 64]);
        let attend = || gpu.attention(&x, &x, &x).mask(&x).dropout(0.1, Seed::new(1)).run();
        let found = accesses(controls, &gpu, attend);
        assert!(found.shared_requests > 0 && found.conflicts == 0, "{found:?}");
    });
}
