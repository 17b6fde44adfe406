//! Short random programs of operations, drops and downloads, to find faults of lifetime and order.
//!
//! They run without guards, so an asynchronous device may lag behind the host while memory is freed
//! and reused. Every step is exact in `f32`, and is mirrored by a model on the host.

use std::cell::RefCell;
use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tensorhal::{Context, DType, Format, Tensor};

use crate::noise::noise;

/// Steps on square `f32` tensors. A number picks one of the live tensors, wrapping around.
#[derive(Clone, Debug)]
pub(super) struct Sequence {
    size: usize,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Makes two overlapping windows on one new tensor.
    Upload,
    Ones,
    Add(u8, u8),
    /// By a linear layer whose weight is dropped as soon as the work is queued.
    ReverseColumns(u8),
    /// By a gather whose indices are dropped likewise.
    ReverseRows(u8),
    Transpose(u8),
    ToNz(u8),
    CopyInto(u8, u8),
    AddInto(u8, u8),
    Download(u8),
    Drop(u8),
    DropOnAnotherThread(u8),
    ReleaseMemory,
    Synchronize,
}

pub(super) fn strategy() -> impl Strategy<Value = Sequence> {
    let one = |step: fn(u8) -> Step| (0..8u8).prop_map(step);
    let two = |step: fn(u8, u8) -> Step| (0..8u8, 0..8u8).prop_map(move |(a, b)| step(a, b));
    let step = prop_oneof![
        3 => Just(Step::Upload),
        1 => Just(Step::Ones),
        3 => two(Step::Add),
        2 => one(Step::ReverseColumns),
        2 => one(Step::ReverseRows),
        1 => one(Step::Transpose),
        1 => one(Step::ToNz),
        2 => two(Step::CopyInto),
        2 => two(Step::AddInto),
        1 => one(Step::Download),
        6 => one(Step::Drop),
        1 => one(Step::DropOnAnotherThread),
        1 => Just(Step::ReleaseMemory),
        1 => Just(Step::Synchronize),
    ];
    (select(&[1, 3, 16, 33][..]), vec(step, 1..40))
        .prop_map(|(size, steps)| Sequence { size, steps })
}

impl Sequence {
    pub(super) fn run(&self, context: &Context) -> Result<(), String> {
        let mut machine = Machine { context, size: self.size, live: Vec::new() };
        for (number, &step) in self.steps.iter().enumerate() {
            let stepped = machine.step(step, number);
            stepped.map_err(|error| format!("step {number}, {step:?}: {error}"))?;
        }
        let compared = machine.live.iter().try_for_each(Mirrored::compare);
        compared.map_err(|error| format!("at the end: {error}"))
    }
}

type StepResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// A tensor and its model.
#[derive(Clone)]
struct Mirrored {
    tensor: Tensor,
    storage: Rc<RefCell<Vec<f32>>>,
    /// Where each element lies in the storage.
    places: Vec<usize>,
}

impl Mirrored {
    fn new(tensor: Tensor, values: impl IntoIterator<Item = f32>) -> Self {
        let storage = Rc::new(RefCell::new(values.into_iter().collect()));
        Self { places: (0..tensor.elements()).collect(), tensor, storage }
    }

    fn values(&self) -> Vec<f32> {
        self.places.iter().map(|&place| self.storage.borrow()[place]).collect()
    }

    fn sums(&self, other: &Self) -> Vec<f32> {
        self.values().into_iter().zip(other.values()).map(|(a, b)| a + b).collect()
    }

    fn set(&self, values: Vec<f32>) {
        for (&place, value) in self.places.iter().zip(values) {
            self.storage.borrow_mut()[place] = value;
        }
    }

    fn compare(&self) -> StepResult {
        let mut pairs = self.tensor.to_vec::<f32>()?.into_iter().zip(self.values()).enumerate();
        match pairs.find(|(_, (got, want))| got != want) {
            Some((at, (got, want))) => {
                Err(format!("element {at}: expected {want}, got {got}").into())
            }
            None => Ok(()),
        }
    }
}

