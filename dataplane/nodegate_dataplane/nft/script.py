"""A delta as nft commands, one a line. The tables must exist."""

from collections.abc import Iterator

from .ruleset import Delta, Set


def commands(delta: Delta, table: str, *, one_by_one: bool = False) -> Iterator[str]:
    """Yield commands in an order in which nothing is used before it exists or removed while in use.

    With `one_by_one`, each new element has a command of its own, so that a refused one can be left out.
    """
    for target in delta.new_sets:
        keyword = "map" if target.data else "set"
        declaration = "; ".join(target.declaration)
        yield f"add {keyword} {target.family} {table} {target.name} {{ {declaration}; }}"
    for chain in delta.chains:
        hook = f" {{ {chain.hook} }}" if chain.hook else ""
        yield f"add chain {chain.family} {table} {chain.name}{hook}"
        yield f"flush chain {chain.family} {table} {chain.name}"
    for chain in delta.chains:
        for rule in chain.rules:
            yield f"add rule {chain.family} {table} {chain.name} {rule}"
    for target, keys in delta.removed.items():
        yield _elements("delete", table, target, keys)
    for target, pairs in delta.added.items():
        texts = [_element(target, key, value) for key, value in pairs]
        if one_by_one:
            for text in texts:
                yield _elements("add", table, target, [text])
        else:
            yield _elements("add", table, target, texts)
    # An old chain's rules may use an old set, and an old verdict map may jump to an old chain.
    for name in delta.old_chains:
        yield f"flush chain {name.family} {table} {name.name}"
    for name, is_map in delta.old_sets:
        keyword = "map" if is_map else "set"
        yield f"delete {keyword} {name.family} {table} {name.name}"
    for name in delta.old_chains:
        yield f"delete chain {name.family} {table} {name.name}"


def _elements(verb: str, table: str, target: Set, texts: list[str]) -> str:
    return f"{verb} element {target.family} {table} {target.name} {{ {', '.join(texts)} }}"


def _element(target: Set, key: str, value: str) -> str:
    if target.data:
        return f"{key} : {value}"
    return f'{key} comment "{value}"' if value else key
