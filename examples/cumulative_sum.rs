//! A custom operation in safe code, which runs on every device:
//! `cargo run --example cumulative_sum`.

use tensorhal::custom::CustomOp;
use tensorhal::{DType, Result};

/// Running totals of `f32`s along the last axis.
pub(crate) fn cumulative_sum() -> CustomOp<1, 1> {
    CustomOp::new("my_cumulative_sum", |[x]| Ok([(DType::F32, x.shape().to_vec())]))
        .with_host_closure(|[x], [y], threads| {
            let width = x.shape().last().copied().unwrap_or(1);
            let x = x.values::<f32>()?;
            threads.for_each_chunk(y.into_values()?, width, |row, y| {
                let mut total = 0.0;
                for (y, &x) in y.iter_mut().zip(&x[row * width..]) {
                    total += f64::from(x);
                    *y = total as f32;
                }
            })
        })
}

fn main() -> Result<()> {
    let context = tensorhal::open(&std::env::args().nth(1).unwrap_or("cpu".to_owned()))?;
    let x = context.tensor(&[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let [totals] = context.apply(&cumulative_sum(), [&x])?;
    println!("{totals} ({})", context.routes());
    Ok(())
}
