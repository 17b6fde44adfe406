//! Opening devices by name.

use tensorhal::hal::{Device, Driver};
use tensorhal::{CpuDriver, Drivers, ErrorKind, Result};

/// Two CPUs under another name.
struct Pair(&'static str);

impl Driver for Pair {
    fn name(&self) -> &str {
        self.0
    }

    fn count(&self) -> Result<usize> {
        Ok(2)
    }

    fn open(&self, _index: usize) -> Result<Box<dyn Device>> {
        CpuDriver::new().open(0)
    }
}

#[test]
fn a_registered_driver_is_opened_by_name_and_number() {
    let mut drivers = Drivers::new();
    drivers.register(Pair("pair")).unwrap();
    let opened =
        ["pair", "pair:1", "cpu:0"].map(|name| drivers.open(name).unwrap().device().to_owned());
    assert_eq!(opened, ["pair:0", "pair:1", "cpu"]);
    let listed: Vec<_> = drivers.open_all().into_iter().map(|(name, _)| name).collect();
    assert!(listed[0] == "cpu" && listed.ends_with(&["pair:0".to_owned(), "pair:1".to_owned()]));
}

#[test]
fn a_name_that_clashes_or_cannot_be_typed_is_refused() {
    for name in ["cpu", "npu", "", "a:b"] {
        assert_eq!(
            Drivers::new().register(Pair(name)).unwrap_err().kind(),
            ErrorKind::InvalidOption
        );
    }
}

#[test]
fn a_program_may_still_call_its_own_driver_vulkan() {
    let mut drivers = Drivers::new();
    drivers.register(Pair("vulkan")).unwrap();
    assert!(drivers.open("vulkan:1").unwrap().info().name.contains("CPU"));
    assert_eq!(drivers.register(Pair("vulkan")).unwrap_err().kind(), ErrorKind::InvalidOption);
}

#[test]
fn a_missing_device_is_named() {
    for name in ["gpu", "cpu:1", "cpu:x", "cpu:", "npu:99", "cuda:-1"] {
        let error = tensorhal::open(name).unwrap_err();
        assert!(
            error.kind() == ErrorKind::DeviceAbsent && error.to_string().contains(name),
            "{error}"
        );
    }
}
