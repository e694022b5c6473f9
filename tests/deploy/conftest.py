import json
import ssl
import subprocess
from contextlib import ExitStack, suppress

import pytest
import trustme
import yaml
from kubernetes import client, config

from endoserve_tools.processes import START_TIMEOUT_S, find_free_port, run_process, wait_until
from tests.support.calls import send_http_request
from tests.support.paths import CHART_DIRECTORY

USERS = ("admin", "operator")


class Cluster:
    """A real kube-apiserver and controller manager, with no kubelet and no scheduler."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.api = config.new_client_from_config(str(kubeconfig))
        self.core, self.apps = client.CoreV1Api(self.api), client.AppsV1Api(self.api)

    def create_namespace(self, name):
        """Creates a namespace that enforces the "restricted" Pod Security level."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.core.create_namespace({"metadata": {"name": name, "labels": labels}})
        return name

    def run_helm(self, namespace, *arguments):
        command = ["helm", "--kubeconfig", self.kubeconfig, "-n", namespace, *arguments]
        completed = subprocess.run(command, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    def read_secrets(self, namespace):
        secrets = self.core.list_namespaced_secret(namespace, field_selector="type=Opaque").items
        return {secret.metadata.name: secret.data for secret in secrets}


@pytest.fixture(scope="session")
def render_chart(find_program):
    def render_objects(*options):
        """Returns the output of `helm template`, keyed by (kind, name)."""
        command = [find_program("helm"), "template", "endoserve", CHART_DIRECTORY]
        command += ["--kube-version", "1.34", *options]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        objects = filter(None, yaml.safe_load_all(output))
        return {(item["kind"], item["metadata"]["name"]): item for item in objects}

    return render_objects


def write_credentials(directory, url):
    """Writes the API server's certificate, its token file, and a kubeconfig for each user."""
    ca = trustme.CA(key_type=trustme.KeyType.RSA)
    certificate = ca.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    certificate.cert_chain_pems[0].write_to_path(directory / "tls.crt")
    certificate.private_key_pem.write_to_path(directory / "tls.key")
    ca.cert_pem.write_to_path(directory / "ca.crt")
    tokens = "admin-token,admin,1,system:masters\noperator-token,operator,2\n"
    (directory / "tokens").write_text(tokens)
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "admin",
        "clusters": [
            {"name": "test", "cluster": {"server": url, "certificate-authority": "ca.crt"}}
        ],
        "users": [{"name": user, "user": {"token": f"{user}-token"}} for user in USERS],
        "contexts": [
            {"name": user, "context": {"cluster": "test", "user": user}} for user in USERS
        ],
    }
    (directory / "kubeconfig").touch(0o600)
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))


@pytest.fixture(scope="session")
def cluster(find_program, tmp_path_factory):
    for name in ("helm", "etcd", "kube-apiserver", "kube-controller-manager"):
        find_program(name)
    directory, port = tmp_path_factory.mktemp("cluster"), find_free_port()
    url, key = f"https://127.0.0.1:{port}", directory / "tls.key"
    etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    write_credentials(directory, url)
    etcd_command = (
        f"etcd --data-dir={directory}/etcd --unsafe-no-fsync --listen-client-urls={etcd_url} "
        f"--advertise-client-urls={etcd_url} --listen-peer-urls={peer_url} "
        f"--initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
    )
    api_server_command = (
        f"kube-apiserver --etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port} "
        f"--advertise-address=127.0.0.1 --tls-cert-file={directory}/tls.crt "
        f"--tls-private-key-file={key} --watch-cache=false --endpoint-reconciler-type=none "
        f"--token-auth-file={directory}/tokens --authorization-mode=RBAC "
        f"--service-account-issuer={url} --service-account-key-file={key} "
        f"--service-account-signing-key-file={key}"
    )
    controller_command = (
        f"kube-controller-manager --kubeconfig={directory}/kubeconfig --secure-port=0 "
        "--leader-elect=false --controllers=deployment,replicaset"
    )
    with ExitStack() as stack:
        stack.enter_context(run_process(etcd_command.split()))
        api_server = stack.enter_context(run_process(api_server_command.split()))
        api_server.http_url, context = url, ssl.create_default_context(cafile=directory / "ca.crt")

        def is_ready():
            assert api_server.process.poll() is None, api_server.log
            with suppress(OSError):
                return send_http_request(api_server, "/readyz", context=context)[0] == 200

        wait_until(is_ready, START_TIMEOUT_S)
        stack.enter_context(run_process(controller_command.split()))
        yield Cluster(directory / "kubeconfig")
