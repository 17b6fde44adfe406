// The softmax of four rows at once, taken a part of the keys at a time.

// The most that is subtracted from a mask, as in `hal`. Adding a larger mask rounds the scores
// away.
const float MAX_MASK_SHIFT = 4294967296.0;

struct Peaks {
  // The mask's peak, which is taken off it. Softmax ignores such a shift, and without it a mask
  // near 65504 would round the scores to 1/256.
  vec4 shift;
  // The largest score after that shift.
  vec4 score;
};

Peaks no_peaks() { return Peaks(vec4(-MAX_MASK_SHIFT), vec4(-INFINITY)); }

Peaks higher(Peaks a, Peaks b) {
  vec4 shift = max(a.shift, b.shift);
  precise vec4 score = max(a.score + (a.shift - shift), b.score + (b.shift - shift));
  return Peaks(shift, score);
}

// The weights of `scores`, which were shifted by `shift`, relative to `peaks`.
vec4 weights_of(vec4 scores, vec4 shift, Peaks peaks) {
  // While nothing is visible, the lower bound keeps -inf from being taken off itself.
  precise vec4 below_peak = scores + (shift - peaks.shift) - max(peaks.score, LOWEST_FLOAT);
  return exponential(below_peak);
}

// What weighted sums are multiplied by in the end. It is 0 for a row that saw nothing.
vec4 reciprocal_or_zero(vec4 total) { return mix(1.0 / total, vec4(0), equal(total, vec4(0))); }
