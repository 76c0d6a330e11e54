"""Other programs' nftables rules on a node."""

import contextlib
import re


@contextlib.contextmanager
def foreign_table(node, body, family="inet"):
    """Yields a function that reads one of the table's named counters."""

    def counted(name):
        return int(re.search(r"packets (\d+)", node.run("nft", f"list counter {family} theirs {name}"))[1])

    node.run("nft", "-f", "-", input=f"table {family} theirs {{\n{body}\n}}")
    try:
        yield counted
    finally:
        node.attempt("nft", f"delete table {family} theirs")


def chain(hook, priority, *rules, kind="filter"):
    name = f"{hook}_{priority}".replace("-", "minus")
    return f"chain {name} {{ type {kind} hook {hook} priority {priority};\n" + "\n".join(rules) + "\n}\n"
