"""Imports bindings that come from the distribution and are not on PyPI."""

import importlib
import sys
from types import ModuleType

from .errors import KernelError

_FOLDER = "/usr/lib/python3/dist-packages"


def import_binding(module: str, package: str) -> ModuleType:
    sys.path.append(_FOLDER)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise KernelError(f"the {module} binding is missing ({error}): install the package {package}") from error
    finally:
        sys.path.remove(_FOLDER)
