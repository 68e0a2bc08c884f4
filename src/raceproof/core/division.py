"""C's `/` and `%`, which round towards zero where Python's round down. Both raise ZeroDivisionError."""


def c_quotient(dividend: int, divisor: int) -> int:
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)


def c_remainder(dividend: int, divisor: int) -> int:
    return dividend - divisor * c_quotient(dividend, divisor)
