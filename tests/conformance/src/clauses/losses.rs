//! The clauses of `cross_entropy` and `linear_cross_entropy`, and of their gradients.

use super::gradients::{cycling_floats, in_some_layouts};
use super::prelude::*;
use crate::block_format::BlockFormat;
use crate::generate::Filling;

/// The labels start at the last class, where a kernel's tail is, and go on to the first.
fn labelled(case: ClauseCase, index_dtype: DType, tokens: usize, classes: usize) -> ClauseCase {
    let label = |token: usize| [classes - 1, 0, token * 7 % classes][token.min(2)] as f64;
    case.with("labels", index_dtype, &[tokens], label)
}

fn logits(dtype: DType, index_dtype: DType, shape @ [tokens, classes]: [usize; 2]) -> ClauseCase {
    let case = ClauseCase::new(json!({})).with("logits", dtype, &shape, |at| 4.0 * noise(1, at));
    labelled(case, index_dtype, tokens, classes).about("any number of tokens and classes")
}

/// Whole logits are exact, so they may be far beyond what `exp` takes.
fn far_logits() -> [ClauseCase; 3] {
    let of = |logit: &dyn Fn(usize) -> f64| {
        logits(F32, I32, [3, 70]).with("logits", F32, &[3, 70], |at| logit(at % 70)).assume_stable()
    };
    [
        of(&|class| 3.0 * class as f64).about("logits that rise beyond what exp takes"),
        of(&|class| (class % 3) as f64 - 300.0).about("logits far below 0"),
        of(&|class| if (15..69).contains(&class) { -INFINITY } else { (class % 3) as f64 })
            .about("-∞ rules a class out"),
    ]
}

pub(crate) fn cross_entropy(list: &mut Vec<ClauseCase>) {
    let lengths = LENGTHS.into_iter().zip(INDICES.into_iter().cycle());
    list.extend(lengths.map(|(classes, index_dtype)| logits(F32, index_dtype, [3, classes])));
    list.extend(FLOATS.map(|dtype| logits(dtype, I64, [260, 3])));
    list.extend(far_logits());
    list.extend(logits(F32, I32, [3, 17]).in_each_layout(&[]));
    list.push(logits(F32, I32, [1, LARGE]).large());
}

pub(crate) fn cross_entropy_gradients(list: &mut Vec<ClauseCase>) {
    let shapes = [[3, 1025], [67, 3], [3, 16], [2, 65]];
    list.extend(cycling_floats(shapes).map(|(shape, dtype)| logits(dtype, I64, shape)));
    list.extend(far_logits());
    list.extend(in_some_layouts(logits(F32, I32, [3, 17]), 3));
}

/// Bits 0 to 2 of `choice` add a bias, a low-rank update and a soft cap.
fn layer(dtype: DType, choice: usize) -> ClauseCase {
    let [tokens, depth, classes, rank] = [5, 32, 35, 3];
    let plain = ClauseCase::new(json!({})).any("x", dtype, &[tokens, depth]);
    let plain = plain.with("weight", dtype, &[classes, depth], |at| noise(1, at) / 2.0);
    let parts: [&dyn Fn(ClauseCase) -> ClauseCase; 3] = [
        &|it| it.any("bias", dtype, &[classes]),
        &|it| it.any("narrow", F32, &[tokens, rank]).any("up", F32, &[classes, rank]),
        &|it| it.option("soft_cap", 2.0),
    ];
    let chosen = parts.iter().enumerate().filter(|&(part, _)| is_chosen(choice, part));
    let case = chosen.fold(labelled(plain, I32, tokens, classes), |case, (_, add)| add(case));
    case.about("the cap follows the bias and the update")
}

fn quantized_layer() -> ClauseCase {
    let case =
        layer(F32, 0).blocks("weight", F32, [35, 32], BlockFormat::ALL[0], Filling::Ordinary);
    case.packed().about("a quantised weight")
}

pub(crate) fn linear_cross_entropy(list: &mut Vec<ClauseCase>) {
    list.extend(FLOATS.into_iter().flat_map(|dtype| (0..8).map(move |it| layer(dtype, it))));
    list.push(quantized_layer());
}

pub(crate) fn linear_cross_entropy_gradients(list: &mut Vec<ClauseCase>) {
    list.extend(cycling_floats([0b111, 0b001, 0b110]).map(|(choice, dtype)| layer(dtype, choice)));
    // The gradient by `x` alone is computed in the forward pass.
    list.extend(
        cycling_floats([0b111, 0, 0b101]).map(|(it, dtype)| layer(dtype, it).watching(&["x"])),
    );
    list.push(layer(BF16, 0b010).watching(&["x", "narrow", "up"]));
    list.push(quantized_layer());
}
