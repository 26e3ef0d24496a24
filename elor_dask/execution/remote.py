"""zarr's store for a URL, with failures that name the file, the cause and the cure."""

from typing import Any

from zarr.storage import FsspecStore

from elor_dask.execution.faults import remote_failures, unless_absent

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class RemoteStore(FsspecStore):
    def __str__(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        with remote_failures(url := f"{self}/{key}"):
            content = await super().get(key, *args, **kwargs)
            is_web = "http" in self.fs.protocol
            # zarr would read it as the fill value, and the check for absent chunks would miss it.
            if content is None and is_web and not key.endswith(_METADATA) and await self._has(url):
                raise FileNotFoundError(url)
            return content

    async def set(self, key: str, *args: Any, **kwargs: Any) -> None:
        with remote_failures(f"{self}/{key}"):
            await super().set(key, *args, **kwargs)

    async def _has(self, url: str) -> bool:
        with unless_absent():
            return bool(await self.fs._info(url))
        return False
