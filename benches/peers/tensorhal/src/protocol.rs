//! What a worker is asked and answers: one JSON object a line, on standard input and output.
//!
//! candle's worker includes this file too, and `python_worker.py` is its twin.

use std::collections::HashMap;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The fields of `workload.py`'s `Workload` that the tensors' shapes do not give.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    pub(crate) kind: String,
    pub(crate) dtype: String,
    /// Holds `inputs.safetensors` and, for a model, the folder `model`.
    pub(crate) folder: PathBuf,
    /// A GGUF file, which takes that folder's place, or else a name on the Hub.
    pub(crate) model: String,
    pub(crate) axis: isize,
    pub(crate) batch: usize,
    pub(crate) heads: usize,
    pub(crate) is_causal: bool,
    pub(crate) eps: f64,
    /// How many tokens of each row are real, or belong to the prompt.
    pub(crate) lengths: Vec<usize>,
}

/// One form of a workload, ready to be called.
pub(crate) trait Work {
    /// Runs before each call, outside its time.
    fn rewind(&mut self) -> Result<()> {
        Ok(())
    }

    /// Does the work, and frees its output.
    fn call(&mut self) -> Result<()>;

    /// Does the work, and gives its output in row-major order.
    fn output(&mut self) -> Result<Vec<f32>>;
}

/// Work that keeps nothing between calls.
pub(crate) struct Stateless<Run, Output> {
    pub(crate) run: Run,
    pub(crate) download: fn(&Output) -> Result<Vec<f32>>,
}

impl<Run: FnMut() -> Result<Output>, Output> Work for Stateless<Run, Output> {
    fn call(&mut self) -> Result<()> {
        black_box((self.run)()?);
        Ok(())
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        (self.download)(&(self.run)()?)
    }
}

pub(crate) trait Contender {
    fn version(&self) -> String;

    /// The ways in which it can run `workload`.
    fn forms(&self, workload: &Workload) -> Vec<String>;

    fn prepare(&self, workload: &Workload, form: &str) -> Result<Box<dyn Work>>;
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Request {
    Version,
    Forms { workload: Workload },
    Prepare { workload: Workload, form: String, output: PathBuf },
    Time { form: String, seconds: f64 },
    Release { form: String },
}

/// Answers requests until standard input ends.
pub(crate) fn serve(contender: &impl Contender) -> Result<()> {
    let mut prepared = HashMap::new();
    for line in std::io::stdin().lines() {
        match answer(contender, &mut prepared, serde_json::from_str(&line?)?) {
            Ok(result) => println!("{}", json!({"result": result})),
            Err(error) => println!("{}", json!({"error": error.to_string()})),
        }
    }
    Ok(())
}

fn answer(
    contender: &impl Contender,
    prepared: &mut HashMap<String, Box<dyn Work>>,
    request: Request,
) -> Result<Value> {
    Ok(match request {
        Request::Version => contender.version().into(),
        Request::Forms { workload } => contender.forms(&workload).into(),
        Request::Prepare { workload, form, output } => {
            let mut work = contender.prepare(&workload, &form)?;
            work.rewind()?;
            let bytes: Vec<_> = work.output()?.into_iter().flat_map(f32::to_le_bytes).collect();
            std::fs::write(output, bytes)?;
            prepared.insert(form, work);
            Value::Null
        }
        Request::Time { form, seconds } => {
            time(prepared.get_mut(&form).ok_or("that form is not prepared")?.as_mut(), seconds)?
        }
        Request::Release { form } => {
            prepared.remove(&form);
            Value::Null
        }
    })
}

fn time(work: &mut dyn Work, seconds: f64) -> Result<Value> {
    let began = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || began.elapsed().as_secs_f64() < seconds {
        work.rewind()?;
        let start = Instant::now();
        work.call()?;
        times.push(start.elapsed().as_secs_f64());
    }
    // The first call finds the caches as another contender left them.
    let first_warm = usize::from(times.len() > 1);
    let warm = &mut times[first_warm..];
    warm.sort_by(f64::total_cmp);
    Ok(json!({"median": warm[(warm.len() - 1) / 2], "best": warm[0]}))
}
