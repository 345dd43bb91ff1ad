"""Photos, folders, videos and live streams."""

from dehaze_sdk.media.jobs import JobOptions, Report
from dehaze_sdk.media.live import LiveStream
from dehaze_sdk.media.paths import dehaze_path
from dehaze_sdk.media.steady import Steady

__all__ = ["JobOptions", "LiveStream", "Report", "Steady", "dehaze_path"]
