//! Uploads, which go through pinned memory on the stream while it has room.

use crate::{calls_during, copy_of, npu, on_stand_in};

const COPIES: [&str; 3] = ["aclrtMemcpyAsync", "aclrtMemcpy", "aclrtSynchronizeStream"];

#[test]
fn small_uploads_wait_for_nothing_and_stay_in_order() {
    on_stand_in(|cann| {
        let npu = npu();
        let x = npu.tensor(&[1], &[0]).unwrap();
        let mut copies = Vec::new();
        let write_each = || {
            (1..=3).try_for_each(|value| {
                npu.write(&x, &[value])?;
                copy_of(&npu, &x).map(|copy| copies.push(copy))
            })
        };
        assert_eq!(calls_during(cann, COPIES, write_each), [3, 0, 0]);
        assert_eq!(
            Vec::from_iter(copies.iter().map(|it| it.to_vec::<i32>().unwrap()[0])),
            [1, 2, 3]
        );
    });
}

#[test]
fn uploads_that_do_not_fit_in_pinned_memory_wait_and_are_still_right() {
    on_stand_in(|cann| {
        let npu = npu();
        // Two fifths of the pinned memory, three times over, and then more than all of it.
        let values = [(1, 100_000), (2, 100_000), (3, 100_000), (4, 300_000)]
            .map(|(value, count)| vec![value; count]);
        let mut tensors = Vec::new();
        let upload_each = || {
            values
                .iter()
                .try_for_each(|values| npu.tensor(&[values.len()], values).map(|x| tensors.push(x)))
        };
        assert_eq!(calls_during(cann, COPIES, upload_each), [3, 1, 2]);
        assert!(tensors.iter().map(|it| it.to_vec::<i32>().unwrap()).eq(values));

        let pair = npu.tensor(&[2], &[1, 2]).unwrap();
        npu.write(&pair.slice(0, 1..).unwrap(), &[7]).unwrap();
        assert_eq!(pair.to_vec::<i32>().unwrap(), [1, 7]);
    });
}
