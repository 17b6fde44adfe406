//! The kernels of a decoding step: right at awkward sizes, and independent of the rest of the batch.

use stand_in_cuda::Counter::BytesRead;
use tensorhal::{Activation, Context, DType, Quantization, Result, Seed, Tensor};

use crate::accelerator::assert_agrees_with_the_cpu;
use crate::coverage::Family;
use crate::quantized::packed_weight;
use crate::{FLOATS, LARGE_CARD, OVERLAPPING, counted, gpu, on_stand_ins};

/// Its blocks have to take several splits each of a long sequence.
const ONE_MULTIPROCESSOR: (&str, &str) = ("STAND_IN_CUDA_MULTIPROCESSORS", "1");

/// Drawn on the CPU, so that the interpreter runs only what a test is about.
fn random(on: &Context, dtype: DType, shape: &[usize]) -> Tensor {
    let seed = Seed::new(shape.iter().product::<usize>() as u64);
    let values = tensorhal::open("cpu").unwrap().uniform(shape, dtype, -1.0..1.0, seed);
    on.transfer(&values.unwrap()).unwrap()
}

/// A cache of one key head, whose sequences take its pages backwards from different starts.
struct Pages {
    dtype: DType,
    size: usize,
    head_size: usize,
}

impl Pages {
    const COUNT: usize = 23;

    /// Each of `sequences` is a number, which chooses its pages, and a length. `width` is that of
    /// the page table.
    fn attend(
        &self,
        on: &Context,
        [heads, queries, width]: [usize; 3],
        sequences: &[(usize, i32)],
        window: Option<usize>,
    ) -> Result<Tensor> {
        let cache = random(on, self.dtype, &[2, Self::COUNT, self.size, 1, self.head_size]);
        let half = |which: usize| cache.slice(0, which..=which)?.squeeze(0)?.transpose(1, 2);
        let (numbers, lengths): (Vec<_>, Vec<_>) = sequences.iter().copied().unzip();
        let pages = numbers.iter().flat_map(|number| {
            (0..width).map(move |at| ((5 * number + (Self::COUNT - 1) * at) % Self::COUNT) as i32)
        });
        let table = on.tensor(&[numbers.len(), width], &Vec::from_iter(pages))?;
        let q = random(on, self.dtype, &[1, heads, queries, self.head_size]);
        let q = q.broadcast_to(&[numbers.len(), heads, queries, self.head_size])?;
        let k = half(0)?;
        let v = half(1)?;
        let lengths = on.tensor(&[lengths.len()], &lengths)?;
        let call = on.paged_attention([&q, &k, &v], &table, &lengths).scale(0.4);
        call.window(window).soft_cap(window.map(|_| 3.0)).run()
    }
}

#[test]
fn each_kernel_of_paged_attention_takes_awkward_sizes() {
    on_stand_ins(&[OVERLAPPING, ONE_MULTIPROCESSOR], |_| {
        let gpu = gpu();
        Family::DECODING_ATTENTION.assert_all_launched_by(|| {
            for (dtype, head_size) in
                FLOATS.iter().flat_map(|&it| [56, 128, 200].map(|size| (it, size)))
            {
                let pages = Pages { dtype, size: 24, head_size };
                let sequences = [(0, 0), (1, 2), (2, 300)];
                assert_agrees_with_the_cpu(&gpu, |on| {
                    pages.attend(on, [3, 1, 30], &sequences, None)
                });
                assert_agrees_with_the_cpu(&gpu, |on| {
                    pages.attend(on, [3, 3, 13], &sequences, Some(21))
                });
            }
            let odd = Pages { dtype: DType::F16, size: 1, head_size: 7 };
            assert_agrees_with_the_cpu(&gpu, |on| odd.attend(on, [1, 2, 40], &[(0, 37)], None));
        });
        // Beyond 16,384 keys there are no more splits, and each is longer.
        let pages = Pages { dtype: DType::BF16, size: 128, head_size: 8 };
        assert_agrees_with_the_cpu(&gpu, |on| pages.attend(on, [2, 1, 140], &[(0, 17_000)], None));
        assert_eq!(gpu.routes().decomposed, 0);
    });
}

