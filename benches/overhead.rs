//! What a warm call costs when there is next to nothing to compute, on the built-in CPU device and
//! on the same device loaded as a plugin: `cargo bench --bench overhead`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensorhal::{Context, DType, Drivers, Result, Tensor};

const ROUNDS: usize = 21;
const CALLS: u32 = 20_000;

struct Operands {
    context: Context,
    x: Tensor,
    vector: Tensor,
    weight: Tensor,
    heads: Tensor,
}

type Call = fn(&Operands) -> Result<Tensor>;

const WORK: [(&str, Call); 5] = [
    ("add", |on| on.context.add(&on.x, &on.x)),
    ("softmax", |on| on.context.softmax(&on.x, -1)),
    ("linear", |on| on.context.linear(&on.x, &on.weight).bias(&on.vector).run()),
    ("layer_norm", |on| on.context.layer_norm(&on.x, &on.vector, 1e-5).residual(&on.x).run()),
    ("attention", |on| on.context.attention(&on.heads, &on.heads, &on.heads).run()),
];

impl Operands {
    fn on(context: Context) -> Result<Self> {
        let ones = |shape: &[usize]| context.ones(shape, DType::F32);
        let x = ones(&[2, 8])?;
        let vector = ones(&[8])?;
        let weight = ones(&[8, 8])?;
        let heads = ones(&[1, 1, 2, 8])?;
        Ok(Self { context, x, vector, weight, heads })
    }

    fn time(&self, call: Call) -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..CALLS {
            black_box(call(self)?);
        }
        Ok(start.elapsed() / CALLS)
    }
}

fn median_ns(mut times: Vec<Duration>) -> u128 {
    times.sort();
    times[times.len() / 2].as_nanos()
}

fn main() -> Result<()> {
    let mut drivers = Drivers::new();
    // SAFETY: The plugin is this project's own CPU device.
    unsafe { drivers.load_plugin(exported_cpu::library_path()) }?;
    let built_in = Operands::on(drivers.open("cpu")?)?;
    let plugin = Operands::on(drivers.open("exported")?)?;

    println!("operation   built in, ns  as a plugin, ns");
    for (name, call) in WORK {
        let rounds = (0..ROUNDS).map(|_| Ok((built_in.time(call)?, plugin.time(call)?)));
        let (direct, loaded) = rounds.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        println!("{name:<11} {:>12} {:>16}", median_ns(direct), median_ns(loaded));
    }
    Ok(())
}
