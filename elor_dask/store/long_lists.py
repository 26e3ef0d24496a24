"""Keep the labels of a million groups out of a store's header, which every reader parses."""

import json
from typing import Any

import numpy as np

_LONGEST = 5000
_MARK = "long_list"


def set_aside(header: dict[str, Any]) -> np.ndarray | None:
    """Replace the header's long lists by their numbers. Return them as the bytes of a JSON list."""
    lists: list[Any] = []

    def shortened(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shortened(item) for key, item in value.items()}
        if isinstance(value, list) and len(value) > _LONGEST:
            lists.append(value)
            return {_MARK: len(lists) - 1}
        return list(map(shortened, value)) if isinstance(value, list) else value

    header.update(shortened(header))
    return np.frombuffer(json.dumps(lists).encode(), np.uint8) if lists else None


def put_back(header: dict[str, Any], stored: np.ndarray) -> dict[str, Any]:
    lists = json.loads(stored.tobytes())

    def whole(value: Any) -> Any:
        if isinstance(value, dict):
            is_mark = list(value) == [_MARK] and isinstance(value[_MARK], int)
            return lists[value[_MARK]] if is_mark else {k: whole(v) for k, v in value.items()}
        return list(map(whole, value)) if isinstance(value, list) else value

    return whole(header)
