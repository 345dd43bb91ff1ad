"""Dividing a network into passes over the frame.

A pass must end where a convolution reads its neighbours, a gate reads a mean, or the size changes.
Everything else is worked out as late as possible, so that few tensors reach memory.
"""

from collections import defaultdict
from dataclasses import dataclass

from dehaze_sdk.jit.fields import Field, Unsupported, in_order


@dataclass(frozen=True)
class Pass:
    level: int
    fields: list[Field]  # worked out here, each after its inputs
    stored: list[Field]  # those that a later pass reads


def schedule(output: Field) -> list[Pass]:
    fields = in_order(output)
    if any(field.op == "erf" for field in fields):
        raise Unsupported("it has an Erf outside GELU")
    lead: dict[Field, int] = defaultdict(int)  # how many passes before the last
    for field in reversed(fields):
        for source in field.inputs:
            gap = field.reads_neighbours or source.op in ("mean", "shuffle")
            lead[source] = max(lead[source], lead[field] + gap)
    homes = {
        field: (-lead[field], field.level + (field.op == "shuffle"))
        for field in fields
        if field.op not in ("frame", "uniform")
    }
    stored = {output} | {
        source for field in homes for source in field.inputs if homes.get(source) != homes[field]
    }
    members = defaultdict(list)
    for field, home in homes.items():
        members[home].append(field)
    return [
        Pass(home[1], members[home], [field for field in members[home] if field in stored])
        for home in sorted(members)
    ]
