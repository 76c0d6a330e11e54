"""Brings a CRD up to the chart's, which Helm itself does only at the first install."""

from typing import Any

from nodegate.model import kinds
from nodegate.sources.api.client import APPLY, Api

_CRD = kinds.Kind("CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions")
# Helm 4 applies crds/ at every install, and would refuse to change a field that has another manager.
_FIELD_MANAGER = "helm"


async def renew(api: Api, crd: dict[str, Any]) -> None:
    path = _CRD.path(name=crd["metadata"]["name"])
    await api.call("PATCH", path, crd, APPLY, fieldManager=_FIELD_MANAGER, force="true")
