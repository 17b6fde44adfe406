//! The clauses of quantised weights: each scheme in each float type.

use tensorhal::{Activation, Precision};

use super::prelude::*;
use crate::block_format::BlockFormat;
use crate::generate::Filling::{self, *};

/// Each scheme in each type, with an index that spreads over them the cases that need not run in
/// every one.
fn kinds() -> impl Iterator<Item = (usize, BlockFormat, DType)> {
    let kinds = BlockFormat::ALL.into_iter().flat_map(|blocks| FLOATS.map(|dtype| (blocks, dtype)));
    kinds.enumerate().map(|(turn, (blocks, dtype))| (turn, blocks, dtype))
}

/// At least `depth`, in whole blocks.
fn filled(blocks: BlockFormat, depth: usize) -> usize {
    depth.next_multiple_of(blocks.elements)
}

const FILLINGS: [(Filling, &str); 4] = [
    (SomeZeroScales, "scales of either sign, and of 0"),
    (SubnormalScales, "subnormal scales"),
    (HugeScales, "the largest scales"),
    (Extremes, "the least and greatest numbers"),
];

pub(crate) fn pack(list: &mut Vec<ClauseCase>) {
    for (_, blocks, dtype) in kinds() {
        for shape in [[1, blocks.elements], [37, 3 * blocks.elements]] {
            let case = ClauseCase::new(json!({})).blocks("x", dtype, shape, blocks, AnyBits);
            list.push(case.exact().about("packing and unpacking keep every bit"));
        }
    }
}

pub(crate) fn decode(list: &mut Vec<ClauseCase>) {
    for (_, blocks, dtype) in kinds() {
        let of = |to, shape: [usize; 2], filling| {
            let case = ClauseCase::new(json!({})).any("destination", to, &shape);
            case.blocks("source", dtype, shape, blocks, filling).exact()
        };
        let shape = [5, filled(blocks, 96)];
        list.push(of(dtype, [19, filled(blocks, 288)], Ordinary).about("decoding"));
        list.extend(FILLINGS.map(|(filling, about)| of(dtype, shape, filling).about(about)));
        let other = if dtype == F32 { F16 } else { F32 };
        list.push(of(other, shape, Ordinary).about("a value is rounded to its own type first"));
    }
}

pub(crate) fn gather(list: &mut Vec<ClauseCase>) {
    for (_, blocks, dtype) in kinds() {
        let of =
            |shape, filling| ClauseCase::new(json!({})).blocks("x", dtype, shape, blocks, filling);
        let chosen = [34.0, 0.0, 17.0, 17.0, 15.0, 32.0];
        let table = of([35, filled(blocks, 288)], SomeZeroScales);
        list.push(table.cycle("indices", I64, &[2, 3], &chosen).exact().about("rows of a table"));
        let table = of([3, blocks.elements], SubnormalScales);
        list.push(table.cycle("indices", I32, &[1], &[2.0]).exact().about("one row of a table"));
    }
}

pub(crate) fn linear(list: &mut Vec<ClauseCase>) {
    for (turn, blocks, dtype) in kinds() {
        for precision in [Precision::Full, Precision::Reduced] {
            let products = Products { blocks, dtype, precision, turn };
            list.extend(products.sizes().into_iter().chain(products.limits()));
        }
    }
}

struct Products {
    blocks: BlockFormat,
    dtype: DType,
    precision: Precision,
    turn: usize,
}

impl Products {
    /// `x` is small enough for the sums to lie where an activation bends.
    fn of(&self, [rows, depth, width]: [usize; 3], filling: Filling) -> ClauseCase {
        let depth = filled(self.blocks, depth);
        let dtype = self.dtype;
        let scale = if filling == SubnormalScales { 100.0 } else { 4.0 / (depth as f64).sqrt() };
        let mut case = ClauseCase::new(json!({}))
            .with("x", dtype, &[rows, depth], |at| scale * noise(7, at))
            .blocks("weight", dtype, [width, depth], self.blocks, filling);
        case.setup.precision = Some(self.precision);
        case.assume_stable()
    }

