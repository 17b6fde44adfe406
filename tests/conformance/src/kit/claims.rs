//! A fusion that the device lists must run as a kernel of its own, on a plain case in some type.
//! Otherwise the decomposition would be passing in its name.

use tensorhal::Fusion;

use super::subject::Subject;
use super::{CheckReport, Failure};
use crate::generate::{Draft, FAMILIES, FLOATS};
use crate::{Case, Result};

pub(super) fn try_each(
    claimed: &[Fusion],
    subject: &mut Subject,
    check: &mut CheckReport,
) -> Result<()> {
    for &fusion in claimed {
        let cases = plain_cases(fusion)?;
        let declines: Vec<_> = cases.iter().filter_map(|case| subject.decline_of(case)).collect();
        if declines.len() < cases.len() {
            check.passed += 1;
        } else {
            let first = declines.first().map_or("", String::as_str);
            let reason = format!(
                "the device lists the fusion {fusion}, but ran no plain case of it: {first}"
            );
            check.failures.push(Failure { name: format!("claims-{fusion}"), reason, case: None });
        }
    }
    Ok(())
}

/// One case in each float type, of each operation that needs `fusion`.
fn plain_cases(fusion: Fusion) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for family in &FAMILIES {
        let Some(variant) = family.fusions.iter().position(|&needed| needed == fusion) else {
            continue;
        };
        for dtype in FLOATS {
            let mut draft = Draft::typical(dtype);
            let attrs = (family.generate)(&mut draft, variant);
            cases.push(draft.finish(family.op, &attrs)?);
        }
    }
    Ok(cases)
}
