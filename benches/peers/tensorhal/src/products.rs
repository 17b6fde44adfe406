//! Every product of SmolLM2-135M with a frozen weight, forward (`x · Wᵀ`) or backward (`dy · W`).
//!
//! Each layer has weights of its own, so they come from memory as they do in training.

use tensorhal::{Context, DType, Precision, Quantization, Seed, Tensor};

use crate::protocol::{Result, Stateless, Work, Workload};

const LAYERS: usize = 30;
const HIDDEN: usize = 576;
/// The rows that are drawn, and then repeated: quantising them all would take minutes.
const DRAWN_ROWS: usize = 64;

struct Product {
    x: Tensor,
    dy: Tensor,
    weights: Vec<Tensor>,
}

/// The workload's `dtype` is a type or a scheme, and its `batch` the number of tokens.
///
/// The output is `dy · Wx` for each token and shape of weight, which both forms can work out.
pub(crate) fn prepare(context: Context, workload: &Workload, form: &str) -> Result<Box<dyn Work>> {
    let is_reduced = workload.kind == "reduced_products";
    let context =
        context.with_precision(if is_reduced { Precision::Reduced } else { Precision::Full });
    let scheme = workload.dtype.parse::<Quantization>().ok();
    let dtype = if scheme.is_some() { DType::F32 } else { workload.dtype.parse()? };
    let hidden = HIDDEN - HIDDEN % scheme.map_or(1, Quantization::block_elements);
    let draw = |shape: [usize; 2], seed| context.uniform(&shape, dtype, -1.0..1.0, Seed::new(seed));

    let in_a_layer = [[960, hidden], [hidden, hidden], [3072, hidden], [hidden, 1536]];
    let shapes = in_a_layer.map(|shape| (shape, LAYERS)).into_iter().chain([([49152, hidden], 1)]);
    let mut products = Vec::new();
    for (shape @ [rows, depth], count) in shapes {
        let drawn = draw([DRAWN_ROWS, depth], 1)?;
        let repeats = rows / DRAWN_ROWS;
        let weight = match scheme {
            Some(scheme) => {
                let blocks = context.quantize(&drawn, scheme)?.to_quantized_bytes()?;
                context.quantized_from_bytes(&shape, dtype, scheme, &blocks.repeat(repeats))?
            }
            None => context.concatenate(&vec![&drawn; repeats], 0)?,
        };
        products.push(Product {
            x: draw([workload.batch, depth], 2)?,
            dy: draw([workload.batch, rows], 3)?,
            weights: (0..count).map(|_| context.pack(&weight)).collect::<tensorhal::Result<_>>()?,
        });
    }

    let is_backward = form == "backward";
    let run = move || {
        let mut pairs = Vec::new();
        for Product { x, dy, weights } in &products {
            let multiply = |weight| match is_backward {
                true => context.matmul(dy, weight),
                false => context.linear(x, weight).run(),
            };
            weights[1..].iter().try_for_each(|weight| multiply(weight).map(drop))?;
            pairs.push([multiply(&weights[0])?, if is_backward { x } else { dy }.clone()]);
        }
        Ok(pairs)
    };
    Ok(Box::new(Stateless { run, download: |pairs: &Vec<_>| dot_products_of_rows(pairs) }))
}

fn dot_products_of_rows(pairs: &[[Tensor; 2]]) -> Result<Vec<f32>> {
    let mut dots = Vec::new();
    for [first, second] in pairs {
        let width = first.shape()[1];
        let first = first.to_f32_vec()?;
        let second = second.to_f32_vec()?;
        let rows = first.chunks(width).zip(second.chunks(width));
        dots.extend(rows.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>()));
    }
    Ok(dots)
}
