"""Writes a Service's status."""

from typing import Any

import msgspec

from nodegate.model import kinds, names
from nodegate.model.objects import Service
from nodegate.sources.api.client import APPLY, STRATEGIC, Api
from nodegate.sources.api.events import timestamp
from nodegate.sources.decoding import assignments, wire

from .status import Status


def has_leftovers(service: Service) -> bool:
    """For a Service that we do not serve. A LoadBalancer keeps the record of its virtual IPs, in case it comes back."""
    return service.condition is not None or (service.assignments is not None and not service.is_load_balancer)


async def write(api: Api, service: Service, resource_version: int, status: Status | None) -> bytes:
    """Write a status and drop ServiceLB's finalizers; with no status, take our conditions away. Return the Service."""
    path = f"{kinds.SERVICE.path(service.namespace, service.name)}/status"
    metadata: dict[str, Any] = {"resourceVersion": str(resource_version)}
    # Where another controller serves it now, ServiceLB's finalizers may be in use again.
    is_handed_over = not status and service.is_load_balancer and not service.deleting
    if service.finalizers and not is_handed_over:
        metadata["$deleteFromPrimitiveList/finalizers"] = service.finalizers
    patch: dict[str, Any] = {}
    if status:
        ingress = [{"ip": address, "ipMode": status.ip_mode} for address in status.ingress]
        conditions = [_condition(service, status), *_pool_conditions(service, status)]
        patch = {"loadBalancer": {"ingress": ingress or None}, "conditions": conditions}
        if ingress and status.ingress == service.ingress and service.status_writer != names.FIELD_MANAGER:
            metadata["resourceVersion"] = await _become_field_manager(api, path, service, resource_version, ingress)
    elif has_leftovers(service):
        patch = {"conditions": [_deletion(names.SERVING_CONDITION)]}
        if not service.is_load_balancer:
            patch["conditions"].append(_deletion(names.POOL_CONDITION))
    return await api.call("PATCH", path, {"metadata": metadata, "status": patch}, STRATEGIC)


def _condition(service: Service, status: Status) -> dict[str, str]:
    condition = {"type": names.SERVING_CONDITION, **status.condition._asdict()}
    if not service.condition or service.condition.status != status.condition.status:
        condition["lastTransitionTime"] = timestamp()
    return condition


def _pool_conditions(service: Service, status: Status) -> list[dict[str, str]]:
    if status.assignments is None:
        return [] if service.assignments is None else [_deletion(names.POOL_CONDITION)]
    message = assignments.encode(status.assignments)
    condition = {"type": names.POOL_CONDITION, "status": "True", "reason": "UsesPools", "message": message}
    if service.assignments is None:
        condition["lastTransitionTime"] = timestamp()
    return [condition]


def _deletion(condition_type: str) -> dict[str, str]:
    return {"type": condition_type, "$patch": "delete"}


async def _become_field_manager(
    api: Api, path: str, service: Service, resource_version: int, ingress: list[dict[str, str]]
) -> str:
    """Take the list of addresses over by server-side apply, and return the new resource version.

    A patch that does not change the list leaves it with its last writer. Once a node in it has gone, the list would
    then look like another controller's, and we would stand by.
    """
    body = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": service.name, "resourceVersion": str(resource_version)},
        "status": {"loadBalancer": {"ingress": ingress}},
    }
    answer = await api.call("PATCH", path, body, APPLY, fieldManager=names.FIELD_MANAGER, force="true")
    return msgspec.json.decode(answer, type=wire.Object).metadata.resource_version
