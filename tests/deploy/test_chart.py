"""What `helm template` renders."""

import base64
import json
import re
import subprocess

import pytest
from cryptography import x509

from endoserve_tools.chart_reference import list_chart_values, render_values_table
from tests.support.paths import CHART_DIRECTORY
from tests.support.volumes import list_secret_items

EXAMPLES_DIRECTORY = CHART_DIRECTORY / "examples"
CPU_VALUES = "-f", CHART_DIRECTORY / "values-cpu.yaml"
MONITORING_APIS = [
    f"--api-versions=monitoring.coreos.com/v1/{kind}"
    for kind in ("ServiceMonitor", "PrometheusRule")
]


def get_pod_spec(objects, name):
    return objects["Deployment", name]["spec"]["template"]["spec"]


def get_render_error(render_chart, *options):
    with pytest.raises(subprocess.CalledProcessError) as raised:
        render_chart(*options)
    return raised.value.stderr.decode()


def set_values(**values):
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


def list_mounted_secrets(objects):
    """Returns the (Secret, key) pairs that the pods mount."""
    pods = [get_pod_spec(objects, name) for kind, name in objects if kind == "Deployment"]
    pods += [item["spec"] for (kind, _), item in objects.items() if kind == "Pod"]
    return {
        (secret_name, item["key"])
        for pod in pods
        for volume in pod["volumes"]
        for secret_name, item in list_secret_items(volume)
    }


@pytest.mark.parametrize(
    "setting", ["replcas=2", "triton.gpus=2", "backend=other", "targets.p95Ms=0"]
)
def test_schema_rejects_unknown_keys_and_values(render_chart, setting):
    assert "schema" in get_render_error(render_chart, "--set", setting)


def test_every_value_is_described_in_schema_and_values_file():
    lines = (CHART_DIRECTORY / "values.yaml").read_text().splitlines()
    comments = " ".join(line.strip().removeprefix("# ") for line in lines if "# " in line)
    for value in list_chart_values():
        assert value.description.endswith(".") and value.description in comments, value.name
    assert "| `triton.gpu.count` | integer | `1` | The number of GPUs" in render_values_table()


def test_defaults_are_secure(render_chart):
    objects = render_chart()
    for name in ("endoserve", "endoserve-triton"):
        pod = get_pod_spec(objects, name)
        assert not pod["automountServiceAccountToken"] and not pod["enableServiceLinks"]
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert "ca.key" not in str(pod)
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert "replicas" not in objects["Deployment", "endoserve"]["spec"]
    (rule,) = objects["NetworkPolicy", "endoserve-triton"]["spec"]["ingress"]
    assert rule["from"] == [{"podSelector": objects["Deployment", "endoserve"]["spec"]["selector"]}]
    assert not any("Binding" in kind for kind, _ in objects)


@pytest.mark.parametrize(
    ("options", "profile"),
    [((), "cluster"), (CPU_VALUES, "realtime"), (("--set", "profile=own"), "own")],
)
def test_default_profile_depends_on_backend(render_chart, options, profile):
    (container,) = get_pod_spec(render_chart(*options), "endoserve")["containers"]
    assert {"name": "ENDOSERVE_PROFILE", "value": profile} in container["env"]


