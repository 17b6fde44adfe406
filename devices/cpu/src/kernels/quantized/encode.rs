//! Turns floats into blocks. It is scalar code, so that every processor makes the same ones.
//!
//! The schemes with one group to a block have one usual choice of scale, and give the bytes that
//! llama.cpp does. For the others, each group's factors are the best of a few least-squares fits.

use half::f16;
use tensorhal_hal::Quantization;

use super::schemes::GROUP;

/// `values` are whole blocks, finite and within the range of `f16`.
pub(super) fn encode(scheme: Quantization, values: &[f32], blocks: &mut [u8]) {
    let blocks = blocks.chunks_exact_mut(scheme.block_bytes());
    for (values, block) in values.chunks_exact(scheme.block_elements()).zip(blocks) {
        block.fill(0);
        match scheme {
            Quantization::Q8_0 => eight_bits(values, block),
            Quantization::Q4_0 => centred(values, 4, block),
            Quantization::Q5_0 => centred(values, 5, block),
            Quantization::Q4_1 => with_offset(values, 4, block),
            Quantization::Q5_1 => with_offset(values, 5, block),
            Quantization::Q4K => k_quant(values, 4, block),
            Quantization::Q5K => k_quant(values, 5, block),
            Quantization::Q6K => six_bits(values, block),
            other => unreachable!("`prepare` declines {other}, which is of a later revision"),
        }
    }
}

/// Stores `value` as the `f16` at `place`, and returns what was stored.
fn put_float(block: &mut [u8], place: usize, value: f32) -> f32 {
    let stored = f16::from_f32(value);
    block[place..place + 2].copy_from_slice(&stored.to_le_bytes());
    stored.to_f32()
}

/// It is 0 for a scale too small to have a finite reciprocal.
fn reciprocal(scale: f32) -> f32 {
    if scale.is_normal() { scale.recip() } else { 0.0 }
}

/// Rounds ties away from zero, and clamps. `f32::round` would be a library call on the oldest
/// x86-64 processors.
fn nearest(value: f32, lowest: i32, highest: i32) -> i32 {
    ((value + 0.5f32.next_down().copysign(value)) as i32).clamp(lowest, highest)
}

/// The first value of the largest magnitude.
fn signed_max_magnitude(values: &[f32]) -> f32 {
    // As bits, magnitudes are in the same order, and the compiler may compare several at once.
    let magnitude = |value: &f32| value.abs().to_bits();
    let largest = values.iter().map(magnitude).max().filter(|&largest| largest > 0);
    values.iter().copied().find(|value| Some(magnitude(value)) == largest).unwrap_or(0.0)
}

fn range(values: &[f32]) -> (f32, f32) {
    let widen = |(low, high): (f32, f32), &value: &f32| (low.min(value), high.max(value));
    values.iter().fold((values[0], values[0]), widen)
}

fn eight_bits(values: &[f32], block: &mut [u8]) {
    let scale = signed_max_magnitude(values).abs() / 127.0;
    put_float(block, 0, scale);
    let inverse = reciprocal(scale);
    for (byte, value) in block[2..].iter_mut().zip(values) {
        *byte = nearest(value * inverse, -127, 127) as u8;
    }
}

/// There is one more integer below zero than above, and the value of the largest magnitude maps to
/// it.
fn centred(values: &[f32], bits: u32, block: &mut [u8]) {
    let zero = f32::from(1u8 << (bits - 1));
    let scale = signed_max_magnitude(values) / -zero;
    put_float(block, 0, scale);
    let inverse = reciprocal(scale);
    put_group(values, bits, &mut block[2..], |value| value * inverse + (zero + 0.5));
}

fn with_offset(values: &[f32], bits: u32, block: &mut [u8]) {
    let (low, high) = range(values);
    let scale = (high - low) / f32::from((1u8 << bits) - 1);
    put_float(block, 0, scale);
    put_float(block, 2, low);
    let inverse = reciprocal(scale);
    put_group(values, bits, &mut block[4..], |value| (value - low) * inverse + 0.5);
}

/// Stores the integer part of each value's `level`: any fifth bits, and then the low four.
fn put_group(values: &[f32], bits: u32, fields: &mut [u8], level: impl Fn(f32) -> f32) {
    let integers: [u8; GROUP] =
        std::array::from_fn(|at| (level(values[at]) as u8).min((1 << bits) - 1));
    let (high, low) = fields.split_at_mut(fields.len() - GROUP / 2);
    for (at, byte) in low.iter_mut().enumerate() {
        *byte = integers[at] & 15 | integers[at + GROUP / 2] << 4;
    }
    for (byte, integers) in high.iter_mut().zip(integers.chunks(8)) {
        *byte = integers.iter().rev().fold(0, |byte, integer| byte << 1 | integer >> 4);
    }
}

