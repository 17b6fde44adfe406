//! What collectives must give on any devices, whatever runs them.

use tensorhal::group::Group;
use tensorhal::{Context, DType, Format, Result, Tensor};

/// Small whole numbers, which every type holds and adds exactly.
fn of_rank(rank: usize) -> impl Iterator<Item = f32> + Clone {
    (0..6).map(move |at| (at + 7 * rank) as f32)
}

/// `[2, 3]`, and not contiguous.
fn local_input(context: &Context, group: &Group, dtype: DType) -> Result<Tensor> {
    let values = context.tensor(&[2, 3], &Vec::from_iter(of_rank(group.rank())))?;
    context.contiguous(&context.cast(&values, dtype)?.transpose(0, 1)?)?.transpose(0, 1)
}

pub(crate) fn assert_collectives_are_right(contexts: &[Context], engine: &str) {
    let size = contexts.len();
    let last = contexts.len() - 1;
    let sums = Vec::from_iter(of_rank(0).map(|at| size as f32 * (at + 3.5 * last as f32)));
    let by_rows = Vec::from_iter((0..size).flat_map(of_rank));
    let row_of_each =
        |row: usize| (0..size).flat_map(move |rank| of_rank(rank).skip(3 * row).take(3));
    let by_columns = Vec::from_iter((0..2).flat_map(row_of_each));
    let check = |context: &Context, group: &Group| -> Result<()> {
        assert_eq!((group.engine(), group.size()), (engine, size));
        for dtype in [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64] {
            let x = local_input(context, group, dtype)?;
            for (y, shape, want) in [
                (context.all_reduce(group, &x)?, [2, 3], &sums),
                (context.all_gather(group, &x, 0)?, [2 * size, 3], &by_rows),
                (context.all_gather(group, &x, -1)?, [2, 3 * size], &by_columns),
                (context.broadcast(group, &x, last)?, [2, 3], &of_rank(last).collect()),
            ] {
                assert_eq!((y.dtype(), y.shape(), &y.to_f32_vec()?), (dtype, &shape[..], want));
            }
        }
        let in_nz = context.to_format(&local_input(context, group, DType::F16)?, Format::Nz)?;
        assert_eq!(context.all_reduce(group, &in_nz)?.to_f32_vec()?, sums);
        let flags = context.all_gather(group, &context.tensor(&[1], &[group.rank() == 0])?, 0)?;
        assert!(flags.to_vec::<bool>()?.into_iter().eq((0..size).map(|rank| rank == 0)));
        let empty = context.all_gather(group, &context.zeros(&[0, 3], DType::F32)?, 1)?;
        assert_eq!(empty.shape(), [0, 3 * size]);
        assert_eq!(group.share(last, &[group.rank() as u8])?, [last as u8]);
        Ok(())
    };
    Group::on_threads(contexts, check).unwrap();
}

/// `is_native` is whether the devices must record the graph as one of their own.
pub(crate) fn assert_replays_are_right(contexts: &[Context], is_native: bool) {
    let check = |context: &Context, group: &Group| -> Result<()> {
        let x = context.zeros(&[1], DType::F32)?;
        let (mut graph, y) = context.capture(|context| {
            let sum = context.all_reduce(group, &context.add(&x, &x)?)?;
            let first = context.broadcast(group, &x, 0)?;
            context.all_gather(group, &context.add(&context.add(&sum, &first)?, &x)?, 0)
        })?;
        assert_eq!(graph.is_native(), is_native);
        for scale in [1.0, 10.0] {
            let of_rank = |rank: usize| scale * (rank + 1) as f32;
            context.write(&x, &[of_rank(group.rank())])?;
            graph.replay()?;
            let shared = 2.0 * (0..group.size()).map(of_rank).sum::<f32>() + of_rank(0);
            let want = (0..group.size()).map(|rank| shared + of_rank(rank));
            assert_eq!(y.to_vec::<f32>()?, Vec::from_iter(want));
        }
        Ok(())
    };
    Group::on_threads(contexts, check).unwrap();
}
