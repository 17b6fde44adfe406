//! torch_npu's multi-head attention test, with a second mask that exposes faults which the original
//! mask hides.

use std::time::Duration;
use std::{panic, thread};

use serde_json::json;
use tensorhal::layers::MultiheadAttention;
use tensorhal::{Context, DType, Format, Generator, Routes};

use crate::generate::BackwardOptions;
use crate::{Array, Case, Result, Verdict, default_tolerance};

const OP: &str = "multi_head_attention";
/// The largest `f16`, which bounds the mask of torch_npu's test.
const HUGE_MASK: f64 = 65504.0;

/// The settings of an [`AttentionTest`]. The defaults are torch_npu's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionSettings {
    /// The features of every input and of the output: 1024.
    pub embed_dim: usize,
    /// The number of heads, which must divide `embed_dim`: 16.
    pub heads: usize,
    /// The number of sequences: 16.
    pub batch: usize,
    /// The queries in each sequence: 64.
    pub query_length: usize,
    /// The keys in each sequence: 64.
    pub key_length: usize,
    /// The type of the inputs, weights and mask: `f16`.
    pub dtype: DType,
    /// The probability of dropping an attention weight: 0.1.
    pub dropout: f64,
    /// Chooses the inputs, the weights and the dropout mask: 0.
    pub seed: u64,
}

impl Default for AttentionSettings {
    fn default() -> Self {
        Self {
            embed_dim: 1024,
            heads: 16,
            batch: 16,
            query_length: 64,
            key_length: 64,
            dtype: DType::F16,
            dropout: 0.1,
            seed: 0,
        }
    }
}

/// A freshly initialised layer, three inputs uniform in ±1, and their reference outputs.
///
/// torch_npu's mask, uniform in ±65504, makes 99% of rows one-hot, which hides faults in the
/// queries and keys. So the test is run with a mask in ±1 as well, and must pass both.
///
/// ```
/// use tensorhal::Format;
/// use tensorhal_conformance::{AttentionSettings, AttentionTest};
///
/// let mut settings = AttentionSettings::default();
/// settings.embed_dim = 32;
/// settings.heads = 2;
/// settings.batch = 1;
/// let outcome = AttentionTest::new(settings)?.run(&tensorhal::open("cpu")?, Format::Nz, 0)?;
/// assert!(outcome.passed(), "{outcome:?}");
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AttentionTest {
    huge_mask: Case,
    small_mask: Case,
}

/// How one device, format and set of fusions did in an [`AttentionTest`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionOutcome {
    /// With the mask in ±65504.
    pub huge_mask: Verdict,
    /// With the mask in ±1.
    pub small_mask: Verdict,
    /// The median time of the warm calls with the huge mask, if there were any.
    pub median: Option<Duration>,
    /// Likewise for replays of that call as a [`Graph`](tensorhal::Graph), each with a new dropout
    /// mask.
    pub replayed_median: Option<Duration>,
    /// The routes of one call.
    pub routes: Routes,
}

impl AttentionOutcome {
    /// Whether both masks passed.
    pub fn passed(&self) -> bool {
        self.huge_mask.passed() && self.small_mask.passed()
    }
}

impl AttentionTest {
    /// Draws the inputs and computes the reference, which takes seconds at the default sizes.
    pub fn new(settings: AttentionSettings) -> Result<Self> {
        let [huge, small] = draw_cases(&settings).map_err(|error| error.in_operation(OP))?;
        // A device may add the mask in f32, which near ±65504 rounds scores to 1/256 in any type.
        let tolerance = default_tolerance(settings.dtype).max(default_tolerance(DType::F16));
        let huge = huge.with_tolerance(tolerance)?;
        thread::scope(|scope| {
            let huge = thread::Builder::new().spawn_scoped(scope, || huge.with_reference())?;
            let small = small.with_reference();
            let huge = huge.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
            Ok(Self { huge_mask: huge?, small_mask: small? })
        })
    }

    /// The case with the mask in ±65504.
    pub fn huge_mask_case(&self) -> &Case {
        &self.huge_mask
    }

    /// The case with the mask in ±1.
    pub fn small_mask_case(&self) -> &Case {
        &self.small_mask
    }

    /// The backward pass of the case with the small mask, from gradients of `y` in ±1¼ to those of
    /// the three inputs and of every parameter. Its reference takes three times as long.
    ///
    /// The huge mask would leave next to no gradient for the queries and keys.
    pub fn backward_case(&self) -> Result<Case> {
        let like = self.small_mask.expected("y").expect("`new` added the reference");
        let case = BackwardOptions::PLAIN.of(&self.small_mask, std::slice::from_ref(like))?;
        let case = case.expect("the layer works on floats");
        let watched: Vec<_> = case.watched.iter().copied().filter(|&it| it != "mask").collect();
        case.differentiated(&watched, &[])?.with_reference()
    }

    /// Runs both cases with the inputs in `format`, and times `repeat` warm calls of the first,
    /// and as many replays.
    pub fn run(
        &self,
        context: &Context,
        format: Format,
        repeat: usize,
    ) -> Result<AttentionOutcome> {
        let huge = self.huge_mask.replay(context, format, repeat)?;
        let timed = (repeat > 0).then(|| self.huge_mask.time_graph(context, format, repeat));
        let replayed_median = timed.transpose()?.flatten();
        let small = self.small_mask.replay(context, format, 0)?;
        let [huge_mask, small_mask] = [huge.verdict, small.verdict]
            .map(|verdict| verdict.expect("`new` added the reference"));
        Ok(AttentionOutcome {
            huge_mask,
            small_mask,
            median: huge.median,
            replayed_median,
            routes: huge.routes,
        })
    }
}

/// With the huge mask, and with the small one.
fn draw_cases(settings: &AttentionSettings) -> Result<[Case; 2]> {
    let AttentionSettings {
        embed_dim,
        heads,
        batch,
        query_length,
        key_length,
        dtype,
        dropout,
        seed,
    } = *settings;
    let cpu = tensorhal::open("cpu")?;
    let mut generator = Generator::new(seed);
    let layer = MultiheadAttention::builder(embed_dim, heads)
        .dtype(dtype)
        .dropout(dropout)
        .build(&cpu, &mut generator)?;

    let mut tensors = Vec::new();
    let projections = [
        ("q", layer.q_proj()),
        ("k", layer.k_proj()),
        ("v", layer.v_proj()),
        ("out", layer.out_proj()),
    ];
    for (name, projection) in projections {
        tensors.push((format!("{name}_weight"), Array::download(projection.weight())?));
        if let Some(bias) = projection.bias() {
            tensors.push((format!("{name}_bias"), Array::download(bias)?));
        }
    }
    let mut draw = |shape: &[usize], bound: f64| {
        Array::download(&cpu.uniform(shape, dtype, -bound..bound, generator.next_seed())?)
    };
    for (name, length) in [("query", query_length), ("key", key_length), ("value", key_length)] {
        tensors.push((name.to_owned(), draw(&[batch.saturating_mul(length), embed_dim], 1.0)?));
    }
    // The generator counts its offsets from 0, so dropout's stream is not one of the inputs'.
    let offset = 1u64 << 32;
    let attrs = json!({
        "batch": batch, "heads": heads, "dropout": dropout, "seed": seed, "offset": offset,
    });
    let mut case = |bound| {
        let mask = ("mask".to_owned(), draw(&[batch, heads, query_length, key_length], bound)?);
        Case::new(OP, &attrs.to_string(), tensors.iter().cloned().chain([mask]))
    };
    Ok([case(HUGE_MASK)?, case(1.0)?])
}
