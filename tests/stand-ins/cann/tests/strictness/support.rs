//! A caller of the installed libraries. Each test installs its own, and so has its own state.

use std::ffi::{CStr, c_char};
use std::ptr;

use half::{bf16, f16};
use libloading::Library;
use stand_in_cann::{Arrangement, Controls, Installer};
use tempfile::TempDir;

pub(crate) const F32: i32 = 0;
pub(crate) const F16: i32 = 1;
pub(crate) const I8: i32 = 2;
pub(crate) const I32: i32 = 3;
pub(crate) const U8: i32 = 4;
pub(crate) const I64: i32 = 9;
pub(crate) const F64: i32 = 11;
pub(crate) const BOOL: i32 = 12;
pub(crate) const BF16: i32 = 27;
pub(crate) const I4: i32 = 29;
pub(crate) const NZ: i32 = 29;
pub(crate) const NULL: usize = 0;
pub(crate) const INF: f64 = f64::INFINITY;

/// Calls a function whose parameters have the types of the arguments.
macro_rules! call {
    (@infer $argument:expr) => { _ };
    ($cann:expr, $name:expr $(, $argument:expr)* => $reply:ty) => {{
        let function: extern "C" fn($(call!(@infer $argument)),*) -> $reply = $cann.find($name);
        function($($argument),*)
    }};
    ($cann:expr, $name:expr $(, $argument:expr)*) => { call!($cann, $name $(, $argument)* => i32) };
}

/// Phase 1.
macro_rules! plan {
    ($cann:expr, $operator:expr $(, $argument:expr)+) => {{
        let mut plan = PlannedCall { operator: $operator, bytes: 0, executor: NULL };
        let name = format!("aclnn{}GetWorkspaceSize", plan.operator);
        let code = call!($cann, &name $(, $argument)+, &raw mut plan.bytes, &raw mut plan.executor);
        if code == 0 { Ok(plan) } else { Err(code) }
    }};
}

/// Both phases and a synchronisation. Gives the first code that is not zero.
macro_rules! run {
    ($cann:expr, $($call:expr),+) => {
        plan!($cann, $($call),+).map_or_else(|code| code, |plan| $cann.finish(plan))
    };
}

/// What phase 1 of an operator gives, and phase 2 takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlannedCall {
    pub(crate) operator: &'static str,
    pub(crate) bytes: u64,
    pub(crate) executor: usize,
}

/// A contiguous tensor with its own allocation.
#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    pub(crate) handle: usize,
    pub(crate) address: usize,
    dtype: i32,
    count: usize,
}

pub(crate) struct Cann {
    libraries: Vec<Library>,
    pub(crate) controls: Controls,
    pub(crate) context: usize,
    pub(crate) stream: usize,
    pub(crate) root: TempDir,
}

pub(crate) fn open(root: &TempDir, file: &str) -> Library {
    // SAFETY: the file was just installed, and its constructor only takes a note.
    unsafe { Library::new(root.path().join("lib64").join(file)) }.unwrap()
}

fn encode(dtype: i32, value: f64) -> Vec<u8> {
    match dtype {
        F32 => (value as f32).to_le_bytes().into(),
        F16 => f16::from_f64(value).to_le_bytes().into(),
        BF16 => bf16::from_f64(value).to_le_bytes().into(),
        F64 => value.to_le_bytes().into(),
        I32 => (value as i32).to_le_bytes().into(),
        I64 => (value as i64).to_le_bytes().into(),
        I8 => vec![value as i8 as u8],
        _ => vec![value as u8],
    }
}

fn decode(dtype: i32, bytes: &[u8]) -> f64 {
    match dtype {
        F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
        F64 => f64::from_le_bytes(bytes.try_into().unwrap()),
        I32 => i32::from_le_bytes(bytes.try_into().unwrap()).into(),
        I64 => i64::from_le_bytes(bytes.try_into().unwrap()) as f64,
        _ => bytes[0].into(),
    }
}

impl Cann {
    /// Loaded, with no call made.
    pub(crate) fn load() -> Self {
        Self::load_as(Arrangement::Split)
    }

    fn load_as(arrangement: Arrangement) -> Self {
        let root = tempfile::tempdir().unwrap();
        Installer::new(arrangement).install(&root).unwrap();
        let files: &[&str] = match arrangement {
            Arrangement::Single => &["ascendcl", "nnopbase", "opapi"],
            Arrangement::Split => {
                &["acl_rt", "nnopbase", "opapi_math", "opapi_nn", "opapi_transformer"]
            }
        };
        let files = files.iter().chain(&["hccl"]);
        let libraries = files.map(|file| open(&root, &format!("lib{file}.so"))).collect();
        let controls = Controls::open(&root).unwrap();
        Self { libraries, controls, context: NULL, stream: NULL, root }
    }

    /// Initialised, with a context and a stream on device 0.
    pub(crate) fn start() -> Self {
        Self::start_as(Arrangement::Split)
    }

    pub(crate) fn start_as(arrangement: Arrangement) -> Self {
        let mut cann = Self::load_as(arrangement);
        assert_eq!(call!(cann, "aclInit", NULL), 0);
        (cann.context, cann.stream) = cann.attach(0);
        cann
    }

    /// Makes a context, which becomes current, and a stream in it.
    pub(crate) fn attach(&self, device: i32) -> (usize, usize) {
        let mut context = NULL;
        let mut stream = NULL;
        assert_eq!(call!(self, "aclrtCreateContext", &raw mut context, device), 0);
        assert_eq!(call!(self, "aclrtCreateStream", &raw mut stream), 0);
        (context, stream)
    }

