//! A fusion that the device lists must run as a kernel of its own, on a plain case in some type.
//! Otherwise the decomposition would be passing in its name.

use tensorhal::Fusion;

use super::subject::{Judged, Subject};
use super::{CheckReport, Failure};
use crate::generate::{BackwardOptions, CaseBuilder, FLOATS};
use crate::operations::{FAMILIES, Gradients};
use crate::{Case, Result};

pub(super) fn try_each(
    claimed: &[Fusion],
    subject: &mut Subject,
    check: &mut CheckReport,
) -> Result<()> {
    // A custom operation is a program's, so a device has no case of it to run.
    for &fusion in claimed.iter().filter(|&&fusion| fusion != Fusion::Custom) {
        match try_one(fusion, plain_cases(fusion)?, subject) {
            Ok(()) => check.passed += 1,
            Err(failure) => {
                check.failures.push(Failure { name: format!("claims-{fusion}"), ..*failure });
                if subject.is_lost() {
                    break;
                }
            }
        }
    }
    Ok(())
}

fn try_one(fusion: Fusion, cases: Vec<Case>, subject: &mut Subject) -> Judged<()> {
    let declines: Vec<_> =
        cases.into_iter().map(|case| subject.decline_of(case)).collect::<Judged<_>>()?;
    if declines.contains(&None) {
        return Ok(());
    }
    let first = declines.into_iter().flatten().next().unwrap_or_default();
    let reason =
        format!("the device lists the fusion {fusion}, but ran no plain case of it: {first}");
    Err(Box::new(Failure { name: fusion.to_string(), reason, case: None }))
}

/// One case in each float type, of each operation that needs `fusion`.
fn plain_cases(fusion: Fusion) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for family in FAMILIES {
        let is_backward = matches!(family.gradients, Gradients::ByFormula { fusion: Some(it), .. } if it == fusion);
        let variant = family.fusions.iter().position(|&needed| needed == fusion);
        let Some(variant) = variant.or(is_backward.then_some(0)) else { continue };
        for dtype in FLOATS {
            let mut builder = CaseBuilder::typical(dtype);
            let attrs = (family.generate)(&mut builder, variant);
            let call = builder.finish(family.op, &attrs)?;
            if is_backward {
                cases.extend(BackwardOptions::PLAIN.of(&call, &call.outputs_on_cpu()?)?)
            } else {
                cases.push(call)
            }
        }
    }
    Ok(cases)
}
