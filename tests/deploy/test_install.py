"""The chart, installed in a real Kubernetes API server."""

import base64
import re
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
import yaml
from kubernetes import client
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from endoserve_tools.processes import find_free_port, run_process, run_triton, wait_until
from tests.support.calls import get_rpc_error, send_http_request
from tests.support.paths import CHART_DIRECTORY
from tests.support.samples import build_request
from tests.support.volumes import list_secret_items

INSTALL = "install", "endoserve", CHART_DIRECTORY
UPGRADE = "upgrade", "endoserve", CHART_DIRECTORY


def test_upgrade_and_rollback_preserve_secrets(cluster):
    namespace = cluster.create_namespace("lifecycle")

    def read_image():
        deployment = cluster.apps.read_namespaced_deployment("endoserve", namespace)
        return deployment.spec.template.spec.containers[0].image

    cluster.run_helm(namespace, *INSTALL)
    # Pods are created only if the namespace's "restricted" policy admits them.
    wait_until(lambda: len(cluster.core.list_namespaced_pod(namespace).items) == 3)
    first_image, secrets = read_image(), cluster.read_secrets(namespace)
    assert len(secrets) == 3
    changes = "imageTag=next,models.existingClaim=models"
    peers = "networkPolicy.clients[0].podSelector.matchLabels.room=one"
    cluster.run_helm(namespace, *UPGRADE, "--set", changes, "--set", peers)
    assert read_image().endswith(":next") and cluster.read_secrets(namespace) == secrets
    cluster.run_helm(namespace, "rollback", "endoserve")
    assert read_image() == first_image and cluster.read_secrets(namespace) == secrets

    cluster.run_helm(namespace, *UPGRADE, "--set", "tls.extraDnsNames={rooms.example}")
    before, after = secrets["endoserve-tls"], cluster.read_secrets(namespace)["endoserve-tls"]
    assert after["ca.crt"] == before["ca.crt"] and after["tls.crt"] != before["tls.crt"]

    request = {
        "user": f"system:serviceaccount:{namespace}:endoserve",
        "resourceAttributes": {"verb": "get", "resource": "secrets", "namespace": namespace},
    }
    review = client.AuthorizationV1Api(cluster.api).create_subject_access_review({"spec": request})
    assert not review.status.allowed


def test_triton_keeps_previous_profile_for_one_upgrade(cluster):
    namespace = cluster.create_namespace("profiles")

    def read_linked_profiles():
        (container,) = read_pod_specs(cluster, namespace)["endoserve-triton"]["initContainers"]
        return set(container["args"][2:]) - {""}

    cluster.run_helm(namespace, *INSTALL)
    assert read_linked_profiles() == {"cluster"}
    for expected in ({"cluster", "reference"}, {"reference"}):
        cluster.run_helm(namespace, *UPGRADE, "--set", "profile=reference")
        assert read_linked_profiles() == expected


@pytest.mark.parametrize(("platform", "pod_count"), [("gke", 3), ("k3s", 2), ("openshift", 3)])
def test_example_values_install(cluster, platform, pod_count):
    namespace = cluster.create_namespace(platform)
    if platform == "k3s":  # k3s creates this RuntimeClass itself.
        runtime_class = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        client.NodeV1Api(cluster.api).create_runtime_class(runtime_class)
    cluster.run_helm(
        namespace, *INSTALL, "-f", CHART_DIRECTORY / f"examples/values-{platform}.yaml"
    )
    assert wait_until(lambda: len(cluster.core.list_namespaced_pod(namespace).items) == pod_count)