    pub(crate) fn find<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each test passes the types that the vendor's header declares.
        let find = |library: &Library| unsafe { library.get::<F>(name) }.ok().map(|found| *found);
        self.libraries.iter().find_map(find).unwrap()
    }

    pub(crate) fn text(&self, function: &str) -> Option<String> {
        let text = call!(self, function => *const c_char);
        // SAFETY: the library returns null or a NUL-terminated string.
        (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().unwrap().to_owned())
    }

    #[track_caller]
    pub(crate) fn assert_violation(&self, part: &str) {
        let violations = self.controls.take_violations();
        assert!(matches!(&violations[..], [only] if only.contains(part)), "{violations:?}");
    }

    pub(crate) fn try_malloc(&self, bytes: usize) -> Result<usize, i32> {
        let mut address = NULL;
        let code = call!(self, "aclrtMalloc", &raw mut address, bytes, 0);
        if code == 0 { Ok(address) } else { Err(code) }
    }

    pub(crate) fn malloc(&self, bytes: usize) -> usize {
        self.try_malloc(bytes).unwrap()
    }

    pub(crate) fn upload(&self, address: usize, bytes: &[u8]) -> i32 {
        call!(self, "aclrtMemcpy", address, bytes.len(), bytes.as_ptr(), bytes.len(), 1)
    }

    pub(crate) fn tensor(&self, dtype: i32, dims: &[i64], values: &[f64]) -> Tensor {
        let tensor = self.blank(dtype, dims);
        let bytes: Vec<_> = values.iter().flat_map(|&value| encode(dtype, value)).collect();
        assert_eq!((values.len(), self.upload(tensor.address, &bytes)), (tensor.count, 0));
        tensor
    }

    /// The descriptor of a new tensor of `values`.
    pub(crate) fn input(&self, dtype: i32, dims: &[i64], values: &[f64]) -> usize {
        self.tensor(dtype, dims, values).handle
    }

    pub(crate) fn blank(&self, dtype: i32, dims: &[i64]) -> Tensor {
        let count = dims.iter().product::<i64>() as usize;
        let address = self.malloc(count.max(1) * encode(dtype, 0.0).len());
        let strides: Vec<i64> = (1..=dims.len()).map(|i| dims[i..].iter().product()).collect();
        let tensor = Tensor { handle: NULL, address, dtype, count };
        Tensor { handle: self.view(tensor, dims, &strides, 0), ..tensor }
    }

    /// The descriptor of a new tensor whose contents do not matter.
    pub(crate) fn any(&self, dtype: i32, dims: &[i64]) -> usize {
        self.blank(dtype, dims).handle
    }

    pub(crate) fn view(&self, of: Tensor, dims: &[i64], strides: &[i64], offset: i64) -> usize {
        self.describe(of, [dims, strides, &[of.count as i64]], offset, 2)
    }

    pub(crate) fn describe(
        &self,
        of: Tensor,
        shapes: [&[i64]; 3],
        offset: i64,
        format: i32,
    ) -> usize {
        let [dims, strides, storage] = shapes;
        call!(
            self, "aclCreateTensor", dims.as_ptr(), dims.len(), of.dtype, strides.as_ptr(), offset,
            format, storage.as_ptr(), storage.len(), of.address => usize
        )
    }

    pub(crate) fn scalar(&self, dtype: i32, value: f64) -> usize {
        let bytes = encode(dtype, value);
        call!(self, "aclCreateScalar", bytes.as_ptr(), dtype => usize)
    }

    pub(crate) fn array(&self, values: &[i64]) -> usize {
        call!(self, "aclCreateIntArray", ptr::from_ref(values).cast::<i64>(), values.len() => usize)
    }

    /// Reads at once, without waiting.
    pub(crate) fn read(&self, tensor: Tensor) -> Vec<f64> {
        let width = encode(tensor.dtype, 0.0).len();
        let length = tensor.count * width;
        let mut bytes = vec![0_u8; length];
        let code =
            call!(self, "aclrtMemcpy", bytes.as_mut_ptr(), length, tensor.address, length, 2);
        assert_eq!(code, 0);
        bytes.chunks(width).map(|element| decode(tensor.dtype, element)).collect()
    }

    pub(crate) fn launch_with(&self, plan: PlannedCall, workspace: usize, stream: usize) -> i32 {
        let name = format!("aclnn{}", plan.operator);
        call!(self, &name, workspace, plan.bytes, plan.executor, stream)
    }

    pub(crate) fn launch(&self, plan: PlannedCall) -> i32 {
        self.launch_with(plan, self.malloc(plan.bytes as usize), self.stream)
    }

    pub(crate) fn synchronize(&self) -> i32 {
        call!(self, "aclrtSynchronizeStream", self.stream)
    }

    pub(crate) fn finish(&self, plan: PlannedCall) -> i32 {
        match self.launch(plan) {
            0 => self.synchronize(),
            code => code,
        }
    }

    /// An unlaunched negation of `[1, 2]`, with its input and output.
    pub(crate) fn negation(&self) -> (PlannedCall, Tensor, Tensor) {
        let input = self.tensor(F32, &[2], &[1.0, 2.0]);
        let out = self.blank(F32, &[2]);
        (plan!(self, "Neg", input.handle, out.handle).unwrap(), input, out)
    }
}

#[track_caller]
pub(crate) fn assert_close(actual: &[f64], expected: &[f64]) {
    let close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(close && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}
