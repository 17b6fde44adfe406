//! Ownership, order and failure.

use stand_in_cann::{Arrangement, Installer};
use tensorhal::hal::{Driver, Launch, Offer, Op, OpDesc, Region, TensorDesc};
use tensorhal::{DType, ErrorKind, Format, Fusions};
use tensorhal_ascend::AscendDriver;

use crate::accelerator::{
    Attention, assert_two_devices_take_turns, open_run_and_close, while_synchronizing,
};
use crate::{assert_clean, calls_during, npu, on_installation, on_stand_in};

const COSTLY: [&str; 4] =
    ["aclrtMalloc", "aclrtSynchronizeStream", "aclrtMemcpy", "aclrtMemcpyAsync"];

#[test]
fn a_warm_attention_call_neither_allocates_nor_waits() {
    on_stand_in(|cann| {
        for format in [Format::Nd, Format::Nz] {
            for fusions in [Fusions::all(), Fusions::none()] {
                let npu = npu().with_fusions(fusions);
                let attention = Attention::new(&npu, format, 0.0).unwrap();
                attention.run(&npu).unwrap();
                let npu = npu.with_new_counts();
                assert_eq!(calls_during(cann, COSTLY, || attention.run(&npu)), [0; 4]);
                assert_eq!(npu.routes().host, 0);
            }
        }
    });
}

#[test]
fn unfused_dropout_makes_only_its_mask_on_the_host() {
    on_stand_in(|cann| {
        let npu = npu().with_fusions(Fusions::none());
        let attention = Attention::new(&npu, Format::Nz, 0.1).unwrap();
        attention.run(&npu).unwrap();
        let npu = npu.with_new_counts();
        // The seed and the mask are uploaded.
        assert_eq!(calls_during(cann, COSTLY, || attention.run(&npu)), [0, 0, 0, 2]);
        assert_eq!(npu.routes().host, 1);
    });
}

#[test]
fn a_thousand_calls_leak_nothing() {
    on_stand_in(|cann| {
        let npu = npu();
        let attention = Attention::new(&npu, Format::Nz, 0.0).unwrap();
        let first = attention.run(&npu).unwrap().to_bytes().unwrap();
        let live = cann.live();
        (0..1000).for_each(|_| _ = attention.run(&npu).unwrap());
        assert_eq!(attention.run(&npu).unwrap().to_bytes().unwrap(), first);
        assert_eq!((cann.live(), live.descriptors, live.executors), (live, 0, 0));
    });
}

#[test]
fn a_failure_at_each_call_in_turn_leaks_nothing_and_is_never_a_wrong_result() {
    on_stand_in(|cann| {
        // The first call is `aclInit`.
        cann.fail_call(1);
        assert_eq!(open_run_and_close("npu").unwrap_err().kind(), ErrorKind::DeviceAbsent);
        let expected = open_run_and_close("npu").unwrap();
        let mut errors = 0;
        let mut nth = 0;
        loop {
            nth += 1;
            cann.fail_call(nth);
            match open_run_and_close("npu") {
                Ok(result) => assert_eq!(result, expected, "call {nth}"),
                Err(_) => errors += 1,
            }
            let is_beyond_the_last = cann.disarm();
            assert_clean(cann);
            if is_beyond_the_last {
                break;
            }
        }
        // Only a failed release, or an allocation that is tried again, goes unreported.
        assert!(nth > 200 && errors > nth / 2, "{errors} errors in {nth} calls");
    });
}

#[test]
fn an_error_has_the_code_the_message_and_a_hint() {
    let variables = [("STAND_IN_CANN_MEMORY", "1000000")];
    on_installation(Installer::new(Arrangement::Split), &variables, |_| {
        let npu = npu();
        let error = npu.zeros(&[1 << 20], DType::F32).unwrap_err();
        assert_eq!((error.kind(), error.vendor_code()), (ErrorKind::OutOfMemory, Some(207_001)));
        assert!(error.vendor_message().unwrap().contains("aclrtMalloc"), "{error}");
        assert!(error.to_string().contains("the device is out of memory"), "{error}");
        assert_eq!(npu.ones(&[2], DType::F32).unwrap().to_vec::<f32>().unwrap(), [1.0, 1.0]);
    });
}

#[test]
fn a_blocking_context_attributes_a_fault_to_its_operation() {
    on_stand_in(|cann| {
        let npu = npu();
        let x = npu.tensor(&[1], &[1.0f32]).unwrap();
        cann.fault_operator(1);
        npu.exp(&x).unwrap();
        let late = npu.synchronize().unwrap_err();
        assert!(late.to_string().contains("with_blocking"), "{late}");

        cann.fault_operator(1);
        let prompt = npu.with_blocking(true).exp(&x).unwrap_err();
        assert_eq!((prompt.kind(), prompt.operation()), (ErrorKind::DeviceFault, Some("exp")));
        assert!(prompt.to_string().contains("kernel aclnn.f32.unary"), "{prompt}");
    });
}

#[test]
fn a_device_is_never_reset_and_works_when_opened_again() {
    on_stand_in(|cann| {
        assert_eq!(open_run_and_close("npu").unwrap(), open_run_and_close("npu").unwrap());
        assert_eq!(cann.calls_to("aclrtResetDevice"), 0);
    });
}

#[test]
fn two_devices_take_turns_on_one_thread_and_end_on_another() {
    on_installation(Installer::new(Arrangement::Split), &[("STAND_IN_CANN_DEVICES", "2")], |_| {
        assert_two_devices_take_turns("npu");
    });
}

#[test]
fn a_wait_on_another_thread_never_hides_a_launch_from_the_next_download() {
    on_stand_in(|_| {
        let device = AscendDriver::new().open(0).unwrap();
        let fills = [0, 1].map(|value| {
            let flag = TensorDesc::contiguous(DType::Bool, &[1]).unwrap();
            match device.prepare(&OpDesc::new(Op::fill(value.into()), vec![], vec![flag])) {
                Ok(Offer::Kernel(kernel)) => (value, kernel),
                _ => panic!("a fill was declined"),
            }
        });
        let flag = Region::new(device.alloc(1).unwrap(), 0, 1);
        while_synchronizing(&*device, || {
            for (value, fill) in fills.iter().cycle().take(20_000) {
                let mut blocks = Vec::new();
                let mut read = [u8::MAX];
                let mut scratch = |bytes| {
                    blocks.push(device.alloc(bytes)?);
                    Ok(Region::new(blocks[blocks.len() - 1], 0, bytes))
                };
                // SAFETY: The region is live and as described, only this thread launches or
                // transfers, and the scratch is freed after the download has waited.
                unsafe {
                    fill.launch(&mut Launch::new(&[], &[flag], &mut scratch)).unwrap();
                    device.download(flag, &mut read).unwrap();
                    blocks.into_iter().for_each(|block| device.free(block));
                }
                assert_eq!(read, [*value]);
            }
        });
        // SAFETY: The last download has waited for the work on the block.
        unsafe { device.free(flag.memory()) };
    });
}
