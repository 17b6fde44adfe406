//! Adding slices, and gathering elements.

use crate::support::*;

#[test]
fn slices_are_added_out_of_order_and_into_the_input_as_well() {
    let cann = Cann::start();
    let add = |dtype, indices: &[f64]| {
        let x = cann.tensor(dtype, &[2], &[0.0, 5.0]);
        let out = cann.blank(dtype, &[2]);
        let indices = cann.input(I32, &[3], indices);
        let source = cann.input(dtype, &[3], &[1.0, 256.0, 1.0]);
        let one = cann.scalar(I64, 1.0);
        let code = run!(cann, "IndexAdd", x.handle, 0_i64, indices, source, one, out.handle);
        if code == 0 { Ok([x, out].map(|tensor| cann.read(tensor))) } else { Err(code) }
    };
    assert_eq!(add(I64, &[0.0, 1.0, 0.0]).unwrap(), [[2.0, 261.0]; 2]);
    assert_eq!(add(F32, &[0.0; 3]).unwrap()[1], [258.0, 5.0]);
    assert_eq!(add(BF16, &[0.0; 3]).unwrap()[1], [256.0, 5.0]);
    assert_eq!(add(F32, &[0.0, -1.0, 0.0]), Err(507035));
}

#[test]
fn each_index_gathers_from_its_own_line() {
    let cann = Cann::start();
    let x = cann.input(F32, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let gather = |axis: i64, dims: &[i64], indices: &[f64]| {
        let out = cann.blank(F32, dims);
        let code = run!(cann, "Gather", x, axis, cann.input(I64, dims, indices), out.handle);
        if code == 0 { Ok(cann.read(out)) } else { Err(code) }
    };
    assert_eq!(gather(-1, &[2, 2], &[2.0, 0.0, 1.0, 1.0]).unwrap(), [3.0, 1.0, 5.0, 5.0]);
    assert_eq!(gather(0, &[1, 2], &[1.0, 0.0]).unwrap(), [4.0, 2.0]);
    assert_eq!(gather(1, &[3, 1], &[0.0; 3]), Err(161002));
    assert_eq!(gather(1, &[2], &[0.0; 2]), Err(161002));
    assert_eq!(gather(1, &[1, 1], &[3.0]), Err(507035));
}

#[test]
fn traffic_counts_the_copies_that_the_vendor_makes() {
    let cann = Cann::start();
    let index = cann.input(I32, &[1], &[0.0]);
    let row = cann.any(F32, &[1, 1]);
    let traffic = |rows: i64| {
        let table = cann.blank(F32, &[2 * rows]);
        [([rows, 1], [1, 1], 0_i64), ([rows, 1], [2, 1], 0), ([1, rows], [rows, 1], 1)].map(
            |(dims, strides, axis)| {
                let target = cann.view(table, &dims, &strides, 0);
                let before = cann.controls.work();
                assert_eq!(run!(cann, "InplaceIndexCopy", target, axis, index, row), 0);
                assert_eq!(run!(cann, "IndexSelect", target, axis, index, row), 0);
                (cann.controls.work() - before).bytes_moved
            },
        )
    };
    let small = traffic(10);
    let large = traffic(20);
    assert_eq!([0, 1, 2].map(|form| (large[form] - small[form]) / 40), [0, 6, 6]);
    assert_eq!(small[0], 24);

    let matrix = cann.blank(F32, &[2, 2]);
    let out = cann.any(F32, &[2, 2]);
    let transposed = cann.view(matrix, &[2, 2], &[1, 2], 0);
    assert_eq!(run!(cann, "Matmul", matrix.handle, transposed, out, 0_i8), 0);
    assert_eq!(run!(cann, "Mul", matrix.handle, transposed, out), 0);
    assert_eq!(["aclnnMatmul", "aclnnMul"].map(|it| cann.controls.bytes_moved_by(it)), [48, 80]);
}
