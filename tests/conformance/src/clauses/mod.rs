//! Fixed cases for each clause of each operation's contract, in each type that it takes.
//!
//! Random cases find what nobody thought of. These ensure that whatever the contract states is
//! tried whatever the seed, in operands so plain that a device with few kernels runs them itself.

pub(crate) mod attention;
pub(crate) mod attention_gradients;
mod clause_case;
pub(crate) mod conversions;
pub(crate) mod convolution;
pub(crate) mod elementwise;
pub(crate) mod gradients;
pub(crate) mod indexing;
pub(crate) mod integers;
mod layouts;
pub(crate) mod lines;
pub(crate) mod losses;
pub(crate) mod math;
pub(crate) mod paged;
pub(crate) mod products;
pub(crate) mod quantized;
pub(crate) mod random;
pub(crate) mod reductions;
pub(crate) mod rows;
mod shapes;

pub(crate) use clause_case::ClauseCase;

/// Adds the cases of one operation, the plainest first.
pub(crate) type Clauses = fn(&mut Vec<ClauseCase>);

/// The names that the files of clauses have in common.
pub(crate) mod prelude {
    pub(crate) use serde_json::{Value, json};
    pub(crate) use tensorhal::DType::{self, BF16, Bool, F16, F32, I32, I64};

    pub(crate) use super::ClauseCase;
    pub(crate) use super::shapes::*;
    pub(crate) use crate::generate::{DTYPES, FLOATS, NUMBERS};
    pub(crate) use crate::noise::noise;

    pub(crate) const INDICES: [DType; 2] = [I32, I64];
    pub(crate) const INFINITY: f64 = f64::INFINITY;
    pub(crate) const NAN: f64 = f64::NAN;
}

#[cfg(test)]
mod tests {
    use crate::operations::{FAMILIES, QUANTIZED};

    /// A clause that is set aside in some type is not covered there, and nothing else would say so.
    #[test]
    fn every_operation_has_clauses_and_none_is_set_aside_unexpectedly() {
        let mut lost = Vec::new();
        for family in FAMILIES.iter().chain(QUANTIZED) {
            let clauses = family.clause_cases();
            assert!(!clauses.is_empty(), "{} has no clauses", family.op);
            for clause in clauses.into_iter().filter(|clause| !clause.may_be_set_aside) {
                if clause.finish(family.op).unwrap().is_none() {
                    lost.push(format!("{} {}", family.op, clause.describe()));
                }
            }
        }
        assert!(lost.is_empty(), "{lost:#?}");
    }

    /// A check takes this on trust, since it costs several times what the clauses do. A
    /// perturbation may use half the tolerance here: a few fixed cases need less margin than
    /// endless random ones.
    #[test]
    fn differences_confirm_each_clause_about_gradients_and_rounding_cannot_fail_it() {
        let mut lost = Vec::new();
        for family in FAMILIES.iter().chain(QUANTIZED) {
            for clause in
                family.backward_clause_cases().iter().filter(|it| it.is_checked_for_stability())
            {
                let case = clause.finish_backward(family.op).unwrap();
                let stable = case.clone().with_gradients_within(0.5, 0.0).unwrap();
                let kept = stable.map_or(Vec::new(), |stable| stable.watched);
                // The gradient of `k_bias` is all zeros, which no random case is trusted with.
                for name in case.watched.iter().filter(|&it| !kept.contains(it) && *it != "k_bias")
                {
                    lost.push(format!("{name} of {} {}", family.op, clause.describe()));
                }
            }
        }
        assert!(lost.is_empty(), "{lost:#?}");
    }
}
