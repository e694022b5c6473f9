"""`endoserve cluster`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from endoserve.cli.options import JsonOption
from endoserve.cli.terminal import create_console, escape_unprintable

if TYPE_CHECKING:
    from endoserve.cluster.status import ClusterStatus


def show_cluster_status(
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", help="Namespace of the release. Default: the context's."),
    ] = None,
    context: Annotated[
        str | None, Option(help="Name of the kubeconfig context. Default: the current context.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, Option(help="Path of the kubeconfig file. Default: the one kubectl uses.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show replicas, loaded models, GPU nodes, and why a pod is not ready.

    The exit status is 1 unless every replica is ready.
    """
    from endoserve.cluster.status import fetch_cluster_status

    status = fetch_cluster_status(kubeconfig, context, namespace)
    if as_json:
        print(json.dumps(asdict(status)))
    else:
        _print_status(status)
    raise typer.Exit(0 if status.is_healthy else 1)


def _print_status(status: ClusterStatus) -> None:
    _print_table(
        ["deployment", "ready", ""],
        (
            [deployment.name, f"{deployment.ready}/{deployment.wanted}", deployment.fault]
            for deployment in status.deployments
        ),
    )
    _print_table(
        ["pod", "node", "restarts", "state", "models"],
        (
            [
                pod.name,
                pod.node,
                pod.restarts,
                pod.not_ready_because or "ready",
                ", ".join(pod.models),
            ]
            for pod in status.pods
        ),
    )
    if status.gpu_nodes is None:
        print("GPU nodes are not shown: you lack permission to list nodes.")
    elif not status.gpu_nodes:
        print("No node has a GPU.")
    else:
        _print_table(
            ["GPU node", "GPUs", "ready"],
            ([node.name, node.gpus, node.ready] for node in status.gpu_nodes),
        )


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Table

    table = Table(*headers, box=None)
    for row in rows:
        table.add_row(*(escape_unprintable(str(cell)) for cell in row))
    create_console().print(table, "")
