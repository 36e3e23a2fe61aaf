"""Finds the loops in a kernel's machine code, from ACO (AMD) or NAK (NVIDIA), and counts their instructions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

# By the start of an instruction, in both compilers' spellings. The first match decides.
CLASSES = [
    ("matrix", r"v_wmma"),
    ("dot4", r"v_dot4|idp4"),
    ("multiply-add", r"v_(pk_|dual_)?(fma|mac|mad_f|dot2)|[fh]fma"),
    ("load", r"(global|buffer)_load|u?ld\.global"),
    ("workgroup memory", r"ds_(read|load|write|store)|(st|ld)\.shared"),
    ("scratch", r"scratch_|(st|ld)\.local"),
    ("barrier", r"s_barrier|bar\b"),
    ("control", r"(s|ds|global|buffer)_|b(ra|ssy|sync|clear|mov)|nop|ldc|st\.|membar"),
]
VECTOR = ["dot4", "multiply-add", "other vector"]
NEVER_CONTINUES = r"s_branch|s_endpgm|bra |exit"


@dataclass(eq=False)
class Loop:
    # By class, without those of the loops inside.
    own: Counter[str] = field(default_factory=Counter)
    inner: list["Loop"] = field(default_factory=list)
    # How often it goes round, where the code says so.
    rounds: int | None = None

    def all(self) -> Iterator["Loop"]:
        """The loops inside, at any depth, in the order of the code."""
        for loop in self.inner:
            yield loop
            yield from loop.all()

    def whole_round(self) -> Counter[str] | None:
        """With the loops inside, unless one of them goes round an unknown number of times."""
        total = self.own.copy()
        for loop in self.inner:
            if loop.rounds is None or (counts := loop.whole_round()) is None:
                return None
            total.update({name: loop.rounds * n for name, n in counts.items()})
        return total


def vector_instructions(counts: Counter[str]) -> int:
    """All arithmetic and moves in vector registers, but for matrix instructions."""
    return sum(counts[name] for name in VECTOR)


def classify(instruction: str) -> str:
    matching = (name for name, start in CLASSES if re.match(start, instruction))
    return next(matching, "other vector")


def parse(listing: str) -> Loop:
    """The whole kernel, as a loop of one round."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for line in listing.splitlines():
        if label := re.match(r"(?:block\S* \d+ )?(BB\d+|L\d+)\b", line):
            labels[label[1]] = len(instructions)
        elif found := re.match(r"(@\S+)?\s+(?:[^=;/]*= )?([a-z][^;/]*)", line):
            # RDNA 3 can issue two in one word. NAK's predicate goes last, as classes go by the start.
            instructions += [part + (found[1] or "") for part in found[2].split(" :: ")]

    kernel = Loop(rounds=1)
    owners = [kernel] * len(instructions)
    # An outer loop starts earlier, so it loses to those inside it.
    for start, body in sorted(loop_bodies(instructions, labels).items()):
        loop = Loop()
        owners[start].inner.append(loop)
        for place in body:
            owners[place] = loop
    for owner, instruction in zip(owners, instructions, strict=True):
        owner.own[classify(instruction)] += 1
    return kernel


def loop_bodies(instructions: list[str], labels: dict[str, int]) -> dict[int, set[int]]:
    """By a loop's start, all that leads to a jump back there. NAK scatters other code among it."""
    sources: defaultdict[int, list[int]] = defaultdict(list)
    for place, instruction in enumerate(instructions):
        if jump := re.match(r"(?:s_c?branch\w*|bra) (\w+)", instruction):
            sources[labels[jump[1]]].append(place)
        if "@" in instruction or not re.match(NEVER_CONTINUES, instruction):
            sources[place + 1].append(place)
    bodies = {}
    for start in set(labels.values()):
        if reached := {place for place in sources[start] if place >= start}:
            body = {start}
            while reached := reached - body:
                body |= reached
                reached = {source for place in reached for source in sources[place]}
            bodies[start] = body
    return bodies
