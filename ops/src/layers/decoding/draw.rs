//! Drawing one of some weighted tokens, when others may be known only by bounds.
//!
//! It is inverse transform sampling: the draw picks a point in the cumulative weights. Under
//! top-p the tokens are heaviest first, and otherwise in the vocabulary's order. A seed's tokens
//! depend on that order, so it stays.

use super::Sampling;

/// Weights are at most 1, and go into bins by their leading bits: 64 bins to each halving.
const BIN_SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - 6;
const BINS: usize = 64 * 64;

/// What is known of the tokens that are missing.
#[derive(Clone, Copy)]
pub(super) struct UnlistedWeights {
    /// Bounds on the sum of their weights.
    pub(super) least: f64,
    pub(super) most: f64,
    /// None weighs more than this, and every known token does.
    pub(super) heaviest: f64,
}

impl UnlistedWeights {
    pub(super) const NOTHING: Self = Self { least: 0.0, most: 0.0, heaviest: 0.0 };

    fn without_those_below(self, weight: f64) -> Self {
        if weight == 0.0 {
            self
        } else if self.heaviest < weight {
            Self::NOTHING
        } else {
            Self { least: 0.0, ..self }
        }
    }
}

pub(super) fn total(weights: &[(u32, f64)]) -> f64 {
    weights.iter().map(|(_, weight)| weight).sum()
}

/// `weights` are in the vocabulary's order. It is `None` if the answer depends on the `rest`.
pub(super) fn token(
    &Sampling { top_p, min_p, .. }: &Sampling,
    mut weights: Vec<(u32, f64)>,
    rest: UnlistedWeights,
    draw: f64,
) -> Option<u32> {
    let likely_rest = rest.without_those_below(min_p);
    if top_p == 1.0 {
        weights.retain(|&(_, weight)| weight >= min_p);
        let known = total(&weights);
        let [low, high] = [likely_rest.least, likely_rest.most].map(|rest| draw * (known + rest));
        let (token, before, _) = find_cumulative(&weights, 0.0, high)?;
        // Any share of the rest may lie before it.
        return (before + likely_rest.most < low).then_some(token);
    }

    let ranking = Ranking::new(&weights);
    let likely = match min_p {
        0.0 => ranking.total,
        _ => weights.iter().map(|it| it.1).filter(|&it| it >= min_p).sum(),
    };
    let drawn_if = |rest: f64, likely_rest: f64, overshoot: f64| {
        let target = top_p * (ranking.total + rest);
        let nucleus = ranking.find_cumulative(target).map_or(target + overshoot, |(_, sum)| sum);
        let kept = nucleus.min(likely.min(ranking.total) + likely_rest);
        ranking.find_cumulative(draw * kept).map(|(token, _)| token)
    };
    // The heavier the rest, the lighter the token that is drawn, so the two ends settle it.
    let token = drawn_if(rest.least, likely_rest.least, 0.0)?;
    let is_settled =
        rest.most == 0.0 || drawn_if(rest.most, likely_rest.most, rest.heaviest) == Some(token);
    is_settled.then_some(token)
}

/// The token at which a running sum reaches `target`, with the sum before it and after it.
fn find_cumulative(weights: &[(u32, f64)], mut sum: f64, target: f64) -> Option<(u32, f64, f64)> {
    weights.iter().find_map(|&(token, weight)| {
        let before = sum;
        sum += weight;
        (sum >= target).then_some((token, before, sum))
    })
}

/// Tokens heaviest first. Only the bin that is looked into is ever sorted.
struct Ranking<'a> {
    weights: &'a [(u32, f64)],
    /// The weight of each bin and all before it.
    sums: Vec<f64>,
    total: f64,
}

fn bin_of(weight: f64) -> usize {
    ((1f64.to_bits().saturating_sub(weight.to_bits()) >> BIN_SHIFT) as usize).min(BINS - 1)
}

impl<'a> Ranking<'a> {
    fn new(weights: &'a [(u32, f64)]) -> Self {
        let mut sums = vec![0.0; BINS];
        let mut total = 0.0;
        weights.iter().for_each(|&(_, weight)| sums[bin_of(weight)] += weight);
        for sum in &mut sums {
            total += *sum;
            *sum = total;
        }
        Self { weights, sums, total }
    }

    /// The token at which the running sum reaches `target`, and that sum.
    fn find_cumulative(&self, target: f64) -> Option<(u32, f64)> {
        let bin = self.sums.partition_point(|&sum| sum < target);
        let members = self.weights.iter().filter(|&&(_, weight)| bin_of(weight) == bin);
        let mut members: Vec<_> = members.copied().collect();
        members.sort_by(|a, b| b.1.total_cmp(&a.1));
        let before = bin.checked_sub(1).map_or(0.0, |previous| self.sums[previous]);
        match find_cumulative(&members, before, target) {
            Some((token, _, sum)) => Some((token, sum)),
            // Summed in another order, the bin may fall short by a rounding.
            None => members.last().map(|&(token, _)| (token, self.sums[bin])),
        }
    }
}
