//! A bad index is an error from the call that was given it, without needless waiting.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::{DType, ErrorKind, Result, Tensor};

use crate::support::spy::Spy;
use crate::support::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>) {
    assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidIndex);
}

#[test]
fn every_kind_of_index_is_checked_on_every_route() {
    let (host_only, _) = Spy::accepting(|_| false).open();
    for context in contexts().chain([host_only]) {
        let table = counting(&context, &[3, 2]);
        let x = counting(&context, &[1, 1, 2, 4]);
        for bad in [-1, 3, i64::MAX, i64::MIN] {
            let indices = context.tensor(&[2], &[0, bad]).unwrap();
            assert_refused(context.gather(&table, 0, &indices));
            assert_refused(context.gather(&table.slice(1, ..0).unwrap(), 0, &indices));
            assert_refused(context.scatter(
                &table,
                0,
                &indices,
                &context.ones(&[2, 2], DType::F32).unwrap(),
            ));
            assert_refused(context.rope(&x, &table, &table, &indices.unsqueeze(0).unwrap()).run());
            assert_refused(
                context.attention(&x, &x, &x).key_lengths(&indices.slice(0, 1..).unwrap()).run(),
            );
        }
        assert_refused(context.gather(
            &table.slice(0, ..0).unwrap(),
            0,
            &context.tensor(&[1], &[0]).unwrap(),
        ));
        assert_eq!(floats(&table), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    }
}

#[test]
fn indices_of_a_known_range_are_not_read_back() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let table = counting(&spy, &[5, 5]);
    let uploaded = spy.tensor(&[2], &[0, 2]).unwrap();
    let known = [
        spy.argmax(&table, 1),
        spy.arange(2..5),
        spy.add(&uploaded, &uploaded),
        spy.cast(&uploaded, DType::I64),
        spy.concatenate(&[&uploaded, &spy.full(&[1], DType::I32, 4.0).unwrap()], 0),
    ];
    for indices in known {
        spy.gather(&table, 0, &indices.unwrap()).unwrap();
    }
    assert_eq!(record.downloads.load(Relaxed), 0);

    let unknown = spy.cast(&counting(&spy, &[5]), DType::I32).unwrap();
    spy.gather(&table, 0, &unknown).unwrap();
    assert_eq!(record.downloads.load(Relaxed), 1);
}

#[test]
fn only_the_viewed_elements_count() {
    let cpu = cpu();
    let indices = cpu.tensor(&[4], &[1, 99, 0, -99]).unwrap().step_by(0, 2).unwrap();
    let table = counting(&cpu, &[2]);
    cpu.scatter(&table, 0, &indices, &counting(&cpu, &[2])).unwrap();
    assert_eq!(floats(&table), [1.0, 0.0]);
}

#[test]
fn no_write_or_overflow_lets_a_bad_index_pass_the_check() {
    let cpu = cpu();
    let table = counting(&cpu, &[4]);
    let first = cpu.tensor(&[1], &[0]).unwrap();
    let bad = cpu.tensor(&[1], &[4]).unwrap();
    type Write<'a> = &'a dyn Fn(&Tensor) -> Result<()>;
    let writes: [Write<'_>; 4] = [
        &|x| cpu.fill(&x.slice(0, 1..)?, 4.0),
        &|x| cpu.assign(&x.slice(0, ..1)?, &bad),
        &|x| cpu.scatter(x, 0, &first, &bad),
        &|x| cpu.assign(x, &cpu.full(&[2], DType::F32, -1.0)?),
    ];
    for write in writes {
        let indices = cpu.tensor(&[2], &[0, 1]).unwrap();
        write(&indices.clone()).unwrap();
        assert_refused(cpu.gather(&table, 0, &indices));
    }
    // The exact sum would be capped to 3, but the wrapped one is negative.
    let wrapped = cpu.add_scalar(&cpu.tensor(&[1], &[i32::MAX]).unwrap(), 1.0).unwrap();
    assert_refused(cpu.gather(
        &table,
        0,
        &cpu.minimum(&wrapped, &cpu.tensor(&[1], &[3]).unwrap()).unwrap(),
    ));
}