fn k_quant(values: &[f32], bits: u32, block: &mut [u8]) {
    let top = (1 << bits) - 1;
    let lines: [Line; 8] =
        std::array::from_fn(|group| Line::fit(&values[group * GROUP..][..GROUP], 0, top));
    let scale_unit =
        put_float(block, 0, signed_max_magnitude(&lines.map(|line| line.scale)) / 63.0);
    let minimum_unit =
        put_float(block, 2, signed_max_magnitude(&lines.map(|line| line.offset)) / -63.0);
    let low_start = block.len() - 128;
    for (group, (line, values)) in lines.iter().zip(values.chunks(GROUP)).enumerate() {
        let scale = nearest(line.scale * reciprocal(scale_unit), 0, 63) as u8;
        let minimum = nearest(-line.offset * reciprocal(minimum_unit), 0, 63) as u8;
        for (which, factor) in [scale, minimum].into_iter().enumerate() {
            if group < 4 {
                block[4 + 4 * which + group] |= factor;
            } else {
                block[4 * which + group] |= factor >> 4 << 6;
                block[8 + group] |= (factor & 15) << (4 * which);
            }
        }
        let inverse = reciprocal(scale_unit * f32::from(scale));
        for (at, value) in values.iter().enumerate() {
            let integer =
                nearest((value + minimum_unit * f32::from(minimum)) * inverse, 0, top) as u8;
            block[low_start + group / 2 * GROUP + at] |= (integer & 15) << (group % 2 * 4);
            if bits == 5 {
                block[16 + at] |= integer >> 4 << group;
            }
        }
    }
}

fn six_bits(values: &[f32], block: &mut [u8]) {
    let scales: [f32; 16] =
        std::array::from_fn(|group| Line::fit(&values[group * 16..][..16], -32, 31).scale);
    let unit = put_float(block, 208, signed_max_magnitude(&scales) / -128.0);
    for (group, values) in values.chunks(16).enumerate() {
        let scale = nearest(scales[group] * reciprocal(unit), -128, 127);
        block[192 + group] = scale as u8;
        let inverse = reciprocal(unit * scale as f32);
        for (element, value) in (group * 16..).zip(values) {
            let integer = (nearest(value * inverse, -32, 31) + 32) as u8;
            let half = element / 128;
            let run = element / GROUP % 4;
            let at = element % GROUP;
            block[half * 64 + run % 2 * GROUP + at] |= (integer & 15) << (run / 2 * 4);
            block[128 + half * GROUP + at] |= integer >> 4 << (2 * run);
        }
    }
}

/// `scale · integer + offset`
#[derive(Clone, Copy)]
struct Line {
    scale: f32,
    offset: f32,
}

impl Line {
    /// The line that brings integers in `lowest..=highest` nearest to `values`. It has an offset
    /// only if they start at 0, and never one above 0.
    ///
    /// Spreading the values over a little more or less than the whole range rounds them
    /// differently, and each such rounding has its own best line. Large values get more weight in
    /// the fit, since they matter more to a model's output.
    fn fit(values: &[f32], lowest: i32, highest: i32) -> Self {
        let (low, high) = range(values);
        let (origin, span, levels) = match lowest {
            0 => (low.min(0.0), high - low.min(0.0), highest as f32),
            _ => (0.0, -signed_max_magnitude(values), -lowest as f32),
        };
        let squares = values.iter().map(|value| value * value).sum::<f32>();
        let typical = (squares / values.len() as f32).sqrt();
        let mut best = (0.0, Self { scale: span / levels, offset: origin });
        for tenths in -10..=10 {
            let inverse = (levels + 0.1 * tenths as f32) * reciprocal(span);
            let mut moments = Moments::default();
            for &value in values {
                let integer = nearest((value - origin) * inverse, lowest, highest);
                moments.add(f64::from(typical + value.abs()), integer.into(), value.into());
            }
            let (explained, line) = moments.best_line(lowest == 0);
            if explained > best.0 {
                best = (explained, line);
            }
        }
        best.1
    }
}

/// Weighted sums over a group.
#[derive(Default)]
struct Moments {
    weights: f64,
    integers: f64,
    squared_integers: f64,
    values: f64,
    products: f64,
}

impl Moments {
    fn add(&mut self, weight: f64, integer: f64, value: f64) {
        self.weights += weight;
        self.integers += weight * integer;
        self.squared_integers += weight * integer * integer;
        self.values += weight * value;
        self.products += weight * integer * value;
    }

    /// The least-squares line, and how much of the values' weighted sum of squares it explains.
    /// That is NaN if there is no such line.
    fn best_line(&self, has_offset: bool) -> (f64, Line) {
        let spread = self.weights * self.squared_integers - self.integers * self.integers;
        let free = (self.squared_integers * self.values - self.integers * self.products) / spread;
        let offset = if has_offset && spread > 1e-9 * self.integers * self.integers {
            free.min(0.0)
        } else {
            0.0
        };
        let scale = (self.products - offset * self.integers) / self.squared_integers;
        let explained = scale * self.products + offset * self.values;
        (explained, Line { scale: scale as f32, offset: offset as f32 })
    }
}
