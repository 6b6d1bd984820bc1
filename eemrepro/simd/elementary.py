"""Elementwise functions of a `SimdVector`: exp, log, tanh and clipping."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..utils.arrays import Array
from .jit import compile_helper
from .vector import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    reduce_max,
    reduce_product,
    reduce_sum,
    select_where_positive,
)

# The layout of a float64.
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_INT64_VECTOR = ir.VectorType(ir.IntType(64), LANE_COUNT)
# Adding this and then subtracting it rounds a float64 to the nearest integer.
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS

_LOG_2 = math.log(2)
# Taylor coefficients of exp(x) in x, and of atanh(s)/s in s², highest degree first.
_EXP_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_COEFFICIENTS = tuple(1 / n for n in range(17, 0, -2))

# The number of factors that `sum_weighted_log1p` multiplies before it takes one logarithm.
_PRODUCT_CHUNK_SIZE = 512
# A smaller product is close to underflow in float64, where it would lose digits.
_MIN_PRODUCT = 1e-300
# Beyond this magnitude, tanh is ±1 to float32 precision.
_TANH_INPUT_LIMIT = 9


@intrinsic
def _compute_exp2(_typing_context: Any, exponent: Any) -> Any:
    """Return 2**exponent, for float64 lanes that hold integers up to 1023. -1023 gives 0."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        float_vector = arguments[0].type
        offset = float_vector([_ROUNDING_CONSTANT + _EXPONENT_BIAS] * LANE_COUNT)
        biased = builder.bitcast(builder.fadd(arguments[0], offset), _INT64_VECTOR)
        bits = builder.shl(biased, _INT64_VECTOR([_MANTISSA_BITS] * LANE_COUNT))
        return builder.bitcast(bits, float_vector)

    return exponent(exponent), codegen


@intrinsic
def _extract_exponent(_typing_context: Any, x: Any) -> Any:
    """Return floor(log2(x)), for positive float64 lanes."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INT64_VECTOR)
        biased = builder.lshr(bits, _INT64_VECTOR([_MANTISSA_BITS] * LANE_COUNT))
        exponent = builder.sub(biased, _INT64_VECTOR([_EXPONENT_BIAS] * LANE_COUNT))
        return builder.sitofp(exponent, arguments[0].type)

    return x(x), codegen


@compile_helper
def exp(x: Any) -> Any:
    """Return exp(x), for float64 lanes up to 709."""
    x = max(x, -_EXPONENT_BIAS * _LOG_2)
    exponent = x * (1 / _LOG_2) + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT
    remainder = x - exponent * _LOG_2
    polynomial = broadcast_scalar(0, x)
    for coefficient in _EXP_COEFFICIENTS:
        polynomial = polynomial * remainder + coefficient
    return polynomial * _compute_exp2(exponent)


@compile_helper
def log(x: Any) -> Any:
    """Return log(x), for positive float64 lanes. It is finite at 0, so that 0 log 0 is 0."""
    exponent = _extract_exponent(x * math.sqrt(2))
    mantissa = x * _compute_exp2(0 - exponent)
    # log(mantissa) = 2 atanh(s)
    s = (mantissa - 1) / (mantissa + 1)
    polynomial = broadcast_scalar(0, x)
    for coefficient in _ATANH_COEFFICIENTS:
        polynomial = polynomial * (s * s) + coefficient
    return exponent * _LOG_2 + 2 * s * polynomial


@compile_helper
def sum_weighted_log1p(values: Array, weights: Array) -> float:
    """Return Σ `weights * log1p(values)`, for arrays of shape (1, padded length).

    `values` must be in (-1, 0], and 0 where the weight is 0.
    """
    total = 0.0
    for start in range(0, weights.shape[1], _PRODUCT_CHUNK_SIZE):
        columns = range(start, min(start + _PRODUCT_CHUNK_SIZE, weights.shape[1]), LANE_COUNT)
        # If every weight is 0 or 1, the sum of logarithms is the logarithm of one product.
        products = broadcast_scalar(1, np.float64)
        max_deviation = broadcast_scalar(0, weights)  # of a positive weight from 1
        for i in columns:
            weight = load_vector(weights, 0, i)
            products += products * load_vector(values, 0, i)
            deviation = select_where_positive(weight, max(weight - 1, 1 - weight))
            max_deviation = max(max_deviation, deviation)
        if reduce_max(max_deviation) == 0 and reduce_product(products) > _MIN_PRODUCT:
            total += math.log(reduce_product(products))
        else:
            sums = broadcast_scalar(0, np.float64)
            for i in columns:
                logarithm = log(broadcast_scalar(1, np.float64) + load_vector(values, 0, i))
                sums += logarithm * load_vector(weights, 0, i)
            total += reduce_sum(sums)
    return total


@compile_helper
def clip_magnitude(x: Any, limit: float) -> Any:
    """Clip `x` to [-limit, limit]. A NaN propagates."""
    return max(min(x, limit), -limit)


@compile_helper
def tanh(x: Any) -> Any:
    """Return a minimax rational approximation, within 4e-7 in float32. It can round past ±1."""
    x = max(min(x, _TANH_INPUT_LIMIT), -_TANH_INPUT_LIMIT)
    z = x * x
    numerator = ((1.34198259e-8 * z + 2.06612653e-5) * z + 3.49899624e-3) * z + 0.133839804
    numerator = numerator * z + 1
    denominator = ((7.80473096e-7 * z + 3.29103864e-4) * z + 2.5890207e-2) * z + 0.467173019
    denominator = denominator * z + 1
    return x * numerator / denominator


@compile_helper
def compute_clipped_tanh(x: Any) -> Any:
    return max(min(tanh(x), 1), -1)
