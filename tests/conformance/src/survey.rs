//! Which devices are there, and which of them must be.

use std::io::Write;

use tensorhal::{Context, Drivers, ErrorKind};

use crate::Result;

pub(crate) const REQUIRE: &str = "TENSORHAL_REQUIRE";

/// The devices that `TENSORHAL_REQUIRE` names.
pub(crate) fn required_names() -> Vec<String> {
    let list = std::env::var_os(REQUIRE).unwrap_or_default();
    let list = list.to_string_lossy();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// Fails unless every device named in `TENSORHAL_REQUIRE`, such as `npu,cuda:1`, opens.
pub fn check_required(drivers: &Drivers) -> Result<()> {
    for name in required_names() {
        drivers.open(&name).map_err(|reason| {
            let problem = format!("{REQUIRE} asks for {name}, which is absent: {reason}");
            tensorhal::Error::new(ErrorKind::DeviceAbsent, problem)
        })?;
    }
    Ok(())
}

/// Every device that opens, for a test that should run on all of them.
///
/// Each absent one is reported with its reason on standard error, where a test harness does not
/// capture it. Absence is an error for the devices named in `TENSORHAL_REQUIRE`, such as
/// `npu,cuda:1`. Set that on a machine that has the hardware, where passing on the CPU alone would
/// be a false comfort.
///
/// ```
/// let devices = tensorhal_conformance::present_devices(&tensorhal::Drivers::new())?;
/// assert_eq!(devices[0].device(), "cpu");
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub fn present_devices(drivers: &Drivers) -> Result<Vec<Context>> {
    check_required(drivers)?;
    let mut present = Vec::new();
    for (name, opened) in drivers.open_all() {
        match opened {
            Ok(context) => present.push(context),
            // A device that is there and fails to open is not absent.
            Err(reason) if reason.kind() != ErrorKind::DeviceAbsent => return Err(reason.into()),
            // There is nowhere left to report a failure to write to standard error.
            Err(reason) => _ = writeln!(std::io::stderr(), "{name} is absent: {reason}"),
        }
    }
    Ok(present)
}
