//! Which devices are present, and which of them `TENSORHAL_REQUIRE` requires.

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

/// Whether `device` is one of `names`, taking `cuda` and `cuda:0` as the same.
pub(crate) fn is_among(names: &[String], device: &str) -> bool {
    names.iter().any(|name| name.trim_end_matches(":0") == device.trim_end_matches(":0"))
}

/// Makes a software driver absent from a test of every device, unless `TENSORHAL_REQUIRE` names it.
/// It is slow, and its pass would be taken for that of a GPU.
pub fn skip_software_device(context: Context) -> tensorhal::Result<Context> {
    if !context.info().is_software || is_among(&required_names(), context.device()) {
        return Ok(context);
    }
    let name = &context.info().name;
    let reason = format!("{name} is tested only if it is asked for, or {REQUIRE} names it");
    Err(tensorhal::Error::new(ErrorKind::DeviceAbsent, reason))
}

/// Every device that opens, for a test that should run on all of them.
///
/// Each absent one is reported with its reason on standard error, where a test harness does not
/// capture it. Absence is an error for the devices named in `TENSORHAL_REQUIRE`, such as
/// `npu,cuda:1`. Set that on a machine that has the hardware, where passing on the CPU alone would
/// prove nothing. A software driver counts as absent unless it is named there.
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
        match opened.and_then(skip_software_device) {
            Ok(context) => present.push(context),
            // A device that is there and fails to open is not absent.
            Err(reason) if reason.kind() != ErrorKind::DeviceAbsent => return Err(reason.into()),
            // There is nowhere left to report a failure to write to standard error.
            Err(reason) => _ = writeln!(std::io::stderr(), "{name} is absent: {reason}"),
        }
    }
    Ok(present)
}
