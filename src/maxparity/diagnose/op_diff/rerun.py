"""Import from `reference.replay.rerun`."""

from maxparity.reference.replay.rerun import Rerun as Rerun
