//! For each fast path, a tiny input on which a wrong assumption shows.

use std::sync::Arc;

use tensorhal_cpu::fill_keep_bits;
use tensorhal_hal::slots::attention::SEED;
use tensorhal_hal::{
    Activation, Causal, DType, Op, OpDesc, Probability, Quantization, Result, TensorDesc,
};

use super::decoding::{argmax_agrees, attention_agrees};
use super::runner::{decode, encode, run};
use crate::fast_paths::{AllowedPaths, FastPath};
use crate::quantized::{GROUP, Planes};
use crate::sequence::Resources;

pub(super) fn agrees_with_safe_route(path: FastPath, resources: &Arc<Resources>) -> Result<bool> {
    match path {
        // The vendor reads rows of whole bytes in place, and unpacks any others in a separate pass.
        FastPath::DropoutBits(dtype) => {
            Ok(dropout_agrees(resources, dtype, 16)? && dropout_agrees(resources, dtype, 13)?)
        }
        FastPath::UnroundedProduct(dtype) => product_agrees(resources, dtype),
        FastPath::PackedBlocks(scheme) => blocks_agree(resources, scheme),
        FastPath::InferenceAttention(path) => attention_agrees(resources, path),
        FastPath::ArgMax(dtype, shape) => argmax_agrees(resources, dtype, shape),
    }
}

/// With equal scores and the identity as values, attention's result is its weights. The safe route
/// takes those without dropout, and drops them one by one as the decomposition does.
fn dropout_agrees(resources: &Arc<Resources>, dtype: DType, keys: usize) -> Result<bool> {
    const BATCH: usize = 2;
    const HEADS: usize = 4;
    const KEY_HEADS: usize = 2;
    const QUERIES: usize = 3;
    const WIDTH: usize = 16;
    const KEY: u64 = 1;
    const OFFSET: u64 = 2;
    /// Several roundings of `bf16`, and far less than the quarter that a missing scale would cost.
    const TOLERANCE: f32 = 3e-2;

    let p = Probability::new(0.25)?;
    let q = TensorDesc::contiguous(dtype, &[BATCH, HEADS, QUERIES, WIDTH])?;
    let kv = TensorDesc::contiguous(dtype, &[BATCH, KEY_HEADS, keys, WIDTH])?;
    let zeros = vec![0; q.span_bytes()];
    let is_diagonal = |at: usize| at / WIDTH % keys == at % WIDTH;
    let identity = encode(&kv, |at| f32::from(is_diagonal(at)));
    let seed = [KEY, OFFSET].map(u64::to_le_bytes).concat();
    let weights = |paths, p| -> Result<Vec<f32>> {
        let mut inputs = vec![Some(q.clone()), Some(kv.clone()), Some(kv.clone())];
        inputs.resize(SEED + 1, None);
        if p != Probability::ZERO {
            inputs[SEED] = Some(TensorDesc::contiguous(DType::I64, &[2])?);
        }
        let desc = OpDesc::new(Op::attention(1.0, Causal::None, p), inputs, vec![q.clone()]);
        let bytes = run(resources, paths, &desc, &[&zeros, &identity, &identity, &seed])?;
        Ok(decode(dtype, &bytes)
            .chunks_exact(WIDTH)
            .flat_map(|row| &row[..keys])
            .copied()
            .collect())
    };
    let fast = weights(AllowedPaths::All, p)?;
    let undropped = weights(AllowedPaths::None, Probability::ZERO)?;

    let mut bits = vec![0; undropped.len().div_ceil(8)];
    fill_keep_bits(&mut bits, KEY, OFFSET, p);
    Ok(fast.iter().zip(undropped).enumerate().all(|(at, (fast, weight))| {
        let is_kept = bits[at / 8] >> (at % 8) & 1 == 1;
        let safe = if is_kept { weight / (1.0 - p.get() as f32) } else { 0.0 };
        (fast - safe).abs() <= TOLERANCE * safe
    }))
}

/// Whole numbers below 2⁸ are exact in either 16-bit type. Sums of 32 of their products are exact
/// in `f32`, in any order, but have too many digits for the others.
fn product_agrees(resources: &Arc<Resources>, dtype: DType) -> Result<bool> {
    let side = TensorDesc::contiguous(dtype, &[16, 32])?;
    let [a, b] = [37, 101].map(|step| encode(&side, |at| (at * step % 251) as f32));
    let product = TensorDesc::contiguous(DType::F32, &[16, 16])?;
    let transpose_b = true;
    let desc =
        OpDesc::new(Op::matmul(transpose_b), vec![Some(side.clone()), Some(side)], vec![product]);
    Ok(run(resources, AllowedPaths::All, &desc, &[&a, &b])?
        == run(resources, AllowedPaths::None, &desc, &[&a, &b])?)
}

/// A product by the identity is the decoded weight, which the host knows. Neither axis fills a
/// multiple of 32 bytes in four bits, and the first scales are subnormal, as those of small weights
/// are.
fn blocks_agree(resources: &Arc<Resources>, scheme: Quantization) -> Result<bool> {
    const WIDTH: usize = 5;
    const DEPTH: usize = 3 * GROUP;

    let matrix = |shape: [usize; 2]| TensorDesc::contiguous(DType::F16, &shape);
    let weight = TensorDesc::quantized(DType::F16, &[WIDTH, DEPTH], scheme)?;
    let planes = Planes::for_weight(&weight).expect("only a packed weight takes this path");
    let weight = Some(weight.with_packing(planes.packing())?);
    let bits = planes.quant.bits();
    let count = WIDTH * DEPTH;
    let quant = |at: usize| ((at * 37 % 251) as u8).cast_signed() >> (8 - bits);
    let scale = |group: usize| 2f32.powi(group as i32 - 18);
    let quants = (0..count).step_by(8 / bits).map(|at| match bits {
        4 => quant(at) & 0xF | quant(at + 1) << 4,
        _ => quant(at),
    });
    let scales = encode(&matrix([WIDTH, DEPTH / GROUP])?, scale);
    let packed: Vec<u8> = quants.map(i8::cast_unsigned).chain(scales).collect();

    let square = matrix([DEPTH, DEPTH])?;
    let identity = encode(&square, |at| f32::from(at / DEPTH == at % DEPTH));
    let factors = vec![Some(square), weight.clone(), None];
    let product = OpDesc::new(Op::linear(Activation::None), factors, vec![matrix([DEPTH, WIDTH])?]);
    let columns =
        decode(DType::F16, &run(resources, AllowedPaths::All, &product, &[&identity, &packed])?);
    let copy = OpDesc::new(Op::Copy, vec![weight], vec![matrix([WIDTH, DEPTH])?]);
    let rows = decode(DType::F16, &run(resources, AllowedPaths::All, &copy, &[&packed])?);
    Ok((0..count).all(|at| {
        let value = f32::from(quant(at)) * scale(at / GROUP);
        rows[at] == value && columns[at % DEPTH * WIDTH + at / DEPTH] == value
    }))
}
