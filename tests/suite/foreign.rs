//! Memory that is shared with other code, on the CPU. `scripts/check-dlpack` has NumPy at the other
//! end, and `tests/cuda` has streams.

use std::ffi::c_void;
use std::sync::Arc;

use tensorhal::foreign::{Access, Dlpack};
use tensorhal::hal::TensorDesc;
use tensorhal::{Context, DType, ErrorKind, Format, Result, Tensor};

use crate::support::spy::Spy;
use crate::support::*;

/// A buffer that the test and the layer both write to, in turn.
struct Buffer<T> {
    values: Vec<T>,
    first: *mut T,
}

// SAFETY: Each test uses its buffer on one thread.
unsafe impl<T> Send for Buffer<T> {}
// SAFETY: Likewise.
unsafe impl<T> Sync for Buffer<T> {}

impl<T: tensorhal::Element> Buffer<T> {
    fn new(mut values: Vec<T>) -> Arc<Self> {
        let first = values.as_mut_ptr();
        Arc::new(Self { values, first })
    }

    /// `offset` and `strides` count elements.
    fn import(
        self: &Arc<Self>,
        context: &Context,
        (offset, shape, strides): (usize, &[usize], &[usize]),
        access: Access,
    ) -> Result<Tensor> {
        let desc = TensorDesc::strided(T::DTYPE, shape, strides)?;
        assert!(T::DTYPE.bytes_for(offset) + desc.span_bytes() <= size_of_val(&self.values[..]));
        // SAFETY: The span is within the buffer, which the tensor keeps.
        unsafe { context.import_memory(self.first.add(offset).cast(), &desc, access, self.clone()) }
    }

    fn set(&self, at: usize, value: T) {
        assert!(at < self.values.len());
        // SAFETY: It is an element, and the CPU is idle between calls.
        unsafe { self.first.add(at).write(value) }
    }
}

#[test]
fn an_import_copies_nothing_and_is_released_with_its_last_view() {
    let cpu = cpu();
    let buffer = Buffer::new((0..9).map(|it| it as f32).collect());
    let x = buffer.import(&cpu, (1, &[2, 3], &[1, 3]), Access::ReadWrite).unwrap();
    buffer.set(4, -1.0);
    let row = x.slice(0, 1..).unwrap();
    cpu.fill(&row, 0.5).unwrap();
    assert_eq!(floats(&x), [1.0, -1.0, 7.0, 0.5, 0.5, 0.5]);
    assert_eq!(cpu.memory().used_bytes, 0);
    drop(x);
    assert_eq!(Arc::strong_count(&buffer), 2);
    drop(row);
    assert_eq!(
        Arc::into_inner(buffer).unwrap().values,
        [0.0, 1.0, 0.5, 3.0, -1.0, 0.5, 6.0, 7.0, 0.5]
    );
}

#[test]
fn two_imports_of_one_buffer_are_known_to_overlap() {
    let cpu = cpu();
    let buffer = Buffer::new((0..10_000i32).collect());
    let import =
        |strides| buffer.import(&cpu, (0, &[100, 100], strides), Access::ReadWrite).unwrap();
    let x = import(&[100, 1]);
    let transposed = import(&[1, 100]);
    let expected = transposed.to_vec::<i32>().unwrap();
    cpu.assign(&x, &transposed).unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), expected);
}

#[test]
fn shared_indices_are_checked_afresh_on_each_use() {
    let cpu = cpu();
    let buffer = Buffer::new(vec![0i64, 0]);
    let table = counting(&cpu, &[3]);
    let imported = buffer.import(&cpu, (0, &[2], &[1]), Access::ReadWrite).unwrap();
    cpu.fill(&imported, 1.0).unwrap();
    assert_eq!(floats(&cpu.gather(&table, 0, &imported).unwrap()), [1.0; 2]);
    buffer.set(1, 1 << 40);
    assert_refused(cpu.gather(&table, 0, &imported), ErrorKind::InvalidIndex, "at element 1");

    let exported = cpu.tensor(&[2], &[0i64, 1]).unwrap();
    cpu.fill(&through_dlpack(&cpu, &exported, Dlpack::Legacy), 7.0).unwrap();
    assert_refused(cpu.gather(&table, 0, &exported), ErrorKind::InvalidIndex, "7 at element 0");
}

