"""Log lines, as text or JSON. Whatever a message holds, it stays one line."""

import json
import logging
from datetime import UTC, datetime

from nodegate.model.errors import printable


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message})
        return f"{time} {level} {printable(message)}"


def configure(style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
