"""The mapping from which a ruleset is made."""

from collections.abc import Iterator


class Tracked[Key, Value]:
    """A reference-counted mapping that remembers what each changed key held at the last commit.

    A key may be added many times, even with different values. It keeps the first until that one is removed.
    """

    __slots__ = ("_committed", "_duplicates", "values")

    def __init__(self) -> None:
        self.values: dict[Key, Value] = {}
        self._duplicates: dict[Key, list[Value]] = {}  # Every addition of a key beyond the one in `values`.
        self._committed: dict[Key, Value | None] = {}  # Only for the keys that may have changed. None is absent.

    def add(self, key: Key, value: Value) -> None:
        if key in self.values:
            self._duplicates.setdefault(key, []).append(value)
        else:
            self._committed.setdefault(key, None)
            self.values[key] = value

    def remove(self, key: Key, value: Value) -> None:
        duplicates = self._duplicates.get(key)
        if duplicates is None:
            self._committed.setdefault(key, self.values.pop(key))
            return
        if value in duplicates:
            duplicates.remove(value)
        else:
            self._committed.setdefault(key, self.values.pop(key))
            self.values[key] = duplicates.pop()
        if not duplicates:
            del self._duplicates[key]

    def changes(self) -> Iterator[tuple[Key, Value | None, Value | None]]:
        """Yield each key that differs from the last commit, with its old and its new value."""
        for key, old in self._committed.items():
            new = self.values.get(key)
            if new != old:
                yield key, old, new

    def committed(self) -> None:
        self._committed.clear()
