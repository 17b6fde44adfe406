//! Ties the reference to PyTorch, through the results that `anchors/make.py` saved.

use std::collections::BTreeSet;

use tensorhal_conformance::{Case, Kit, relative_error};

/// Both sides are `f64` results rounded to `f32`, so they differ by one rounding at most.
const ALLOWED: f64 = 1.2e-7;

#[test]
fn the_reference_gives_what_pytorch_gives_for_every_operation_that_pytorch_has() {
    let mut anchored = BTreeSet::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/anchors/cases")).unwrap() {
        let path = entry.unwrap().path();
        let stored = Case::load(&path).unwrap();
        let tensors = stored.tensors().map(|(name, array)| (name, array.clone()));
        let (expected, inputs): (Vec<_>, Vec<_>) =
            tensors.partition(|(name, _)| name.starts_with("expected."));
        let ours =
            Case::new(stored.op(), stored.attrs(), inputs).unwrap().with_reference().unwrap();
        for (name, want) in expected {
            let error = relative_error(ours.tensor(name).unwrap(), &want);
            assert!(error <= ALLOWED, "{name} of {path:?} is off by {error}");
            anchored.insert(stored.op().to_owned());
        }
    }
    // Random123's known answer anchors the first two instead, and the rest are not operations.
    let others: Vec<_> = Kit::check_names().filter(|name| !anchored.contains(*name)).collect();
    assert_eq!(others, ["uniform", "dropout", "hard_cases", "claimed_fusions", "sequences"]);
}
