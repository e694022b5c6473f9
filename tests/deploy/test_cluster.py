import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

from kubernetes import client

from endoserve.cluster.status import _fetch_loaded_models
from endoserve.models.store import load_profile
from endoserve_tools.processes import wait_until
from tests.support.calls import send_http_request
from tests.support.paths import CHART_DIRECTORY


def test_status_reports_why_pods_are_not_ready(cluster, call_cli):
    """The cluster has no kubelet or scheduler, so the test writes the pod statuses itself."""
    namespace, core_api = cluster.create_namespace("status"), cluster.core
    command = "cluster", "--kubeconfig", cluster.kubeconfig, "-n", namespace
    assert "no endoserve release" in call_cli(*command, expected_status=1).err
    cluster.run_helm(namespace, "install", "endoserve", CHART_DIRECTORY)
    wait_until(lambda: len(core_api.list_namespaced_pod(namespace).items) == 3)
    pods = sorted(
        core_api.list_namespaced_pod(namespace).items, key=lambda pod: "triton" in pod.metadata.name
    )
    crashing_pod, unscheduled_pod, _ = (pod.metadata.name for pod in pods)

    core_api.create_node(
        {"metadata": {"name": "gpu-1"}, "status": {"capacity": {"nvidia.com/gpu": "2"}}}
    )
    binding = {"metadata": {"name": crashing_pod}, "target": {"kind": "Node", "name": "gpu-1"}}
    core_api.create_namespaced_pod_binding(crashing_pod, namespace, binding, _preload_content=False)
    states = {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
    }
    container = {
        "name": "orchestrator",
        "image": "x",
        "imageID": "",
        "ready": False,
        "restartCount": 4,
    }
    core_api.patch_namespaced_pod_status(
        crashing_pod, namespace, {"status": {"containerStatuses": [container | states]}}
    )
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "message": "Insufficient nvidia.com/gpu",
    }
    core_api.patch_namespaced_pod_status(
        unscheduled_pod, namespace, {"status": {"conditions": [condition]}}
    )

    table = call_cli(*command, expected_status=1).out
    for expected_text in (
        "0/2",
        "CrashLoopBackOff; last ended as OOMKilled",
        "Insufficient nvidia.com/gpu",
        "'nvidia.com/gpu': '2'",
    ):
        assert expected_text in table

    operator_command = *command, "--context", "operator", "--json"
    assert "403" in call_cli(*operator_command, expected_status=1).err
    role_binding = {
        "metadata": {"name": "operator"},
        "subjects": [{"kind": "User", "name": "operator"}],
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "Role",
            "name": "endoserve-operator",
        },
    }
    client.RbacAuthorizationV1Api(cluster.api).create_namespaced_role_binding(
        namespace, role_binding
    )
    status = json.loads(call_cli(*operator_command, expected_status=1).out)
    assert len(status["pods"]) == 3 and status["gpu_nodes"] is None


def test_loaded_models_are_read_from_pod_metrics(service, tmp_path):
    """A real API server does not proxy to loopback, so a file server fakes the proxy path."""
    metrics_path = tmp_path / "api/v1/namespaces/test/pods/https:pod:8080/proxy/metrics"
    metrics_path.parent.mkdir(parents=True)
    metrics_path.write_text(send_http_request(service, "/metrics")[1])

    class MetricsHandler(SimpleHTTPRequestHandler):
        def guess_type(self, path):
            return "text/plain; version=1.0.0; charset=utf-8"

    with HTTPServer(("127.0.0.1", 0), partial(MetricsHandler, directory=tmp_path)) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        api = client.ApiClient(client.Configuration(f"http://127.0.0.1:{proxy.server_port}"))
        pod = client.V1Pod(metadata=client.V1ObjectMeta(name="pod", namespace="test"))
        card = load_profile("realtime")[0].card
        assert f"{card.name} v{card.version}" in _fetch_loaded_models(client.CoreV1Api(api), pod)
