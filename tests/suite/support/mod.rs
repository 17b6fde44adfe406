//! Inputs, devices and assertions that the tests share.

pub(crate) mod exact;
pub(crate) mod spy;
pub(crate) mod warnings;

use std::sync::LazyLock;

use tensorhal::{
    Context, CpuDriver, DType, Drivers, ErrorKind, Format, Fusions, InstructionSet, Tensor,
};
use tensorhal_conformance::{Array, Case, default_tolerance, present_devices, relative_error};

pub(crate) const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

pub(crate) fn cpu() -> Context {
    tensorhal::open("cpu").unwrap()
}

pub(crate) fn cpu_with(driver: CpuDriver) -> Context {
    Drivers::new().with_cpu(driver).open("cpu").unwrap()
}

/// One for each rank of a group.
pub(crate) fn cpus(count: usize) -> Vec<Context> {
    (0..count).map(|_| cpu_with(CpuDriver::new().with_threads(1))).collect()
}

/// Every device that is present, with the CPU once for each of its instruction sets.
pub(crate) fn devices() -> &'static [Context] {
    static DEVICES: LazyLock<Vec<Context>> = LazyLock::new(|| {
        let sets = InstructionSet::available().into_iter();
        let cpus = sets.map(|set| cpu_with(CpuDriver::new().with_instruction_set(set)));
        let present = present_devices(&Drivers::new()).unwrap();
        cpus.chain(present.into_iter().filter(|context| context.device() != "cpu")).collect()
    });
    &DEVICES
}

/// Every device with all fusions, and with none.
pub(crate) fn contexts() -> impl Iterator<Item = Context> {
    devices().iter().flat_map(|device| {
        [Fusions::all(), Fusions::none()].map(|fusions| device.with_fusions(fusions))
    })
}

/// Values in ±1 that depend only on `salt` and their position.
pub(crate) fn noise(salt: u64) -> impl Iterator<Item = f64> {
    let mut state = salt.wrapping_mul(0x2545_f491_4f6c_dd1d) ^ 0x5bf0_3635;
    std::iter::repeat_with(move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f64 / f64::from(1 << 23) - 1.0
    })
}

pub(crate) fn array(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Array {
    Array::from_values(dtype, shape, values.into_iter().take(shape.iter().product())).unwrap()
}

pub(crate) fn random(dtype: DType, shape: &[usize], salt: u64) -> Array {
    array(dtype, shape, noise(salt))
}

pub(crate) fn random_on(context: &Context, dtype: DType, shape: &[usize], salt: u64) -> Tensor {
    random(dtype, shape, salt).upload(context).unwrap()
}

/// An `f32` tensor that holds 0, 1, 2, …
pub(crate) fn counting(context: &Context, shape: &[usize]) -> Tensor {
    array(DType::F32, shape, (0..).map(f64::from)).upload(context).unwrap()
}

pub(crate) fn integers(context: &Context, values: impl IntoIterator<Item = usize>) -> Tensor {
    let values: Vec<_> = values.into_iter().map(|value| value as i32).collect();
    context.tensor(&[values.len()], &values).unwrap()
}

pub(crate) fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_f32_vec().unwrap()
}

#[track_caller]
pub(crate) fn assert_close(got: &Tensor, want: &Tensor) {
    let [got, want] = [got, want].map(|tensor| Array::download(tensor).unwrap());
    let error = relative_error(&got, &want);
    assert!(error <= default_tolerance(got.dtype()), "error {error}: {got:?} for {want:?}");
}

/// Runs an operation on every device, in both formats, fused and unfused, against the reference.
#[track_caller]
pub(crate) fn assert_matches_reference(
    op: &str,
    attrs: &str,
    inputs: impl IntoIterator<Item = (&'static str, Array)>,
) {
    let case = Case::new(op, attrs, inputs).unwrap().with_reference().unwrap();
    for context in contexts() {
        for format in [Format::Nd, Format::Nz] {
            let verdict = case.replay(&context, format, 0).unwrap().verdict.unwrap();
            let device = &context.info().name;
            let fusions = context.fusions();
            assert!(
                verdict.passed(),
                "{verdict:?} on {device}, {format}, fusion {fusions}, for {case:#?}"
            );
        }
    }
}

/// Asserts that `result` is an error of `kind` whose message has `words` in it.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    result: tensorhal::Result<T>,
    kind: ErrorKind,
    words: &str,
) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
