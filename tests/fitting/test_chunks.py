"""Chunks that are decoded in place, against zarr's own reading."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from elor_dask import ElorError
from elor_dask.execution.chunks import read_chunks
from elor_dask.execution.decoding import read_rows

VALUES = np.random.default_rng(0).normal(size=(25, 3)) * 100
DIRECT = {
    "default": {},
    "ours": {"compressors": [ZstdCodec(level=-1), Crc32cCodec()]},
    "zstd's checksum": {"compressors": [ZstdCodec(checksum=True)]},
    "blosc": {"compressors": [BloscCodec(cname="lz4", shuffle="bitshuffle")]},
    "raw": {"compressors": None},
    "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "format 2": {"zarr_format": 2},
    "format 2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
}
LEFT_TO_ZARR = {
    "gzip": {"compressors": [GzipCodec()]},
    "checksum first": {"compressors": [Crc32cCodec(), ZstdCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": [TransposeCodec(order=(1, 0))]},
    "sharded": {"shards": (20, 3)},
    "narrow": {"chunks": (10, 2)},
    "format 2, by column": {"zarr_format": 2, "order": "F"},
    "format 2, big-endian": {"zarr_format": 2, "dtype": ">f4"},
    "format 2, filtered": {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
}


def stored(path, values=VALUES, **options):
    options = {"chunks": (10, *values.shape[1:]), "dtype": "f4"} | options
    zarr.create_array(path, name="inner/X", shape=values.shape, **options)[:] = values
    return zarr.open_array(path, path="inner/X", mode="r")


@pytest.mark.parametrize("name", DIRECT | LEFT_TO_ZARR)
def test_every_layout_reads_as_zarr_reads_it(tmp_path, name):
    array = stored(tmp_path, **(DIRECT | LEFT_TO_ZARR)[name])
    assert (read_chunks(array, 0, 20) is not None) == (name in DIRECT)
    for start, stop in [(0, 10), (0, 25), (10, 25), (20, 25), (3, 20), (10, 14), (10, 10)]:
        np.testing.assert_array_equal(
            read_rows(array, start, stop), VALUES[start:stop].astype("f4")
        )


@pytest.mark.parametrize("dtype", ["i1", "i2", "u8", "f2", "f8"])
def test_vectors(tmp_path, dtype):
    values = np.arange(1, 26).astype(dtype)
    found = read_chunks(stored(tmp_path, values, dtype=dtype), 10, 25)
    np.testing.assert_array_equal(found, values[10:], strict=True)


def test_a_chunk_that_ends_like_an_unwritten_one(tmp_path):
    values = np.full(25, 0xA5, np.uint8)
    np.testing.assert_array_equal(read_rows(stored(tmp_path, values, dtype="u1"), 0, 25), values)


def test_a_missing_chunk_is_the_fill_value(tmp_path):
    array = stored(tmp_path, fill_value=7)
    (tmp_path / "inner/X/c/1/0").unlink()
    assert (read_rows(array, 0, 20)[10:] == 7).all()


@pytest.mark.parametrize("name", ["default", "ours", "blosc", "raw"])
@pytest.mark.parametrize("damage", ["empty", "cut", "of fewer rows", "of more rows"])
def test_damage_is_refused(tmp_path, name, damage):
    array, file = stored(tmp_path / "a", **DIRECT[name]), tmp_path / "a/inner/X/c/1/0"
    if damage.endswith("rows"):
        stored(tmp_path / "b", chunks=(9 if "fewer" in damage else 11, 3), **DIRECT[name])
        file.write_bytes((tmp_path / "b/inner/X/c/1/0").read_bytes())
    else:
        file.write_bytes(file.read_bytes()[: -9 if damage == "cut" else 0])
    with pytest.raises(ElorError, match=r"Rows 10 to 19 .* cannot be read"):
        read_rows(array, 10, 20)


def test_any_flipped_bit_is_refused(tmp_path):
    array, file = stored(tmp_path, **DIRECT["ours"]), tmp_path / "inner/X/c/0/0"
    content = file.read_bytes()
    for place in range(0, len(content), 7):
        file.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
        with pytest.raises(ElorError, match="damaged"):
            read_rows(array, 0, 10)


def test_a_blocks_memory_is_used_again_only_once_no_view_of_it_is_left(tmp_path):
    height = 2**19
    values = np.repeat(np.arange(1, 5, dtype=np.float32), height * 8).reshape(-1, 8)
    array = zarr.create_array(tmp_path, data=values, chunks=(height, 8))

    def block(index):
        return read_chunks(array, index * height, (index + 1) * height)

    column, place = block(0)[:, 3], block(1).ctypes.data
    third = block(2)
    assert third.ctypes.data == place
    fourth = block(3)
    assert (column == 1).all() and (third == 3).all() and (fourth == 4).all()