struct Machine<'a> {
    context: &'a Context,
    size: usize,
    live: Vec<Mirrored>,
}

impl Machine<'_> {
    fn step(&mut self, step: Step, number: usize) -> StepResult {
        if self.live.is_empty() {
            self.upload(number)?;
        }
        let context = self.context;
        let size = self.size;
        let position = |choice: u8| usize::from(choice) % self.live.len();
        let pick = |choice| &self.live[position(choice)];
        let cells = (0..size * size).map(|at| (at / size, at % size));
        let made = match step {
            Step::Ones => {
                Mirrored::new(context.ones(&[size, size], DType::F32)?, cells.map(|_| 1.0))
            }
            Step::Add(a, b) => {
                let y = context.add(&pick(a).tensor, &pick(b).tensor)?;
                Mirrored::new(y, pick(a).sums(pick(b)))
            }
            Step::ReverseColumns(x) => {
                let mirror = cells.clone().map(|(row, column)| f32::from(row + column == size - 1));
                let mirror: Vec<_> = mirror.collect();
                let weight = context.pack(&context.tensor(&[size, size], &mirror)?)?;
                let y = context.linear(&pick(x).tensor, &weight).run()?;
                let x = pick(x).values();
                Mirrored::new(y, cells.map(|(row, column)| x[row * size + size - 1 - column]))
            }
            Step::ReverseRows(x) => {
                let indices: Vec<_> = (0..size as i32).rev().collect();
                let y = context.gather(&pick(x).tensor, 0, &context.tensor(&[size], &indices)?)?;
                let x = pick(x).values();
                Mirrored::new(y, cells.map(|(row, column)| x[(size - 1 - row) * size + column]))
            }
            Step::Transpose(x) | Step::ToNz(x) if pick(x).tensor.format() == Format::Nz => {
                return Ok(());
            }
            Step::Transpose(x) => {
                let places =
                    cells.map(|(row, column)| pick(x).places[column * size + row]).collect();
                Mirrored {
                    tensor: pick(x).tensor.transpose(0, 1)?,
                    places,
                    storage: pick(x).storage.clone(),
                }
            }
            Step::ToNz(x) => {
                Mirrored::new(context.to_format(&pick(x).tensor, Format::Nz)?, pick(x).values())
            }
            Step::CopyInto(to, from) => {
                pick(to).set(pick(from).values());
                return Ok(context.assign(&pick(to).tensor, &pick(from).tensor)?);
            }
            Step::AddInto(to, from) => {
                pick(to).set(pick(from).sums(pick(to)));
                context.residual_add(&pick(from).tensor, &pick(to).tensor).run_in_place()?;
                return Ok(());
            }
            Step::Drop(x) | Step::DropOnAnotherThread(x) => {
                let tensor = self.live.remove(position(x)).tensor;
                if matches!(step, Step::DropOnAnotherThread(_)) {
                    let thread = std::thread::Builder::new().spawn(|| drop(tensor))?;
                    thread.join().map_err(|_| "the drop panicked")?;
                }
                return Ok(());
            }
            Step::Upload => return self.upload(number),
            Step::Download(x) => return pick(x).compare(),
            Step::ReleaseMemory => return Ok(context.release_memory()?),
            Step::Synchronize => return Ok(context.synchronize()?),
        };
        self.live.push(made);
        Ok(())
    }

    fn upload(&mut self, salt: usize) -> StepResult {
        let size = self.size;
        let outer = self.size + 1;
        let values: Vec<_> =
            (0..outer * outer).map(|at| (100.0 * noise(salt as u64, at)).round() as f32).collect();
        let whole = Mirrored::new(self.context.tensor(&[outer, outer], &values)?, values);
        for start in [0, 1] {
            let tensor =
                whole.tensor.slice(0, start..start + size)?.slice(1, start..start + size)?;
            let places = (0..size * size)
                .map(|at| (start + at / size) * outer + start + at % size)
                .collect();
            self.live.push(Mirrored { tensor, places, storage: whole.storage.clone() });
        }
        Ok(())
    }
}