def test_monitoring_requires_its_crds_and_triton_requires_its_backend(render_chart):
    monitoring_kinds = {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert not monitoring_kinds & {kind for kind, _ in render_chart()}
    labels = "--set", "monitoring.labels.release=stack"
    objects = render_chart(*CPU_VALUES, *MONITORING_APIS, *labels)
    assert monitoring_kinds <= {kind for kind, _ in objects}
    assert objects["PrometheusRule", "endoserve"]["metadata"]["labels"]["release"] == "stack"
    assert not any("triton" in name for _, name in objects)


@pytest.mark.parametrize("component", ["orchestrator", "triton"])
def test_pod_values_reach_pod(render_chart, component):
    pod_fields = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "priorityClassName": "clinical",
        "runtimeClassName": "nvidia",
        "nodeSelector": {"pool": "endoscopy"},
    }
    volume, mount = {"name": "extra", "emptyDir": {}}, {"name": "extra", "mountPath": "/extra"}
    env = [{"name": name, "value": "a: b"} for name in ("HOME", "ENDOSERVE_MAX_CALLS")]
    values = {"extraEnv": env, "extraVolumes": [volume], "extraVolumeMounts": [mount]}
    values |= {"podLabels": {"team": "true"}, "podAnnotations": {"note": "a: 'b'"}}
    objects = render_chart(*set_values(**{component: pod_fields | values}))
    name = "endoserve-triton" if component == "triton" else "endoserve"
    template = objects["Deployment", name]["spec"]["template"]
    pod, (container,) = template["spec"], template["spec"]["containers"]
    assert {field: pod[field] for field in pod_fields} == pod_fields
    assert volume in pod["volumes"] and mount in container["volumeMounts"]
    assert container["env"][-2:] == env
    assert len({item["name"] for item in container["env"]}) == len(container["env"])
    assert template["metadata"]["labels"]["team"] == "true"
    assert template["metadata"]["annotations"]["note"] == "a: 'b'"


def test_name_labels_and_annotations_reach_every_object(render_chart):
    options = set_values(
        fullnameOverride="scope",
        commonLabels={"team": "007", "app.kubernetes.io/name": "other"},
        commonAnnotations={"owner": "ward: 3"},
        ingress={"grpc": {"host": "a.example"}},
        gateway={"httpHost": "b.example", "parentRefs": [{"name": "edge"}]},
    )
    for extra_options in ((), ("--set=certManager.enabled=true",)):
        for (_, name), item in render_chart(*options, *extra_options, *MONITORING_APIS).items():
            labels = item["metadata"]["labels"]
            assert (
                name.startswith("scope") and item["metadata"]["annotations"]["owner"] == "ward: 3"
            )
            assert labels["team"] == "007" and labels["app.kubernetes.io/name"] == "endoserve"


def test_routes_and_addresses_are_in_server_certificate(render_chart):
    objects = render_chart(
        *set_values(
            ingress={"http": {"host": "viewer.example"}},
            gateway={"grpcHost": "grpc.example", "parentRefs": [{"name": "edge"}]},
            tls={"extraIpAddresses": ["10.0.0.7"]},
        )
    )
    assert objects["Ingress", "endoserve-http"]["spec"]["tls"] == [{"hosts": ["viewer.example"]}]
    (rule,) = objects["TLSRoute", "endoserve-grpc"]["spec"]["rules"]
    assert rule["backendRefs"] == [{"name": "endoserve", "port": 50051}]
    pem = base64.b64decode(objects["Secret", "endoserve-tls"]["data"]["tls.crt"])
    extensions = x509.load_pem_x509_certificate(pem).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"viewer.example", "grpc.example", "10.0.0.7"} <= {str(name.value) for name in names}


def test_argocd_values_render_identically_and_cert_manager_issues_every_mount(render_chart):
    options = "-f", EXAMPLES_DIRECTORY / "values-argocd.yaml", "--set=tls.mutual=true"
    options += "--set=certManager.issuerRef.name=hospital", *MONITORING_APIS
    objects = render_chart(*options)
    assert objects == render_chart(*options) and "Secret" not in {kind for kind, _ in objects}
    issuers = {
        item["spec"]["secretName"]: item["spec"]["issuerRef"]["name"]
        for (kind, _), item in objects.items()
        if kind == "Certificate"
    }
    mounted = {pair for pair in list_mounted_secrets(objects) if pair[0] != "endoserve-tokens"}
    assert {key for _, key in mounted} == {"ca.crt", "tls.crt", "tls.key"}
    assert {name: issuers[name] for name, _ in mounted} == {
        "endoserve-server-cert": "hospital",
        "endoserve-client-cert": "hospital",
        "endoserve-triton-server-cert": "endoserve-triton-ca",
        "endoserve-triton-client-cert": "endoserve-triton-ca",
    }
    assert ("Issuer", "endoserve-triton-ca") in objects