class FakeKubelet:
    """Writes a pod's Secrets to a directory, and maps its paths, hosts and ports to local ones."""

    def __init__(self, secrets, directory):
        self.secrets, self.directory = secrets, directory
        self.ports = {str(port): str(find_free_port()) for port in (50051, 8080, 8001)}

    def prepare_container(self, pod, kind="containers"):
        """Returns the command and the environment of the pod's one container of that kind."""
        (container,) = pod[kind]
        root = self.directory / container["name"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container.get("volumeMounts", ()):
            for secret_name, item in list_secret_items(volumes[mount["name"]]):
                path = Path(f"{root}{mount['mountPath']}", item["path"])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(base64.b64decode(self.secrets[secret_name][item["key"]]))

        def localize_value(text):
            text = re.sub(r"[\w.-]+\.svc", "localhost", text).replace("0.0.0.0", "127.0.0.1")
            text = re.sub(r"\d+(?=$|/readyz)", lambda port: self.ports.get(port[0], port[0]), text)
            return text.replace("/secrets/", f"{root}/secrets/")

        program, *arguments = map(localize_value, container["command"] + container.get("args", []))
        env = {item["name"]: localize_value(item["value"]) for item in container.get("env", ())}
        return [Path(sys.executable).with_name(program), *arguments], env


def assert_probes_pass(server, pod, context=None):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        path = pod["containers"][0][probe]["httpGet"]["path"]
        assert send_http_request(server, path, context=context)[0] == 200


def read_pod_specs(cluster, namespace):
    deployments = cluster.apps.list_namespaced_deployment(namespace)
    return {
        deployment["metadata"]["name"]: deployment["spec"]["template"]["spec"]
        for deployment in cluster.api.sanitize_for_serialization(deployments)["items"]
    }


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("triton", ("--set", "tls.mutual=true,profile=realtime")),
        ("embedded", ("-f", CHART_DIRECTORY / "values-cpu.yaml")),
    ],
    ids=["triton", "embedded"],
)
def test_real_programs_run_with_chart_arguments(
    cluster, triton_repository, tmp_path, backend, options
):
    namespace = cluster.create_namespace(backend)
    cluster.run_helm(namespace, *INSTALL, *options)
    kubelet = FakeKubelet(cluster.read_secrets(namespace), tmp_path)
    pods = read_pod_specs(cluster, namespace)
    hooks = yaml.safe_load_all(cluster.run_helm(namespace, "get", "hooks", "endoserve"))
    (test_pod,) = filter(None, hooks)
    cluster.core.create_namespaced_pod(namespace, test_pod)

    with ExitStack() as stack:
        wait_command, _ = kubelet.prepare_container(test_pod["spec"], "initContainers")
        waiter = stack.enter_context(run_process(wait_command))
        waiter.wait_for_log("waiting for https://localhost:")
        if backend == "triton":
            (_, *arguments), _ = kubelet.prepare_container(pods["endoserve-triton"])
            # As in the image and the pod, the repository is made of links to the models.
            (repository := tmp_path / "repository").mkdir()
            for model_directory in triton_repository.iterdir():
                (repository / model_directory.name).symlink_to(model_directory)
            arguments = [a.replace("/tmp/repository", str(repository)) for a in arguments]
            triton = stack.enter_context(run_triton(*arguments, port=int(kubelet.ports["8001"])))
            assert_probes_pass(triton, pods["endoserve-triton"])
            ca_path = str(tmp_path / "triton/secrets/triton/ca.crt")
            anonymous = InferenceServerClient(
                triton.grpc_address, ssl=True, root_certificates=ca_path
            )
            with pytest.raises(InferenceServerException):  # It has no client certificate.
                anonymous.is_server_live()

        server = stack.enter_context(run_process(*kubelet.prepare_container(pods["endoserve"])))
        server.read_addresses()
        server.wait_until_ready()
        assert "ENDOSERVE_" not in server.log  # An unknown variable would log a warning.
        ca_path = tmp_path / "orchestrator/secrets/tls/ca.crt"
        assert_probes_pass(server, pods["endoserve"], ssl.create_default_context(cafile=ca_path))
        credentials = grpc.ssl_channel_credentials(ca_path.read_bytes())
        code, _ = get_rpc_error(server, build_request(), credentials=credentials)
        assert code in ("UNAUTHENTICATED", "UNAVAILABLE")

        assert waiter.process.wait(120) == 0
        command, _ = kubelet.prepare_container(test_pod["spec"])
        completed = subprocess.run(command, capture_output=True, text=True)
        assert completed.stdout.count("ok:") == 4, completed.stderr
