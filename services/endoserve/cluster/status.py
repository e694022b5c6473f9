"""Reads the status of a namespace's endoserve releases from the Kubernetes API.

The dataclasses' field names are the public keys of `endoserve cluster --json`.
"""

from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config
from prometheus_client.parser import text_string_to_metric_families

from endoserve.errors import ConfigurationError

_COMPONENT_LABEL = "app.kubernetes.io/component"
_LABEL_SELECTOR = f"app.kubernetes.io/name=endoserve,{_COMPONENT_LABEL} in (orchestrator,triton)"
_FAILURE_CONDITIONS = {("ReplicaFailure", "True"), ("Progressing", "False")}
_TIMEOUT_S = 10


@dataclass(frozen=True)
class DeploymentStatus:
    """A deployment's ready and desired (`wanted`) replica counts, and any rollout failure."""

    name: str
    ready: int
    wanted: int
    fault: str


@dataclass(frozen=True)
class PodStatus:
    """A pod's state and loaded models. `not_ready_because` is empty for a ready pod."""

    name: str
    node: str
    restarts: int
    not_ready_because: str
    models: list[str]


@dataclass(frozen=True)
class GpuNodeStatus:
    """A node's readiness, and its allocatable GPU count by resource name."""

    name: str
    gpus: dict[str, str]
    ready: bool


@dataclass(frozen=True)
class ClusterStatus:
    """The status of every endoserve release in one namespace."""

    namespace: str
    deployments: list[DeploymentStatus]
    pods: list[PodStatus]
    gpu_nodes: list[GpuNodeStatus] | None  # None if the caller lacks permission to list nodes

    @property
    def is_healthy(self) -> bool:
        """Whether every deployment has at least one replica, and all of its replicas are ready."""
        return all(0 < deployment.wanted <= deployment.ready for deployment in self.deployments)


def fetch_cluster_status(
    kubeconfig: Path | None, context_name: str | None, namespace: str | None
) -> ClusterStatus:
    """Queries the API server. An argument that is None takes kubectl's default."""
    config_file = str(kubeconfig) if kubeconfig else None
    try:
        api = config.new_client_from_config(config_file, context_name, persist_config=False)
        contexts, current_context = config.list_kube_config_contexts(config_file)
        context = next((item for item in contexts if item["name"] == context_name), current_context)
        namespace = namespace or context["context"].get("namespace", "default")
        return _fetch_namespace_status(api, namespace)
    except config.ConfigException as error:
        raise ConfigurationError(f"cannot load the kubeconfig: {error}") from None
    except client.ApiException as error:
        raise ConfigurationError(
            f"the Kubernetes API returned {error.status} {error.reason}"
        ) from None
    except urllib3.exceptions.HTTPError as error:
        raise ConfigurationError(f"cannot connect to the Kubernetes API: {error}") from None


def _fetch_namespace_status(api: Any, namespace: str) -> ClusterStatus:
    core_api = client.CoreV1Api(api)
    query = {"label_selector": _LABEL_SELECTOR, "_request_timeout": _TIMEOUT_S}
    deployments = client.AppsV1Api(api).list_namespaced_deployment(namespace, **query).items
    if not deployments:
        raise ConfigurationError(f"no endoserve release in the namespace {namespace!r}")
    warnings_by_uid = _fetch_latest_warnings(core_api, namespace)
    pods = core_api.list_namespaced_pod(namespace, **query).items
    return ClusterStatus(
        namespace,
        [_build_deployment_status(deployment) for deployment in deployments],
        [_fetch_pod_status(core_api, pod, warnings_by_uid.get(pod.metadata.uid)) for pod in pods],
        _fetch_gpu_nodes(core_api),
    )


def _fetch_latest_warnings(core_api: Any, namespace: str) -> dict[str, str]:
    """Returns each object's most recent Warning event, by the object's UID."""
    events = core_api.list_namespaced_event(
        namespace, field_selector="type=Warning", _request_timeout=_TIMEOUT_S
    ).items
    events.sort(key=lambda event: event.last_timestamp or event.metadata.creation_timestamp)
    return {event.involved_object.uid: f"{event.reason}: {event.message}" for event in events}


def _build_deployment_status(deployment: Any) -> DeploymentStatus:
    failure_messages = [
        condition.message
        for condition in deployment.status.conditions or ()
        if (condition.type, condition.status) in _FAILURE_CONDITIONS
    ]
    return DeploymentStatus(
        deployment.metadata.name,
        deployment.status.ready_replicas or 0,
        deployment.spec.replicas,
        "; ".join(failure_messages),
    )


def _fetch_pod_status(core_api: Any, pod: Any, warning: str | None) -> PodStatus:
    not_ready_reason = _get_not_ready_reason(pod, warning)
    # An orchestrator is ready only while Triton has loaded the model versions in its metrics.
    is_serving = not not_ready_reason and pod.metadata.labels[_COMPONENT_LABEL] == "orchestrator"
    return PodStatus(
        pod.metadata.name,
        pod.spec.node_name or "",
        sum(container.restart_count for container in pod.status.container_statuses or ()),
        not_ready_reason,
        _fetch_loaded_models(core_api, pod) if is_serving else [],
    )


def _is_ready(pod_or_node: Any) -> bool:
    conditions = pod_or_node.status.conditions or ()
    return any(condition.type == "Ready" and condition.status == "True" for condition in conditions)


def _get_not_ready_reason(pod: Any, warning: str | None) -> str:
    if pod.metadata.deletion_timestamp:
        return "shutting down"
    if _is_ready(pod):
        return ""
    if not pod.spec.node_name:
        conditions = {condition.type: condition for condition in pod.status.conditions or ()}
        scheduled = conditions.get("PodScheduled")
        return f"not scheduled: {scheduled.message}" if scheduled else "not scheduled yet"
    for container in pod.status.container_statuses or ():
        if state := container.state.waiting or container.state.terminated:
            reasons = [state.reason, state.message or warning]
            if last_exit := container.last_state and container.last_state.terminated:
                reasons.append(
                    f"last ended as {last_exit.reason}, with status {last_exit.exit_code}"
                )
            return "; ".join(filter(None, reasons))
    return warning or pod.status.message or "the readiness probe has not passed yet"


def _fetch_loaded_models(core_api: Any, pod: Any) -> list[str]:
    try:
        metrics_text = core_api.connect_get_namespaced_pod_proxy_with_path(
            f"https:{pod.metadata.name}:8080",
            pod.metadata.namespace,
            "metrics",
            _request_timeout=_TIMEOUT_S,
        )
    except client.ApiException, urllib3.exceptions.HTTPError:
        return ["unknown: the pod can't be reached through the API server"]
    return [
        f"{sample.labels['model']} v{sample.labels['version']}"
        for family in text_string_to_metric_families(metrics_text)
        for sample in family.samples
        if sample.name == "endoserve_model_info"
    ]


def _fetch_gpu_nodes(core_api: Any) -> list[GpuNodeStatus] | None:
    try:
        nodes = core_api.list_node(_request_timeout=_TIMEOUT_S).items
    except client.ApiException as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise
    gpu_nodes = []
    for node in nodes:
        resources = node.status.allocatable or {}
        gpus = {
            name: count for name, count in resources.items() if "gpu" in name or "/mig-" in name
        }
        if gpus:
            gpu_nodes.append(GpuNodeStatus(node.metadata.name, gpus, _is_ready(node)))
    return gpu_nodes