fn through_dlpack(context: &Context, tensor: &Tensor, kind: Dlpack) -> Tensor {
    // SAFETY: The record is new, and both ends are one device.
    unsafe { context.import_dlpack(context.export_dlpack(tensor, kind, None).unwrap(), kind) }
        .unwrap()
}

#[test]
fn an_export_keeps_its_block_from_the_pool_until_the_deleter_is_called() {
    let cpu = cpu();
    for (&dtype, kind) in
        DType::ALL.iter().zip([Dlpack::Versioned, Dlpack::Legacy].into_iter().cycle())
    {
        let x = cpu
            .cast(&counting(&cpu, &[2, 3]), dtype)
            .unwrap()
            .transpose(0, 1)
            .unwrap()
            .slice(0, 1..)
            .unwrap();
        let expected = x.to_bytes().unwrap();
        let back = through_dlpack(&cpu, &x, kind);
        drop(x);
        cpu.zeros(&[2, 3], dtype).unwrap();
        assert_eq!(
            (back.dtype(), back.shape(), back.to_bytes().unwrap()),
            (dtype, &[2, 2][..], expected)
        );
        drop(back);
        assert_eq!(cpu.memory().used_bytes, 0);
    }
    for shape in [&[][..], &[0, 3]] {
        assert_eq!(through_dlpack(&cpu, &counting(&cpu, shape), Dlpack::Versioned).shape(), shape);
    }
}

#[test]
fn what_is_read_only_or_overlaps_itself_is_never_written() {
    let cpu = cpu();
    let buffer = Buffer::new(vec![1.0f32, 2.0, 3.0]);
    let read_only = buffer.import(&cpu, (0, &[3], &[1]), Access::ReadOnly).unwrap();
    let windows = buffer.import(&cpu, (0, &[2, 2], &[1, 1]), Access::ReadWrite).unwrap();
    assert_eq!(floats(&cpu.sum(&windows, 1).unwrap()), [3.0, 5.0]);
    // Its gradient would be written through the same strides.
    assert_refused(cpu.with_tape().1.watch(&windows), ErrorKind::InvalidLayout, "overlap");
    for x in [&read_only, &windows, &through_dlpack(&cpu, &read_only, Dlpack::Versioned)] {
        assert_refused(cpu.fill(x, 0.0), ErrorKind::InvalidLayout, "read-only");
        assert_refused(
            cpu.residual_add(x, x).run_in_place(),
            ErrorKind::InvalidLayout,
            "read-only",
        );
    }
    // SAFETY: Nothing is exported.
    let legacy = unsafe { cpu.export_dlpack(&read_only, Dlpack::Legacy, None) };
    assert_refused(legacy, ErrorKind::InvalidOption, "Versioned");
}

#[test]
fn memory_that_cannot_be_shared_is_refused() {
    let cpu = cpu();
    let (spy, _) = Spy::accepting(|_| true).open();
    let buffer = Buffer::new(vec![0i32; 4]);
    let desc = TensorDesc::contiguous(DType::I32, &[2]).unwrap();
    assert_refused(
        buffer.import(&spy, (0, &[2], &[1]), Access::ReadOnly),
        ErrorKind::Unsupported,
        "transfer",
    );
    let nz = cpu.to_format(&counting(&cpu, &[2, 2]), Format::Nz).unwrap();
    // SAFETY: Nothing is imported or exported.
    unsafe {
        for address in [std::ptr::null(), buffer.first.cast::<c_void>().cast_const().byte_add(2)] {
            let refused = cpu.import_memory(address, &desc, Access::ReadOnly, ());
            assert_refused(refused, ErrorKind::InvalidLayout, "a multiple of 4");
        }
        assert_refused(
            cpu.export_dlpack(&nz, Dlpack::Versioned, None),
            ErrorKind::InvalidLayout,
            "to_format",
        );
        assert_refused(
            spy.export_dlpack(&counting(&spy, &[1]), Dlpack::Legacy, None),
            ErrorKind::Unsupported,
            "transfer",
        );
    }
    assert_eq!(Arc::strong_count(&buffer), 1);
}
