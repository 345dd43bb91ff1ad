"""GELU and the sigmoid, from polynomials."""

import functools
import math

import numpy as np

from dehaze_sdk.jit.vectors import FLOATS, INTS, Value
from dehaze_sdk.jit.words import ROUNDER

# Past this reach GELU is taken as x or 0. With the degree, it errs by 2e-5 in FP32, and otherwise
# by 1.5e-3, which is less than BF16's rounding does at 1.
_REACH_AND_DEGREE = {True: (4.6, 11), False: (3.4, 5)}


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """The highest power comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@functools.cache
def _normal_cdf(reach: float, degree: int) -> list[float]:
    """Fit P, where the normal CDF is 1/2 + x P(x^2 - reach^2 / 2), and is exactly 1 at `reach`."""
    x = reach * np.sin(np.linspace(0.01, np.pi / 2, 200))
    ratio = np.array([math.erf(v / math.sqrt(2)) / (2 * v) for v in x])
    ratio[-1], weight = 1 / (2 * reach), np.append(x[:-1] ** 2 + 0.3, 1e6)
    fit = np.polynomial.Polynomial.fit(x**2 - reach**2 / 2, ratio, degree, w=weight)
    return fit.convert().coef[::-1].tolist()


def gelu(x: Value, *, exact: bool) -> Value:
    reach, degree = _REACH_AND_DEGREE[exact]
    floored = x.at_least(-reach)
    near = floored.at_most(reach)
    ratio = _polynomial(near * near - reach**2 / 2, _normal_cdf(reach, degree))
    return floored * (near * ratio + 0.5)


def sigmoid(x: Value) -> Value:
    power = (x * -math.log2(math.e)).at_least(-60).at_most(60)
    rounded = power + ROUNDER
    series = [math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1)]
    fraction = _polynomial(power - (rounded - ROUNDER), series)
    return 1 / (1 + (fraction.bits_as(INTS) + (rounded.bits_as(INTS) << 23)).bits_as(FLOATS))
