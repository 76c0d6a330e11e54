"""Writes a Service's status."""

from typing import Any

import msgspec

from nodegate.model import kinds, names
from nodegate.model.objects import Service
from nodegate.sources.api.client import APPLY, STRATEGIC, Api
from nodegate.sources.api.events import timestamp
from nodegate.sources.decoding import wire

from .status import Status


async def service_status(api: Api, service: Service, version: int, status: Status | None) -> bytes:
    """Write a status and drop ServiceLB's finalizers; with no status, take our condition away."""
    path = f"{kinds.SERVICE.path(service.namespace, service.name)}/status"
    patch: dict[str, Any] = {"metadata": {"resourceVersion": str(version)}}
    if service.finalizers:
        patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = service.finalizers
    if status is None:
        patch["status"] = (
            {"conditions": [{"type": names.SERVING_CONDITION, "$patch": "delete"}]} if service.condition else {}
        )
    else:
        condition = {"type": names.SERVING_CONDITION, **status.condition._asdict()}
        if not service.condition or service.condition.status != status.condition.status:
            condition["lastTransitionTime"] = timestamp()
        ingress = [{"ip": each, "ipMode": status.ip_mode} for each in status.ingress]
        if ingress and status.ingress == service.ingress and service.status_writer != names.FIELD_MANAGER:
            # A patch that changes nothing leaves the list another's, and it would look foreign once a node has gone.
            claim: dict[str, Any] = {
                "apiVersion": "v1",
                "kind": "Service",
                "status": {"loadBalancer": {"ingress": ingress}},
            }
            claim["metadata"] = {"name": service.name, "resourceVersion": str(version)}
            answer = await api.call("PATCH", path, claim, APPLY, fieldManager=names.FIELD_MANAGER, force="true")
            patch["metadata"]["resourceVersion"] = msgspec.json.decode(
                answer, type=wire.Object
            ).metadata.resource_version
        patch["status"] = {"loadBalancer": {"ingress": ingress or None}, "conditions": [condition]}
    return await api.call("PATCH", path, patch, STRATEGIC)