    fn sizes(&self) -> Vec<ClauseCase> {
        let finished = |sizes: [usize; 3], turn: usize| {
            let activation = Activation::ALL[(self.turn + turn) % Activation::ALL.len()];
            let case = self.of(sizes, Ordinary).any("bias", self.dtype, &[sizes[2]]);
            case.option("activation", activation.name())
        };
        let few = 2 + self.turn % 7;
        let mut list = vec![
            finished([1, 288, 37], 0).about("one row"),
            finished([few, 96, 19], 1).about("a few rows"),
            finished([35, 96, 18], 2).about("many rows"),
            // Only this way is it a matmul, with an output in `f32`.
            finished([[1, few, 17][self.turn / 3 % 3], 64, 9], 3).unfused().about("unfused"),
        ];
        // Each scheme has these in one type at one precision, and in another at the other.
        if (self.turn / 3 + usize::from(self.precision == Precision::Full)) % 3 == self.turn % 3 {
            list.push(self.of([1, 4384, 17], Ordinary).packed().about("one long row"));
            list.push(self.of([67, 544, 70], Ordinary).packed().about("several tiles each way"));
        }
        list
    }

    fn limits(&self) -> Vec<ClauseCase> {
        let dtype = self.dtype;
        let depth = filled(self.blocks, 64);
        // Each scheme meets each limit with one row, a few and many, in one type or another.
        let rows = |limit: usize| [1, 4, 33][(self.turn + limit) % 3];
        let of = |limit, filling| self.of([rows(limit), depth, 8], filling);
        let with_x = |limit, filling, value: &dyn Fn(usize) -> f64| {
            of(limit, filling).with("x", dtype, &[rows(limit), depth], value)
        };
        let some_zeros = |at| if at / 32 % 3 == 1 { 0.0 } else { noise(3, at) };
        let specials = |at: usize| match (at / depth, at % depth) {
            (1, 37) => NAN,
            (2, 5) => INFINITY,
            (3, 63) => -INFINITY,
            _ => noise(4, at),
        };
        let special_rows = rows(0).max(4);
        let spoilt = self.of([special_rows, depth, 8], Ordinary);
        let mut list = vec![
            with_x(0, SomeZeroScales, &some_zeros).about("zero scales, and 32 zeros in x"),
            of(1, SubnormalScales).about("subnormal scales"),
            with_x(2, Extremes, &|at| [-1.0, 1.0][at / depth % 2])
                .about("sums of the largest products do not saturate"),
            spoilt
                .with("x", dtype, &[special_rows, depth], specials)
                .about("NaN or infinity spoils its own row, and no other"),
        ];
        if self.precision == Precision::Full {
            list.push(match dtype {
                F32 => of(0, HugeScales).about("the largest scales"),
                _ => self.outliers(rows(1)).about("every bit of x counts at full precision"),
            });
        }
        list.into_iter().map(ClauseCase::packed).collect()
    }

    /// Each group of 32 in `x` has one outlier that would round the rest to 0 in eight bits. The
    /// outliers cancel, since the two halves of a row of the weight are the same, however they are
    /// rounded.
    fn outliers(&self, rows: usize) -> ClauseCase {
        let Self { blocks, dtype, .. } = *self;
        let half = blocks.elements;
        let width = 8;
        let bytes = Ordinary.bytes(blocks, [width, half], 5);
        let doubled = bytes.chunks(blocks.bytes).flat_map(|block| block.repeat(2)).collect();
        let x = |at| if at % 32 == 3 { [256.0, -256.0][at / half % 2] } else { noise(6, at) };
        self.of([rows, 2 * half, width], Ordinary)
            .with("x", dtype, &[rows, 2 * half], x)
            .block_bytes("weight", dtype, [width, 2 * half], blocks, doubled)
            .without_leeway()
    }
}
