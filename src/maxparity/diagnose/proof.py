"""Import from `prove`."""

from maxparity.diagnose.prove import WELL_ABOVE as WELL_ABOVE
