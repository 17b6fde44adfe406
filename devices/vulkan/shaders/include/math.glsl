// Elementary functions with a small relative error, which pass NaN through.
//
// Vulkan's own are too loose: `log` is promised only to 2^-21 near 1, `exp` loses two units in the
// last place for each unit of its argument, and a division is undefined beyond 2^126.

// ln 2 in two parts, the first short enough that its multiples are exact.
const float LN_2_HIGH = 0.693359375, LN_2_LOW = -2.12194440e-4;
const float LOG2_E = 1.44269504, SQRT_HALF = 0.707106781;

// `if_true` where `a < b`, and otherwise `if_false`, as also where either is NaN.
vec4 where_less(vec4 a, float b, vec4 if_true, vec4 if_false) {
  return mix(if_false, if_true, lessThan(a, vec4(b)));
}

vec4 keeping_nan(vec4 x, vec4 result) { return mix(result, x, isnan(x)); }

vec4 with_sign_of(vec4 x, vec4 magnitude) {
  return uintBitsToFloat(floatBitsToUint(magnitude) & ~SIGN_BIT | floatBitsToUint(x) & SIGN_BIT);
}

// The larger, or NaN if either is.
vec4 maximum(vec4 a, vec4 b) { return keeping_nan(a, mix(b, a, greaterThan(a, b))); }
vec4 minimum(vec4 a, vec4 b) { return keeping_nan(a, mix(b, a, lessThan(a, b))); }

vec4 quotient(vec4 a, vec4 b) {
  vec4 scale = where_less(abs(b), 1e37, vec4(1), vec4(0.125));
  precise vec4 result = (a * scale) / (b * scale);
  return result;
}

vec4 power_of_two(ivec4 exponent) { return intBitsToFloat(exponent + 127 << 23); }

vec4 exponential(vec4 x) {
  vec4 clamped = clamp(x, -105.0, 89.0);
  vec4 doublings = roundEven(clamped * LOG2_E);
  precise vec4 rest = clamped - doublings * LN_2_HIGH - doublings * LN_2_LOW;
  // Two factors reach zero and infinity, which one exponent field cannot.
  ivec4 first = ivec4(doublings) >> 1;
  precise vec4 result = exp(rest) * power_of_two(first) * power_of_two(ivec4(doublings) - first);
  return keeping_nan(x, result);
}

vec4 logarithm(vec4 x) {
  // A subnormal is its bits times 2^-149. That is worked out on the bits, as a device may flush it.
  uvec4 given = floatBitsToUint(x);
  bvec4 is_subnormal = lessThan(given, uvec4(1 << 23));
  ivec4 bits = floatBitsToInt(mix(x, vec4(given), is_subnormal));
  // x = fraction * 2^exponent, with the fraction between sqrt(1/2) and sqrt(2).
  ivec4 exponent = bits - floatBitsToInt(SQRT_HALF) >> 23;
  vec4 fraction = intBitsToFloat(bits - (exponent << 23));
  vec4 doublings = vec4(exponent - 149 * ivec4(is_subnormal));
  // log(fraction) = 2 atanh(s)
  vec4 s = (fraction - 1.0) / (fraction + 1.0);
  vec4 square = s * s;
  vec4 series =
      2.0 + square * (2.0 / 3 + square * (2.0 / 5 + square * (2.0 / 7 + square * (2.0 / 9))));
  precise vec4 result = doublings * LN_2_HIGH + (doublings * LN_2_LOW + s * series);
  result = where_less(x, INFINITY, result, x);
  result = mix(result, vec4(NAN), greaterThan(given, uvec4(SIGN_BIT)));
  return mix(result, vec4(-INFINITY), equal(given & ~SIGN_BIT, uvec4(0)));
}

vec4 hyperbolic_tangent(vec4 x) {
  vec4 square = x * x;
  vec4 series =
      1.0 +
      square * (-1.0 / 3 + square * (2.0 / 15 + square * (-17.0 / 315 + square * (62.0 / 2835))));
  vec4 decay = exponential(-2.0 * abs(x));
  return where_less(abs(x), 0.3, x * series, with_sign_of(x, (1.0 - decay) / (1.0 + decay)));
}

// erfc(|x|), from the CPU device's fit of erfc(z) exp(z^2) / t in t = 1 / (1 + 0.4 z).
vec4 erfc_of_magnitude(vec4 x) {
  const float FIT[] = {0.042133074, -0.14452042, 0.092486046, 0.078477584, 0.08612751,
                       0.19076546,  0.20253582,  0.22635585,  0.22563913};
  vec4 t = 1.0 / (1.0 + 0.4 * min(abs(x), 16.0));
  vec4 fit = vec4(FIT[0]);
  [[unroll]] for (int term = 1; term < FIT.length(); term++)
    fit = fit * t + FIT[term];
  return fit * t * exponential(-x * x);
}

vec4 erfc(vec4 x) {
  vec4 tail = erfc_of_magnitude(x);
  return where_less(x, 0.0, 2.0 - tail, tail);
}

vec4 erf(vec4 x) {
  const float TWO_OVER_SQRT_PI = 1.12837917;
  vec4 square = x * x;
  vec4 series =
      1.0 +
      square * (-1.0 / 3 +
                square * (1.0 / 10 + square * (-1.0 / 42 + square * (1.0 / 216 - square / 1320))));
  return where_less(abs(x), 0.5, TWO_OVER_SQRT_PI * x * series,
                    with_sign_of(x, 1.0 - erfc_of_magnitude(x)));
}
