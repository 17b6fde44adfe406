//! Puts each operand of a case in each kind of layout, while the others stay plain.

use super::clause_case::{ClauseCase, Elements, Operand};
use crate::array::strided_offsets;
use crate::setup::{OutputLayout, Placement, ViewLayout};

impl ClauseCase {
    /// The inputs in `written` are never broadcast: they are written to, or say where to write.
    pub(crate) fn in_each_layout(self, written: &[&str]) -> Vec<Self> {
        let plain =
            self.tensors.iter().fold(self.clone(), |all, it| all.placing(it, Placement::Nd));
        let mut list = Vec::new();
        for tensor in &self.tensors {
            for (layout, placement) in placements(tensor) {
                let about = format!("{} {layout}", tensor.name);
                list.push(plain.clone().placing(tensor, placement).about(&about));
            }
            if !written.contains(&tensor.name) {
                list.extend(
                    (0..tensor.shape.len()).map(|axis| plain.clone().repeating(tensor, axis)),
                );
            }
        }
        // A kernel may wrongly treat operands with equal strides as contiguous.
        let changes: [fn(&mut ViewLayout); 2] =
            [|view| view.order.reverse(), |view| view.margins.fill(1)];
        for change in changes {
            let place = |all: Self, tensor| all.placing(tensor, view(tensor, change));
            list.push(
                self.tensors.iter().fold(plain.clone(), place).about("every input laid out alike"),
            );
        }
        for layout in [OutputLayout::Strided, OutputLayout::Nz] {
            let mut case = plain.clone().about("outputs that are not contiguous");
            case.setup.outputs = Some(layout);
            list.push(case);
        }
        list
    }

    fn placing(mut self, tensor: &Operand, placement: Placement) -> Self {
        self.setup.layouts.insert(tensor.name.to_owned(), placement);
        self
    }

    /// With a stride of 0 along `axis`, where every slice takes the values of the first.
    fn repeating(self, tensor: &Operand, axis: usize) -> Self {
        let Operand { name, dtype, shape, elements } = tensor;
        let stride = |at: usize| if at == axis { 0 } else { shape[at + 1..].iter().product() };
        let sources = strided_offsets(shape, &Vec::from_iter((0..shape.len()).map(stride)));
        let repeated = match elements {
            Elements::Values(values) => self.with(name, *dtype, shape, |at| values[sources[at]]),
            Elements::Bits(bits) => {
                self.bits(name, *dtype, shape, sources.iter().map(|&source| bits[source]))
            }
            Elements::Blocks(..) => unreachable!("a quantised weight has no views"),
        };
        let placed = repeated.placing(tensor, view(tensor, |view| view.steps[axis] = 0));
        placed.about(&format!("{name} with a stride of 0 on axis {axis}")).if_possible()
    }
}

fn placements(tensor: &Operand) -> Vec<(String, Placement)> {
    let rank = tensor.shape.len();
    let mut list = Vec::new();
    let mut add = |layout: &str, placement| list.push((layout.to_owned(), placement));
    for axis in 0..rank {
        add(&format!("stepping on axis {axis}"), view(tensor, |view| view.steps[axis] = 2));
    }
    if rank >= 1 {
        add("at an offset", view(tensor, |view| view.margins[0] = 1));
    }
    if rank >= 2 {
        add("with gaps between its rows", view(tensor, |view| view.margins[rank - 1] = 1));
        add("transposed", view(tensor, |view| view.order.swap(rank - 2, rank - 1)));
        add("in NZ", Placement::Nz);
    }
    if rank >= 3 {
        add("with outer axes swapped", view(tensor, |view| view.order.swap(rank - 3, rank - 2)));
    }
    if rank >= 4 {
        add("with gaps on every axis", view(tensor, |view| view.margins.fill(1)));
    }
    if rank == 2 && tensor.dtype.is_float() {
        add("packed", Placement::Packed);
    }
    list
}

/// A view that is contiguous but for `change`.
fn view(tensor: &Operand, change: impl FnOnce(&mut ViewLayout)) -> Placement {
    let rank = tensor.shape.len();
    let mut view =
        ViewLayout { order: (0..rank).collect(), steps: vec![1; rank], margins: vec![0; rank] };
    change(&mut view);
    Placement::View(view)
}