def test_existing_secrets_replace_every_generated_one(render_chart):
    objects = render_chart(
        *set_values(
            auth={"existingSecret": "tokens"},
            tls={"existingSecret": "api", "mutual": True},
            triton={"tls": {"existingSecret": "gpu", "existingClientSecret": "gpu-client"}},
        )
    )
    assert "Secret" not in {kind for kind, _ in objects}
    assert list_mounted_secrets(objects) == {
        *(("tokens", key) for key in ("token", "tokens")),
        *(("api", key) for key in ("ca.crt", "tls.crt", "tls.key", "client.crt", "client.key")),
        *(("gpu", key) for key in ("ca.crt", "tls.crt", "tls.key")),
        *(("gpu-client", key) for key in ("tls.crt", "tls.key")),
    }


def test_openshift_values_leave_ids_unset_and_allow_its_dns(render_chart):
    objects = render_chart("-f", EXAMPLES_DIRECTORY / "values-openshift.yaml")
    assert not re.search("runAsUser|runAsGroup|fsGroup", str(objects))
    assert get_pod_spec(objects, "endoserve-triton")["nodeSelector"] == {}
    dns_rule, _ = objects["NetworkPolicy", "endoserve"]["spec"]["egress"]
    assert {"port": 5353, "protocol": "UDP"} in dns_rule["ports"]


def test_restricting_clients_still_admits_prometheus(render_chart):
    clients = [{"ipBlock": {"cidr": "10.0.0.0/8"}}]
    objects = render_chart(*set_values(networkPolicy={"clients": clients}))
    client_rule, scraper_rule = objects["NetworkPolicy", "endoserve"]["spec"]["ingress"]
    assert client_rule["from"][1:] == clients
    assert scraper_rule["ports"] == [{"port": 8080}] and "prometheus" in str(scraper_rule["from"])


def test_embedded_orchestrator_has_egress_only_for_tracing(render_chart):
    assert "egress" not in render_chart(*CPU_VALUES)["NetworkPolicy", "endoserve"]["spec"]
    objects = render_chart(*CPU_VALUES, "--set=orchestrator.otlpEndpoint=http://collector:4317")
    _, collector_rule = objects["NetworkPolicy", "endoserve"]["spec"]["egress"]
    assert collector_rule == {"ports": [{"port": 4317}]}
    assert "ENDOSERVE_OTLP_ENDPOINT" in str(get_pod_spec(objects, "endoserve"))


def test_autoscaler_without_metric_source_fails_to_render(render_chart):
    options = ["--set=triton.autoscaling.enabled=true"]
    assert "custom.metrics.k8s.io" in get_render_error(render_chart, *options)
    options.append("--api-versions=custom.metrics.k8s.io/v1beta1")
    assert "networkPolicy.tritonScrapers" in get_render_error(render_chart, *options)
    options.append("--set=networkPolicy.tritonScrapers[0].podSelector.matchLabels.app=prometheus")
    assert ("HorizontalPodAutoscaler", "endoserve-triton") in render_chart(*options)
    error = get_render_error(render_chart, "--set=orchestrator.resources.requests.cpu=null")
    assert "orchestrator.resources.requests.cpu" in error


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("service.loadBalancerSourceRanges={10.0.0.0/8}", "requires service.type=LoadBalancer"),
        ("gateway.grpcHost=a.example", "requires gateway.parentRefs"),
    ],
)
def test_value_that_would_be_ignored_fails_to_render(render_chart, setting, message):
    assert message in get_render_error(render_chart, "--set", setting)
