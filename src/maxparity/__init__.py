"""Find where and why a MAX port disagrees with its Hugging Face reference."""

import ctypes
import os
import sys

from maxparity.marks import kernel, tap

__all__ = ["kernel", "tap"]

# In a conda environment, a wheel such as pyarrow would load the system's C++ library, which can
# be too old for that environment's PyTorch. The first one loaded serves the whole process.
_CXX_LIBRARY = os.path.join(sys.base_prefix, "lib", "libstdc++.so.6")
if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")) and os.path.exists(_CXX_LIBRARY):
    ctypes.CDLL(_CXX_LIBRARY)
