//! A program of release 0.1. It names every item at the root of the crate, because those are
//! re-exports, which cargo-semver-checks does not follow.

use tensorhal::calls::{
    AttentionCall, LayerNormCall, LinearCall, MultiheadAttentionCall, ResidualAddCall, RmsNormCall,
    RopeCall,
};
use tensorhal::hal::{Device, Driver};
use tensorhal::layers::{
    Embedding, KvCache, LayerNorm, Linear, LinearBuilder, MultiheadAttention,
    MultiheadAttentionBuilder, RmsNorm,
};
use tensorhal::{
    Activation, Causal, Context, CpuDriver, DType, Decline, DeviceInfo, Drivers, Element, Error,
    ErrorKind, Fallback, Format, Fusion, Fusions, Generator, InstructionSet, MemoryUsage,
    Precision, Result, Route, Routes, Seed, Tensor, bf16, f16,
};

struct Renamed(CpuDriver);

impl Driver for Renamed {
    fn name(&self) -> &str {
        "mine"
    }

    fn count(&self) -> Result<usize> {
        Ok(1)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        self.0.open(index)
    }
}

fn round_trip<T: Element>(context: &Context, value: T) -> Result<T> {
    Ok(context.tensor(&[], &[value])?.to_vec()?[0])
}

fn is_shareable<T: Send + Sync>(_: &T) {}

#[test]
fn it_opens_a_device_and_reads_its_state() -> Result<()> {
    let mut drivers = Drivers::new();
    let cpu = CpuDriver::new().with_threads(1).with_instruction_set(InstructionSet::Portable);
    drivers.register(Renamed(cpu))?;
    let context = drivers.open("mine")?.with_fusions(Fusions::all().without(Fusion::Softmax));
    let context = context.with_precision(Precision::Full).with_fallback(Fallback::Deny);
    let DeviceInfo { dtypes, .. } = context.info();
    assert!(dtypes.contains(&DType::BF16));
    assert_eq!(round_trip(&context, f16::ONE)?, f16::ONE);
    assert_eq!(round_trip(&context, bf16::ONE)?, bf16::ONE);

    let x = context.to_format(&context.ones(&[1, 4], DType::F32)?, Format::Nz)?;
    assert_eq!(context.softmax(&x, -1)?.to_f32_vec()?, [0.25; 4]);
    let (Routes { decomposed, .. }, MemoryUsage { used_bytes, .. }) =
        (context.routes(), context.memory());
    assert!(decomposed == 1 && used_bytes > 0);
    assert!(context.declines().iter().all(|Decline { route, .. }| *route != Route::Host));

    let error: Error = context.softmax(&x, 2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidAxis);
    is_shareable(&(drivers, context, x, error));
    Ok(())
}

#[test]
fn it_calls_the_operations() -> Result<()> {
    let cpu = tensorhal::open("cpu")?;
    let x: Tensor = cpu.tensor(&[1, 1, 1, 2], &[3.0f32, -3.0])?;
    let (ones, table) = (cpu.ones(&[2], DType::F32)?, cpu.ones(&[1, 1], DType::F32)?);
    let (weight, positions) = (x.reshape(&[1, 2])?, cpu.zeros(&[1, 1], DType::I64)?);

    let linear: LinearCall = cpu.linear(&x, &weight).activation(Activation::Relu);
    let layer_norm: LayerNormCall = cpu.layer_norm(&x, &ones, 0.0).beta(&ones).input_bias(&ones);
    let rms_norm: RmsNormCall = cpu.rms_norm(&x, &ones, 0.0).residual(&x);
    let residual_add: ResidualAddCall = cpu.residual_add(&x, &x).mp_size(3);
    let rope: RopeCall = cpu.rope(&x, &table, &table, &positions).interleaved(true);
    let attention: AttentionCall = cpu.attention(&x, &x, &x).dropout(0.0, Seed::new(1));
    for (y, want) in [
        (linear.run()?, &[18.0][..]),
        (layer_norm.run()?, &[2.0, 0.0]),
        (rms_norm.run()?, &[1.0, -1.0]),
        (residual_add.run()?, &[4.0, -4.0]),
        (rope.run()?, &[6.0, 0.0]),
        (attention.run()?, &[3.0, -3.0]),
    ] {
        let got = y.to_f32_vec()?;
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5), "{got:?}");
    }
    Ok(())
}

#[test]
fn it_stacks_the_layers() -> Result<()> {
    let (cpu, generator) = (tensorhal::open("cpu")?, &mut Generator::new(1));
    let attention: MultiheadAttentionBuilder = MultiheadAttention::builder(8, 2);
    let head: LinearBuilder = Linear::builder(8, 5).bias(false);
    let (attention, head) = (attention.build(&cpu, generator)?, head.build(&cpu, generator)?);
    let embedding = Embedding::new(&cpu, 5, 8, DType::F32, generator)?;
    let first_norm = LayerNorm::new(&cpu, 8, DType::F32, 1e-5)?;
    let last_norm = RmsNorm::new(&cpu, 8, DType::F32, 1e-5)?;
    let mut cache: KvCache = attention.new_cache(&cpu, 1, 16)?;

    let x = first_norm.forward(&cpu, &embedding.forward(&cpu, &cpu.tensor(&[1, 2], &[4, 0])?)?)?;
    let call: MultiheadAttentionCall = attention.call(&cpu, &x, &x, &x);
    let x = call.causal(Causal::BottomRight).run_with_cache(&mut cache)?;
    let logits = head.forward(&cpu, &last_norm.forward(&cpu, &x)?)?;
    assert_eq!((logits.shape(), cache.len()), (&[1, 2, 5][..], 2));
    is_shareable(&(embedding, first_norm, attention, cache, last_norm, head));
    Ok(())
}
