//! Small integers that the host uploaded reach a kernel without being read back.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::hal::Op;
use tensorhal::{Context, DType, Result, Seed, Tensor};

use crate::support::spy::{Record, Spy};

/// What a kernel is told of `x`.
fn host_copy_of(x: &Tensor, spy: &Context, record: &Record) -> Option<Vec<u8>> {
    spy.duplicate(x).unwrap();
    record.host_copies.lock().unwrap()[0].clone()
}

fn bytes_of(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn a_kernel_is_given_the_span_of_a_small_integer_upload() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = spy.tensor(&[5], &[1, 2, 3, 4, 5]).unwrap();
    assert_eq!(host_copy_of(&x, &spy, &record), Some(bytes_of(&[1, 2, 3, 4, 5])));
    let view = x.slice(0, 1..).unwrap().step_by(0, 2).unwrap();
    assert_eq!(host_copy_of(&view, &spy, &record), Some(bytes_of(&[2, 3, 4])));

    for unknown in [spy.tensor(&[1], &[1.0f32]), spy.tensor(&[1025], &[0; 1025]), spy.duplicate(&x)]
    {
        assert_eq!(host_copy_of(&unknown.unwrap(), &spy, &record), None);
    }
    assert_eq!(record.downloads.load(Relaxed), 0);
}

#[test]
fn no_write_leaves_a_stale_copy() {
    type Write = fn(&Context, &Tensor) -> Result<()>;
    let writes: [Write; 3] = [
        |on, x| on.fill(&x.slice(0, 1..)?, 9.0),
        |on, x| on.assign(x, &on.tensor(&[2], &[1, 9])?),
        |on, x| on.scatter(x, 0, &on.tensor(&[1], &[1])?, &on.tensor(&[1], &[9])?),
    ];
    // The second device has the host fill and scatter for it, which ends in an upload.
    for device in [Spy::accepting(|_| true), Spy::accepting(|desc| *desc.op() == Op::Copy)] {
        let (spy, record) = device.open();
        for write in writes {
            let x = spy.tensor(&[2], &[1, 2]).unwrap();
            write(&spy, &x).unwrap();
            let copy = host_copy_of(&x, &spy, &record);
            assert!(copy.as_ref().is_none_or(|copy| *copy == bytes_of(&[1, 9])), "{copy:?}");
        }
    }
}

#[test]
fn neither_the_host_route_nor_an_index_check_reads_an_upload_back() {
    let (spy, record) = Spy::accepting(|desc| *desc.op() != Op::RandomUniform).open();
    let table = spy.uniform(&[2], DType::F32, 0.0..1.0, Seed::new(1)).unwrap();
    let indices = spy.tensor(&[2], &[1, 99]).unwrap();
    spy.gather(&table, 0, &indices.slice(0, ..1).unwrap()).unwrap();
    assert_eq!((spy.routes().host, record.downloads.load(Relaxed)), (1, 0));
}
