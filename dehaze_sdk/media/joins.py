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
    opened_by: Fraction | None = None  # the latest step, if it began a new part
    lag: Fraction = Fraction(0)


class _Clock:
    """All tracks of a part move alike, so sound keeps its place."""

    def __init__(self) -> None:
        self._shifts = [Fraction(0)]  # for each part, in seconds
        self._tracks: dict[int, _Track] = {}
        self._end = Fraction(0)

    def place(self, packet: Any) -> _Track:
        tick = packet.time_base
        track = self._tracks.setdefault(
            packet.stream.index, _Track(len(self._shifts) - 1, packet.dts)
        )
        self._follow(track, packet)
        shift = round(self._shifts[track.part] / tick)
        if track.written is not None:
            shift = max(shift, track.written + 1 - packet.dts)
        track.written = packet.dts = packet.dts + shift
        packet.pts = None if packet.pts is None else packet.pts + shift
        self._end = max(self._end, (packet.dts + (packet.duration or 1)) * tick)
        return track

    def _follow(self, track: _Track, packet: Any) -> None:
        """Move the track to the part that holds this packet."""
        step, track.read = (packet.dts - track.read) * packet.time_base, packet.dts
        newest, opened_by, track.opened_by = len(self._shifts) - 1, track.opened_by, None
        if packet.stream.type not in ("video", "audio"):  # too sparse to show a restart
            track.part = newest
        elif opened_by is not None and abs(opened_by + step) < _BACK:  # one damaged timestamp
            self._shifts.pop()
            for each in self._tracks.values():
                each.part = min(each.part, newest - 1)
        elif not -_BACK < step < _FORWARD:
            track.part, track.lag = max(track.part + 1, newest), Fraction(0)
            if track.part > newest:
                self._shifts.append(self._end - packet.dts * packet.time_base)
                track.opened_by = step
        else:
            track.lag = track.lag + step if track.part < newest else Fraction(0)


def demux(container: Any) -> Iterator[Any]:
    """Yield the packets on one clock."""
    may_restart, clock = container.format.flags & av.format.Flags.ts_discont.value, _Clock()
    for packet in container.demux():
        if may_restart and packet.dts is not None and clock.place(packet).lag > _MAX_LAG:
            raise DehazeError(
                f"{container.name} restarts its clock in some tracks only, so its sound would "
                "drift. Dehaze each part alone; the frames so far are in the .partial file."
            )
        yield packet
