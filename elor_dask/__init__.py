"""Ordinal regression on data larger than memory.

The names in `__all__`, in `metrics` and in `plots` are the public interface. Everything else
is internal and may change. They are imported on first use, which keeps the command line quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
