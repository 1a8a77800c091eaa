/* Functions of each element. The polynomials are minimax fits. */
#pragma once
#include "vectors.h"

/* As Activation in steps.py. Those up to LEAKY_RELU are cheap enough to apply to a convolution's registers. */
enum { NO_ACTIVATION, RELU, CLIP, HARD_SWISH, LEAKY_RELU, HARD_SIGMOID, SIGMOID, SWISH, GELU, GELU_TANH };

#define LOG2_E 1.44269504f
#define SIGN_BIT 0x80000000u

/* 2^(x * factor), within 2e-7 of itself. The product must lie between -127, which gives 0, and 128, infinity. */
INLINE vec power_of_two(vec x, float factor) {
    const float rounder = 12582912.f + 127; /* adding it leaves the biased exponent in the lowest bits */
    const vec rounded = multiply_add(x, all(factor), all(rounder));
    const vec rest = multiply_add(x, all(factor), rounder - rounded);
    vec power = multiply_add(rest, all(1.32647461e-3f), all(9.6715204e-3f));
    power = multiply_add(power, rest, all(5.55073377e-2f));
    power = multiply_add(power, rest, all(0.24022242f));
    power = multiply_add(power, rest, all(0.693146978f));
    return multiply_add(power, rest, all(1)) * (vec)((bits)rounded << 23);
}

/* For x that is at most 0. */
INLINE vec exponential(vec x) { return power_of_two(larger(all(-88), x), LOG2_E); }

/* 1 / sigmoid(x) */
INLINE vec inverse_sigmoid(vec x) { return 1 + power_of_two(clamp(x, -89, 88), -LOG2_E); }

/* The normal distribution function, within 1e-7, from a polynomial for the logarithm of its tail. */
INLINE vec normal_cdf(vec x) {
    const vec distance = smaller(all(8), (vec)((bits)x & ~SIGN_BIT));
    vec exponent = multiply_add(distance, all(-2.33493731e-6f), all(3.373767e-5f));
    exponent = multiply_add(exponent, distance, all(-1.61293113e-4f));
    exponent = multiply_add(exponent, distance, all(-1.91705339e-4f));
    exponent = multiply_add(exponent, distance, all(7.12686753e-3f));
    exponent = multiply_add(exponent, distance, all(-5.25336148e-2f));
    exponent = multiply_add(exponent, distance, all(-0.459198281f));
    exponent = multiply_add(exponent, distance, all(-1.15110604f));
    const vec within = 0.5f - power_of_two(multiply_add(exponent, distance, all(-1)), 1);
    return 0.5f + (vec)((bits)within | ((bits)x & SIGN_BIT));
}

INLINE vec activated(vec x, const int activation, float alpha, float beta) {
    switch (activation) {
    case RELU: return larger(all(0), x);
    case CLIP: return clamp(x, alpha, beta);
    case HARD_SWISH: return x * clamp(multiply_add(x, all(alpha), all(beta)), 0, 1);
    case LEAKY_RELU: return larger(x * alpha, x); /* for a slope between 0 and 1 */
    case HARD_SIGMOID: return clamp(multiply_add(x, all(alpha), all(beta)), 0, 1);
    case SIGMOID: return 1 / inverse_sigmoid(x);
    case SWISH: return x / inverse_sigmoid(x);
    case GELU: return x * normal_cdf(x);
    case GELU_TANH: return x / inverse_sigmoid(x * multiply_add(x * x, all(0.0713548163f), all(1.59576912f)));
    default: return x;
    }
}