#[test]
fn paged_attention_gives_the_same_bits_in_any_batch_and_table() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for dtype in [DType::F32, DType::BF16] {
            let pages = Pages { dtype, size: 128, head_size: 64 };
            let sequences = [(0, 100), (1, 520), (2, 256)];
            let together = pages.attend(&gpu, [4, 1, 16], &sequences, None).unwrap();
            for (at, sequence) in sequences.into_iter().enumerate() {
                let width = (sequence.1 as usize).div_ceil(pages.size);
                let alone = pages.attend(&gpu, [4, 1, width], &[sequence], None).unwrap();
                let [alone, together] =
                    [alone, together.slice(0, at..=at).unwrap()].map(|it| it.to_bytes());
                assert_eq!(alone.unwrap(), together.unwrap(), "{dtype}, {sequence:?}");
            }
        }
    });
}

#[test]
fn paged_attention_reads_only_the_keys_that_it_sees() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        let pages = Pages { dtype: DType::F16, size: 128, head_size: 64 };
        let bytes = |width, length, window| {
            let work = || pages.attend(&gpu, [1, 1, width], &[(0, length)], window);
            counted(controls, [BytesRead], || work().and_then(|_| gpu.synchronize()))[0]
        };
        let short = bytes(2, 256, None);
        let long = bytes(64, 2048, None);
        assert!(long > 7 * short, "{long} against {short}");
        // Each spare block only reads the length.
        assert_eq!(bytes(8, 256, None) - bytes(4, 256, None), 2 * 256 * 4);
        assert_eq!(bytes(64, 8000, Some(256)), bytes(64, 1000, Some(256)));
    });
}

/// Checks a row of each batch against that row alone, and gives the largest batch's result.
fn assert_batch_invariant(on: &Context, weight: &Tensor, batches: &[usize]) -> Tensor {
    let &[width, depth] = weight.shape() else { unreachable!() };
    let dtype = weight.dtype();
    let x = random(on, dtype, &[64, depth]);
    let bias = random(on, dtype, &[width]);
    let last = |rows: usize| {
        let x = x.slice(0, 64 - rows..).unwrap();
        on.linear(&x, weight).bias(&bias).activation(Activation::Silu).run().unwrap()
    };
    let alone = last(1).to_bytes().unwrap();
    let results = batches.iter().map(|&rows| {
        let result = last(rows);
        let own = result.slice(0, rows - 1..).unwrap().to_bytes().unwrap();
        assert!(own == alone, "{rows} rows of {dtype} {:?}", weight.quantization());
        result
    });
    results.reduce(|_, later| later).unwrap()
}

#[test]
fn a_row_of_a_linear_layer_has_the_same_bits_in_any_batch() {
    on_stand_ins(&[OVERLAPPING], |_| {
        let gpu = gpu();
        Family::MATVEC.assert_all_launched_by(|| {
            for (dtype, shape) in
                FLOATS.iter().flat_map(|&it| [[67, 424], [33, 4]].map(|shape| (it, shape)))
            {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    Ok(assert_batch_invariant(on, &random(on, dtype, &shape), &[7, 9, 64, 35]))
                });
            }
        });
    });
}

#[test]
fn a_row_of_a_quantised_layer_has_the_same_bits_in_any_batch() {
    on_stand_ins(&[LARGE_CARD], |_| {
        let gpu = gpu();
        for (scheme, dtype) in [(Quantization::Q4K, DType::BF16), (Quantization::Q8_0, DType::F32)]
        {
            let weight = packed_weight(&gpu, scheme, dtype, [32, 768]);
            assert_batch_invariant(&gpu, &weight, &[8, 9, 64]);
        }
    });
}
