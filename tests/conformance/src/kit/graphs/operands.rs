//! The tensors that a captured program starts from, and their values in each round.

use tensorhal::{Context, DType, Tensor};

use super::Program;
use super::step::Step;
use crate::noise::noise;
use crate::{Array, Result};

pub(super) const HEADS: usize = 2;
pub(super) const HEAD_SIZE: usize = 64;
pub(super) const WIDTH: usize = HEADS * HEAD_SIZE;
pub(super) const PAGE_SIZE: usize = 128;
pub(super) const PAGES: usize = 2;
/// A sequence may reach a little way into its second page.
pub(super) const LONGEST: usize = PAGE_SIZE + 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Nothing,
    /// From the host, so that kernels have host copies of the integers.
    Written,
    /// By the device, so that they have none.
    Assigned,
}

pub(super) struct Operands {
    /// `[rows, WIDTH]`
    pub(super) x: [Tensor; 2],
    /// A permutation of the rows.
    pub(super) order: Tensor,
    pub(super) lengths: Tensor,
    pub(super) page_table: Tensor,
    pub(super) slots: Tensor,
    pub(super) angles: Tensor,
    /// `[2, slots, 1, HEAD_SIZE]`
    pub(super) cache: Tensor,
    pub(super) weight: Tensor,
    pub(super) gamma: Tensor,
}

impl Operands {
    pub(super) fn new(context: &Context, program: &Program) -> Result<Self> {
        let &Program { dtype, index_dtype, rows, .. } = program;
        let any = |dtype, shape: &[usize], scale: f64| {
            let values = (0..shape.iter().product()).map(|at| scale * noise(9, at));
            Array::from_values(dtype, shape, values)?.upload(context)
        };
        let integers = |shape: &[usize]| any(index_dtype, shape, 0.0);
        // The larger ones take longer to make than most programs take to run.
        let size_for = |test: fn(&Step) -> bool, size| {
            if program.steps.iter().any(test) { size } else { 1 }
        };
        let slots = size_for(Step::uses_cache, PAGES * PAGE_SIZE);
        let operands = Self {
            x: [any(dtype, &[rows, WIDTH], 0.0)?, any(dtype, &[rows, WIDTH], 0.0)?],
            order: integers(&[rows])?,
            lengths: integers(&[rows])?,
            page_table: integers(&[rows, PAGES])?,
            slots: integers(&[rows])?,
            angles: any(DType::F32, &[rows, HEAD_SIZE / 2], 0.0)?,
            cache: any(dtype, &[2, slots, 1, HEAD_SIZE], 1.0)?,
            weight: context.pack(&any(
                dtype,
                &[size_for(Step::uses_weight, WIDTH), WIDTH],
                0.1,
            )?)?,
            gamma: any(dtype, &[WIDTH], 1.0)?,
        };
        operands.change(context, Change::Written, 0)?;
        Ok(operands)
    }

    pub(super) fn change(&self, context: &Context, change: Change, round: u64) -> Result<()> {
        let rows = self.order.elements();
        let turn = round as usize;
        let lengths = [3, LONGEST, 1, PAGE_SIZE, 20, 0, PAGE_SIZE + 1];
        let values: [(&Tensor, &dyn Fn(usize) -> f64); 7] = [
            (&self.x[0], &|at| 2.0 * noise(round, at)),
            (&self.x[1], &|at| noise(round + 10, at)),
            (&self.angles, &|at| noise(round + 20, at)),
            (&self.order, &|at| ((at + turn + turn / 3) % rows) as f64),
            (&self.lengths, &|at| lengths[(2 * at + turn) % lengths.len()] as f64),
            (&self.page_table, &|at| ((at + at / PAGES + turn) % PAGES) as f64),
            (&self.slots, &|at| (at % PAGES * PAGE_SIZE + at + turn) as f64),
        ];
        for (tensor, value) in values {
            let values = (0..tensor.elements()).map(value);
            let array = Array::from_values(tensor.dtype(), tensor.shape(), values)?;
            match change {
                Change::Nothing => {}
                Change::Written => write(context, tensor, &array)?,
                Change::Assigned => context.assign(tensor, &array.upload(context)?)?,
            }
        }
        Ok(())
    }
}

fn write(context: &Context, tensor: &Tensor, array: &Array) -> tensorhal::Result<()> {
    fn each<T>(array: &Array, convert: fn(f64) -> T) -> Vec<T> {
        array.values().map(convert).collect()
    }
    match array.dtype() {
        DType::F16 => context.write(tensor, &each(array, tensorhal::f16::from_f64)),
        DType::BF16 => context.write(tensor, &each(array, tensorhal::bf16::from_f64)),
        DType::I32 => context.write(tensor, &each(array, |value| value as i32)),
        DType::I64 => context.write(tensor, &each(array, |value| value as i64)),
        _ => context.write(tensor, &each(array, |value| value as f32)),
    }
}
