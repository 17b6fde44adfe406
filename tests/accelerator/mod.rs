//! What the tests of the two accelerators share.

pub(crate) mod collectives;
pub(crate) mod groups;
pub(crate) mod llama;
pub(crate) mod training;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use tensorhal::hal::Device;
use tensorhal::layers::MultiheadAttention;
use tensorhal::{Context, DType, ErrorKind, Format, Generator, Precision, Result, Tensor};
use tensorhal_conformance::{Array, default_tolerance, relative_error};

const IS_CHILD: &str = "TENSORHAL_TEST_CHILD";

/// Runs the calling test again in a process of its own, with the variables from `settings`, and
/// there runs `body`. A vendor's library is loaded once for a process, and its counters are global.
pub(crate) fn in_own_process(settings: impl FnOnce(&mut Command), body: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return body();
    }
    // Under emulation, the test binary can only be started through Cargo's runner.
    let architecture = env::consts::ARCH.to_uppercase();
    let runner = env::var(format!("CARGO_TARGET_{architecture}_UNKNOWN_LINUX_GNU_RUNNER"));
    let runner = runner.unwrap_or_default();
    let program = env::current_exe().unwrap();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_os_str()]);
    let mut child = Command::new(words.next().unwrap());
    child.args(words).args(["--include-ignored", "--exact", thread::current().name().unwrap()]);
    child.env(IS_CHILD, "1");
    settings(&mut child);
    let output = child.output().unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && report.contains("ok. 1 passed"), "{report}\n{errors}");
}

/// A folder that only the calling test uses.
pub(crate) fn own_folder() -> PathBuf {
    let test = thread::current().name().unwrap().replace("::", "-");
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME")).join(test)
}

#[track_caller]
pub(crate) fn assert_absent(device: &str, words: &[&str]) {
    let error = tensorhal::open(device).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceAbsent, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in {error}");
}

#[track_caller]
pub(crate) fn assert_agrees_with_the_cpu(
    device: &Context,
    work: impl Fn(&Context) -> Result<Tensor>,
) {
    let cpu = tensorhal::open("cpu").unwrap();
    let [got, want] = [device, &cpu].map(|on| Array::download(&work(on).unwrap()).unwrap());
    let error = relative_error(&got, &want);
    assert!(error <= default_tolerance(got.dtype()), "error {error} in {got:?}");
}

/// Shows that `f32` inputs are rounded to TF32 or HF32 at reduced precision, and only then.
pub(crate) fn assert_f32_is_rounded_only_on_request(device: &Context) {
    let fine = 1.0 + 2f32.powi(-20);
    // With fewer rows, CUDA's own kernel would keep every bit at either precision.
    let a = device.tensor(&[65, 2], &[fine, 0.0].repeat(65)).unwrap();
    let b = device.tensor(&[1, 2], &[1.0f32, 1.0]).unwrap();
    let products = [Precision::Full, Precision::Reduced].map(|precision| {
        device.with_precision(precision).linear(&a, &b).run().unwrap().to_vec::<f32>().unwrap()
    });
    assert_eq!(products, [[fine; 65], [1.0; 65]]);
}

/// Opens a device, works on it and closes it again.
pub(crate) fn open_run_and_close(device: &str) -> Result<Vec<u8>> {
    let device = tensorhal::open(device)?;
    let x = device.to_format(&device.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?, Format::Nz)?;
    let x = device.cast(&device.matmul(&x, &x)?, DType::F16)?.reshape(&[1, 1, 2, 2])?;
    device.attention(&x, &x, &x).mask(&x).run()?.to_bytes()
}

/// Work on devices 0 and 1 of `driver` alternates on this thread, and is read on another.
pub(crate) fn assert_two_devices_take_turns(driver: &str) {
    let [first, second] = [0, 1].map(|card| tensorhal::open(&format!("{driver}:{card}")).unwrap());
    assert_absent(&format!("{driver}:2"), &["below 2"]);
    let x = first.tensor(&[1, 2], &[1.0f32, 2.0]).unwrap();
    let y = second.transfer(&first.add(&x, &x).unwrap()).unwrap();
    let x = first.neg(&x).unwrap();
    let y = second.linear(&y, &y).run().unwrap();
    drop((first, second));
    let read = thread::spawn(move || [x, y].map(|tensor| tensor.to_vec::<f32>().unwrap()));
    assert_eq!(read.join().unwrap(), [vec![-1.0, -2.0], vec![20.0]]);
}

/// Runs `work` while another thread keeps waiting for `device`, which safe code may do at any time.
pub(crate) fn while_synchronizing(device: &dyn Device, work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            device.synchronize().unwrap();
        }
    });
}

pub(crate) fn random(context: &Context, dtype: DType, shape: &[usize]) -> Tensor {
    let count = shape.iter().product();
    let values: Vec<_> = (0..count).map(|at| (at as f32 * 0.7 + count as f32).sin()).collect();
    context.cast(&context.tensor(shape, &values).unwrap(), dtype).unwrap()
}

/// The attention test at a small size.
pub(crate) struct Attention {
    layer: MultiheadAttention,
    /// The query, the key, the value and the mask.
    inputs: Vec<Tensor>,
}

impl Attention {
    pub(crate) fn new(context: &Context, format: Format, dropout: f64) -> Result<Self> {
        let mut generator = Generator::new(1);
        let builder = MultiheadAttention::builder(64, 2).dtype(DType::F16).dropout(dropout);
        let mut layer = builder.build(context, &mut generator)?;
        layer.set_training(true);
        let shapes: [&[usize]; 4] = [&[32, 64], &[32, 64], &[32, 64], &[2, 2, 16, 16]];
        let inputs = shapes.into_iter().map(|shape| {
            let values = context.uniform(shape, DType::F16, -1.0..1.0, generator.next_seed())?;
            context.to_format(&values, format)
        });
        Ok(Self { layer, inputs: inputs.collect::<Result<_>>()? })
    }

    pub(crate) fn run(&self, context: &Context) -> Result<Tensor> {
        let [query, key, value, mask] = &self.inputs[..] else { unreachable!() };
        self.layer.call(context, query, key, value).batch(2).mask(mask).run()
    }
}
