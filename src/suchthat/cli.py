"""The `suchthat` command."""

import argparse
import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from .budget import Budget
from .errors import TooComplexError, UnsupportedError
from .files.counting import count
from .integration import integrate

_SECONDS = 300.0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="suchthat", description="Print one number about a file.")
    commands = parser.add_subparsers(dest="command", required=True)
    counting = commands.add_parser("count", help="the number of solutions of a .cnf, .nnf or .sdd")
    counting.add_argument("--weighted", action="store_true", help="add up the solutions' weights")
    integrating = commands.add_parser("integrate", help="the integral of a .smt2 file's weight")
    for command in (counting, integrating):
        command.add_argument("file", metavar="FILE")
        command.add_argument("--exact", action="store_true", help="print a fraction")
        command.add_argument(
            "--seconds", type=float, default=_SECONDS, help="give up after this long"
        )
        command.add_argument("--nodes", type=int, default=Budget.nodes, help="or past this size")
    given = parser.parse_args(arguments)
    try:
        budget = Budget(given.seconds, given.nodes)
        if given.command == "count":
            result = count(given.file, given.weighted, budget)
        else:
            result = integrate(given.file, exact=given.exact, budget=budget)
    except (OSError, OverflowError, ValueError, UnsupportedError, TooComplexError) as error:
        more = " Here that is --seconds and --nodes." * isinstance(error, TooComplexError)
        print(f"suchthat: {error}{more}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(_written(result, given.exact))
    return 0


def _written(number: float | Fraction, exact: bool) -> str:
    """Decimals have no limit on their digits or their exponent, as Python's own numbers do."""
    if isinstance(number, float):
        return repr(number)
    top, bottom = Decimal(number.numerator), Decimal(number.denominator)
    if bottom == 1:
        return f"{top:f}"
    return f"{top:f}/{bottom:f}" if exact else f"{top / bottom:.17g}"
