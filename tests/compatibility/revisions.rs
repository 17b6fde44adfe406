//! A plugin is offered whatever is no newer than its revision. So all that a released header lacks
//! must state a later revision, and all that it has must not.

use tensorhal::hal::signature::{OpKind, Presence, Signature, Slot};
use tensorhal::hal::*;

/// Each operation and each value of an enum, by its name in the header, with its revision.
fn constants() -> Vec<(String, Revision)> {
    let mut constants = Vec::new();
    let mut add = |prefix: &str, name: &str, since: Revision| {
        constants.push((format!("TH_{prefix}_{}", name.to_uppercase()), since));
    };
    macro_rules! add_each {
        ($($prefix:literal: $values:ident),+) => {$(
            $values::ALL.iter().for_each(|value| add($prefix, value.name(), value.since()));
        )+};
    }
    add_each!(
        "DTYPE": DType, "FORMAT": Format, "FUSION": Fusion, "UNARY": UnaryOp, "BINARY": BinaryOp,
        "FUNCTION": MathOp, "REDUCTION": Reduction, "ACTIVATION": Activation, "CAUSAL": Causal,
        "PRECISION": Precision, "QUANTIZATION": Quantization
    );
    add("FORMAT", Format::Quantized.name(), Format::Quantized.since());
    OpKind::ALL.iter().for_each(|kind| add("OP", kind.name(), kind.signature().since));
    constants
}

fn slot_revision(signature: &Signature, slot: &Slot) -> Revision {
    match slot.presence {
        Presence::Required => signature.since,
        Presence::Optional(since) => since.max(signature.since),
    }
}

fn defines(header: &str, constant: &str) -> bool {
    header.contains(&format!(" {constant} = "))
}

#[test]
fn exactly_what_a_plugin_of_0_1_knows_has_a_revision_of_0_1() {
    let header = include_str!("0.1/tensorhal.h");
    for (constant, since) in constants() {
        if constant == "TH_PRECISION_REDUCED" {
            assert_eq!(since, Revision::REDUCED_PRECISION);
        } else if defines(header, &constant) {
            assert_eq!(since, Revision::FIRST, "{constant}");
        } else {
            assert!(since > Revision::REDUCED_PRECISION, "{constant} needs a new revision");
        }
    }

    // That header names no slots. These are the counts for each of its operations, by its code.
    let inputs = [1, 0, 0, 1, 2, 3, 1, 2, 2, 2, 1, 1, 1, 2, 3, 1, 5, 5, 6, 4, 2, 7];
    let outputs = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 1, 1, 1, 1];
    for (kind, (inputs, outputs)) in OpKind::ALL.iter().zip(inputs.into_iter().zip(outputs)) {
        let signature = kind.signature();
        for (slots, count) in [(signature.inputs, inputs), (signature.outputs, outputs)] {
            for (position, slot) in slots.iter().enumerate() {
                let is_new = slot_revision(signature, slot) > Revision::REDUCED_PRECISION;
                assert_eq!(is_new, position >= count, "{} of {}", slot.name, kind.name());
            }
        }
    }
}

#[test]
fn exactly_what_a_plugin_of_0_2_knows_has_a_revision_of_0_2() {
    let header = include_str!("0.2/tensorhal.h");
    let mut constants = constants();
    for kind in OpKind::ALL {
        let signature = kind.signature();
        let operation = kind.name().to_uppercase();
        for (role, slots) in [("IN", signature.inputs), ("OUT", signature.outputs)] {
            constants.extend(slots.iter().map(|slot| {
                (format!("TH_{operation}_{role}_{}", slot.name), slot_revision(signature, slot))
            }));
        }
    }
    for (constant, since) in constants {
        let is_offered = since <= Revision::GRADIENTS;
        assert_eq!(is_offered, defines(header, &constant), "{constant} has revision {since}");
    }
}
