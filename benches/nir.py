"""Reads from Mesa's intermediate form what machine code hides: the workgroup's size, and how long loops last."""

import math
import operator
import re
from collections.abc import Callable

MOST_ROUNDS = 4096
OPERATIONS: dict[str, Callable[..., int]] = {
    "mov": int,
    "inot": operator.not_,
    "iadd": operator.add,
    "imul": operator.mul,
    "ishl": operator.lshift,
    "ushr": operator.rshift,
    "iand": operator.and_,
    "ior": operator.or_,
    "umin": min,
    "ubfe": lambda word, first, bits: (word >> first) % (1 << bits),
    "ieq": operator.eq,
    "ine": operator.ne,
    **dict.fromkeys(["ult", "ilt"], operator.lt),
    **dict.fromkeys(["uge", "ige"], operator.ge),
}
# An invocation's number. The first invocation goes round most often, so that is the one followed.
OWN_NUMBER = "@load_vector_arg_amd"


def workgroup_size(nir: str) -> int | None:
    found = re.search(r"^workgroup_size: (\d+), (\d+), (\d+)", nir, re.MULTILINE)
    return math.prod(map(int, found.groups())) if found else None


def loop_rounds(nir: str) -> list[int | None]:
    """For each loop in the order of the code. None where the count depends on an argument or on data."""
    definitions = dict(re.findall(r"(%\d+) = (.*)", nir))
    starts = re.finditer(r"^( +)(?:con |div )?loop \{\n", nir, re.MULTILINE)
    bodies = [(nir[it.end() :].split(f"\n{it[1]}}}")[0], it[1]) for it in starts]
    return [count_rounds(definitions, *body) for body in bodies]


def count_rounds(definitions: dict[str, str], body: str, indent: str) -> int | None:
    """Runs the integer arithmetic behind the loop's first exit."""
    leaving = re.search(
        rf"^{indent}    if (%\d+).*\n.*block.*\n +break\b", body, re.MULTILINE
    )
    if not leaving:
        return None
    first_block = body.split(" if ")[0].split("loop {")[0]
    carried = re.findall(r"(%\d+) = phi b\d+: (%\d+).*?, b\d+: (%\d+)", first_block)
    known: dict[str, int | None] = {}

    def value(name: str) -> int | None:
        if name not in known:
            operation, _, rest = definitions[name].partition(" ")
            known[name] = None
            if operation == "load_const":
                words = {"(true)": "0x1", "(false)": "0x0"}.get(rest, rest)
                known[name] = int(re.findall(r"0x\w+", words)[0], 16)
            elif operation == OWN_NUMBER:
                known[name] = 0
            elif calculate := OPERATIONS.get(operation.split(".")[0]):
                operands = [value(it) for it in re.findall(r"%\d+", rest)]
                if None not in operands:
                    known[name] = calculate(*operands) % 2**32
        return known[name]

    known = {name: value(first) for name, first, _ in carried}
    # The compiler moves the exit of a simple loop to its end.
    at_the_end = leaving.start() > len(body) - leaving.end()
    for rounds in range(MOST_ROUNDS):
        if (leaves := value(leaving[1])) != 0:
            return None if leaves is None else rounds + at_the_end
        known = {name: value(following) for name, _, following in carried}
    return None
