"""Dask, imported only when it is first used. That takes longer than all of a small job.

Any module that a small job loads takes `dask`, `da` and `distributed` from here. Until something
imports Dask there can be no cluster, lazy input or setting, so asking about those imports nothing.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

__all__ = ["da", "dask", "distributed"]


class _OnDemand:
    """Stands for a module. Python's `LazyLoader` is not safe in threads, and imports parents."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as tools such as pickle and doctest ask of any object
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import dask
    import dask.array as da
    import distributed
else:
    dask, da, distributed = map(_OnDemand, ("dask", "dask.array", "distributed"))


def is_loaded(module: str = "dask") -> bool:
    return module in sys.modules


def is_dask_array(value: Any) -> "TypeGuard[da.Array]":
    return is_loaded("dask.array") and isinstance(value, da.Array)


def is_delayed(value: Any) -> bool:
    return is_loaded() and isinstance(value, import_module("dask.delayed").Delayed)


def setting(name: str, default: Any) -> Any:
    """One that a test sets by `dask.config.set`. Users have none: their files may go unread."""
    return dask.config.get(name, default) if is_loaded() else default


def tokenize(*values: Any) -> str:
    return import_module("dask.tokenize").tokenize(*values)


def format_bytes(size: int) -> str:
    return dask.utils.format_bytes(size)
