"""MPEG streams joined end to end, as with `cat`. Each part starts its clock again."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av

from dehaze_sdk.errors import DehazeError

# In seconds. A smaller step back is jitter. FFmpeg takes a long one for the 33-bit clock running
# over, and turns it into a leap forward of up to 26 hours.
_BACK, _FORWARD = 0.25, 3600
_MAX_LAG = 2  # for which a track may play on after another has begun the next part


@dataclass
class _Track:
    part: int
    read: int  # the latest decoding time, as the file gives it
    written: int | None = None  # the same, on the one clock
    lag: Fraction = Fraction(0)


def demux(container: Any) -> Iterator[Any]:
    """Yield the packets on one clock. All tracks of a part move alike, so sound keeps its place."""
    if not container.format.flags & av.format.Flags.ts_discont.value:
        yield from container.demux()
        return
    shifts = [Fraction(0)]  # for each part, in seconds
    tracks: dict[int, _Track] = {}
    end = Fraction(0)
    for packet in container.demux():
        if packet.dts is not None:
            tick, newest = packet.time_base, len(shifts) - 1
            track = tracks.setdefault(packet.stream.index, _Track(newest, packet.dts))
            step, track.read = (packet.dts - track.read) * tick, packet.dts
            if packet.stream.type not in ("video", "audio"):  # too sparse to show a restart
                track.part = newest
            elif not -_BACK < step < _FORWARD:
                track.part, track.lag = max(track.part + 1, newest), Fraction(0)
            elif track.part < newest:
                track.lag += step
            if track.lag > _MAX_LAG:
                raise DehazeError(
                    f"{container.name} restarts its clock in some tracks only, so its sound would "
                    "drift. Dehaze each part alone; the frames so far are in the .partial file."
                )
            if track.part > newest:
                shifts.append(end - packet.dts * tick)
            shift = round(shifts[track.part] / tick)
            if track.written is not None:
                shift = max(shift, track.written + 1 - packet.dts)
            track.written = packet.dts = packet.dts + shift
            packet.pts = None if packet.pts is None else packet.pts + shift
            end = max(end, (packet.dts + (packet.duration or 1)) * tick)
        yield packet
