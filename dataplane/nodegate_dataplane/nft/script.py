"""A delta as nft commands, one a line. The tables must exist."""

from collections.abc import Iterator

from .ruleset import Delta, Set


def commands(delta: Delta, table: str, *, one_by_one: bool = False) -> Iterator[str]:
    """Yield commands in an order in which nothing is used before it exists or removed while in use."""
    for target in delta.new_sets:
        kind = "map" if target.data else "set"
        yield f"add {kind} {target.family} {table} {target.name} {{ {'; '.join(target.declaration)}; }}"
    for chain in delta.chains:
        yield f"add chain {chain.family} {table} {chain.name}" + (f" {{ {chain.hook} }}" if chain.hook else "")
        yield f"flush chain {chain.family} {table} {chain.name}"
    for chain in delta.chains:
        for rule in chain.rules:
            yield f"add rule {chain.family} {table} {chain.name} {rule}"
    for target, keys in delta.removed.items():
        yield _elements("delete", table, target, keys)
    for target, pairs in delta.added.items():
        texts = [_element(target, key, value) for key, value in pairs]
        for group in [[text] for text in texts] if one_by_one else [texts]:
            yield _elements("add", table, target, group)
    for name in delta.old_chains:
        yield f"flush chain {name.family} {table} {name.name}"
    for name, is_map in delta.old_sets:
        yield f"delete {'map' if is_map else 'set'} {name.family} {table} {name.name}"
    for name in delta.old_chains:
        yield f"delete chain {name.family} {table} {name.name}"


def _elements(verb: str, table: str, target: Set, texts: list[str]) -> str:
    return f"{verb} element {target.family} {table} {target.name} {{ {', '.join(texts)} }}"


def _element(target: Set, key: str, value: str) -> str:
    if target.data:
        return f"{key} : {value}"
    return f'{key} comment "{value}"' if value else key
