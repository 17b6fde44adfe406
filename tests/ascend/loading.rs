//! Finding CANN, in each arrangement, and saying why when it cannot be used.

use std::fs;
use std::path::Path;
use std::process::Command;

use stand_in_cann::{Arrangement, Installer};
use tensorhal::hal::Driver;
use tensorhal::{DType, Drivers, ErrorKind, Fusion, Route};
use tensorhal_ascend::AscendDriver;
use tensorhal_conformance::{Kit, present_devices};

use crate::accelerator::{assert_absent, in_own_process, own_folder, random};
use crate::warnings::Warnings;
use crate::{npu, on_installation, on_stand_in, with_setting};

fn without_variables(child: &mut Command) -> &mut Command {
    child
        .env_remove("ASCEND_HOME_PATH")
        .env_remove("ASCEND_TOOLKIT_HOME")
        .env_remove("LD_LIBRARY_PATH")
}

fn install(root: &Path) {
    Installer::new(Arrangement::Split).install(root).unwrap();
}

fn assert_conforms() {
    assert!(npu().info().fusions.contains(Fusion::Rope));
    let operations = Kit::check_names().filter(|&name| name != "hard_cases");
    let kit = Kit::default().with_seed(8).with_cases(3).without_clauses().with_checks(operations);
    let report = kit.check(&Drivers::new(), "npu").unwrap();
    assert!(report.conforms() && report.passed > 100, "{report}");
}

#[test]
fn the_single_library_of_8_1_conforms() {
    on_installation(Installer::new(Arrangement::Single), &[], |_| assert_conforms());
}

#[test]
fn the_split_libraries_conform_and_leave_the_retired_one_alone() {
    on_installation(Installer::new(Arrangement::Split), &[], |_| assert_conforms());
}

#[test]
fn a_partial_set_of_split_libraries_gives_way_to_the_single_one() {
    on_stand_in(|_| {
        let remove = |name| fs::remove_file(own_folder().join("lib64").join(name)).unwrap();
        remove("libopapi_math.so");
        remove("libopapi_nn.so");
        let npu = npu();
        let x = random(&npu, DType::F32, &[2, 2]);
        npu.matmul(&npu.add(&x, &x).unwrap(), &x).unwrap();
        assert_eq!(npu.routes().to_string(), "2 native");
    });
}

#[test]
fn an_optional_library_may_fail_to_open() {
    on_stand_in(|_| {
        let warnings = Warnings::collect();
        fs::write(own_folder().join("lib64/libopapi_legacy.so"), "cut").unwrap();
        assert!(npu().info().fusions.contains(Fusion::Attention));
        assert_eq!(warnings.containing("libopapi_legacy.so"), 1);
    });
}

#[test]
fn an_installation_without_the_basic_operators_is_absent() {
    on_installation(Installer::new(Arrangement::Split).without("Add"), &[], |_| {
        assert_absent("npu", &["no aclnnAdd", "ops package"]);
    });
}

#[test]
fn a_required_device_fails_a_check_that_it_leaves_to_the_host() {
    let installer = Installer::new(Arrangement::Split).without("IndexSelect");
    on_installation(installer, &[("TENSORHAL_REQUIRE", "npu")], |_| {
        let conforms = |kit: Kit, check| {
            kit.with_cases(4).with_checks([check]).check(&Drivers::new(), "npu").unwrap().conforms()
        };
        assert!(!conforms(Kit::from_env().unwrap(), "gather"));
        assert!(conforms(Kit::from_env().unwrap(), "uniform"));
        assert!(conforms(Kit::default(), "gather"));
    });
}

