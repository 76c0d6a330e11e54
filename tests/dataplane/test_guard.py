import pytest

from nodegate_dataplane.nft import guard, tables
from nodegate_dataplane.nft.guard import Guard

KNOWN_FLAGS = {
    "5.10": 0,
    "6.1": tables.NFT_TABLE_F_OWNER,
    "6.9": tables.NFT_TABLE_F_OWNER | tables.NFT_TABLE_F_PERSIST,
}


@pytest.mark.parametrize(
    ("mode", "kernel", "host_nft", "expected", "reason"),
    [
        ("off", "6.9", "1.1.3", Guard.NONE, "is off"),
        ("auto", "6.9", "1.0.6", Guard.OWNED, ""),
        ("auto", "6.1", "1.1.0", Guard.TWIN, ""),
        ("auto", "6.1", "absent", Guard.TWIN, ""),
        ("auto", "6.1", "1.0.6", Guard.NONE, "older than 1.1"),
        ("auto", "6.1", "no version", Guard.NONE, "older than 1.1"),
        ("auto", "6.1", "not mounted", Guard.NONE, "cannot be examined"),
        ("auto", "5.10", "1.1.3", Guard.NONE, "5.13"),
        ("twin", "6.9", "1.0.6", Guard.TWIN, ""),
        ("twin", "5.10", "1.1.3", Guard.NONE, "5.13"),
    ],
)
def test_the_choice(mode, kernel, host_nft, expected, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "kernel_knows", lambda flags: not flags & ~KNOWN_FLAGS[kernel])
    folder = tmp_path / "usr/lib/x86_64-linux-gnu"
    if host_nft != "not mounted":
        folder.mkdir(parents=True)
    if host_nft not in ("not mounted", "absent"):
        (folder / "libnftables.so.1.1.0").write_bytes(b"\x7fELF\0" + host_nft.encode() + b"\0")
    chosen, why_none = guard.choose(mode, tmp_path)
    assert chosen is expected
    assert reason in why_none and bool(why_none) == bool(reason)