#[test]
fn a_card_that_does_not_start_is_absent_and_the_others_are_tested() {
    let variables = [
        ("STAND_IN_CANN_DEVICES", "3"),
        ("STAND_IN_CANN_BROKEN_DEVICE", "1"),
        ("TENSORHAL_REQUIRE", "npu"),
    ];
    on_installation(Installer::new(Arrangement::Split), &variables, |_| {
        assert_absent("npu:1", &["507033", "ASCEND_RT_VISIBLE_DEVICES"]);
        let present = present_devices(&Drivers::new()).unwrap();
        let npus = present.iter().map(|it| it.device()).filter(|name| name.starts_with("npu"));
        assert_eq!(npus.collect::<Vec<_>>(), ["npu:0", "npu:2"]);
    });
}

#[test]
fn a_missing_operator_is_declined_by_name() {
    let installer = Installer::new(Arrangement::Split).without("FlashAttentionScoreV2");
    on_installation(installer.without("Sqrt"), &[], |_| {
        let npu = npu();
        assert!(!npu.info().fusions.contains(Fusion::Attention));
        let q = random(&npu, DType::F16, &[1, 2, 3, 16]);
        npu.attention(&q, &q, &q).run().unwrap();
        let root = npu.sqrt(&npu.tensor(&[1], &[9.0f32]).unwrap()).unwrap();
        assert_eq!(root.to_vec::<f32>().unwrap(), [3.0]);
        let declines: Vec<_> =
            npu.declines().iter().map(|it| (it.route, it.reason.to_string())).collect();
        let missing = |route, name| (route, format!("this CANN release has no aclnn{name}"));
        assert_eq!(
            declines,
            [missing(Route::Decomposed, "FlashAttentionScoreV2"), missing(Route::Host, "Sqrt")]
        );
    });
}

#[test]
fn the_toolkit_variable_is_followed() {
    let settings = |child: &mut Command| {
        install(&own_folder());
        without_variables(child).env("ASCEND_TOOLKIT_HOME", own_folder());
    };
    in_own_process(settings, || assert_eq!(npu().info().name, "Ascend910B4 (stand-in)"));
}

#[test]
fn the_library_path_is_searched() {
    let settings = |child: &mut Command| {
        install(&own_folder());
        without_variables(child).env("LD_LIBRARY_PATH", own_folder().join("lib64"));
    };
    in_own_process(settings, || assert_eq!(npu().info().name, "Ascend910B4 (stand-in)"));
}

#[test]
fn a_root_without_cann_is_named() {
    in_own_process(
        |child| _ = child.env("ASCEND_HOME_PATH", own_folder()),
        || {
            assert_absent(
                "npu",
                &["ASCEND_HOME_PATH", own_folder().to_str().unwrap(), "libascendcl.so"],
            )
        },
    );
}

#[test]
fn a_runtime_without_operators_or_that_cannot_load_is_explained() {
    in_own_process(
        |child| _ = child.env("ASCEND_HOME_PATH", own_folder()),
        || {
            let folder = own_folder().join("lib64");
            _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("libascendcl.so"), "cut").unwrap();
            assert_absent("npu", &["no operators", "ops package"]);
            fs::write(folder.join("libopapi.so"), "cut").unwrap();
            assert_absent("npu", &["libascendcl.so", "file too short", "set_env.sh"]);
        },
    );
}

#[test]
fn a_host_without_a_card_is_explained() {
    let variables = [("STAND_IN_CANN_DEVICES", "0")];
    on_installation(Installer::new(Arrangement::Split), &variables, |_| {
        assert_absent("npu", &["npu-smi"])
    });
}

#[test]
fn an_unsupported_soc_is_refused_by_name() {
    with_setting("STAND_IN_CANN_SOC", "Ascend310P3", |_| {
        assert_absent("npu", &["910B or 910C", "Ascend310P3"]);
    });
}

#[test]
fn a_device_beyond_the_last_is_absent() {
    on_stand_in(|_| {
        let driver = AscendDriver::new();
        for index in [driver.count().unwrap(), usize::MAX] {
            assert_eq!(driver.open(index).err().unwrap().kind(), ErrorKind::DeviceAbsent);
        }
    });
}
