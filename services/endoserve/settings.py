"""Settings groups. The field `http_port` is the flag `--http-port` and ENDOSERVE_HTTP_PORT.

Field names are therefore public: renaming one breaks users' scripts and deployments.
"""

from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from endoserve import ENVIRONMENT_PREFIX
from endoserve.models.modality import Modality

MEGABYTE = 1024 * 1024


@dataclass(frozen=True)
class SettingDescription:
    """One row of a settings reference. `default` is None if the setting is unset or required."""

    flag: str
    variable: str
    type: str
    default: object
    is_required: bool
    minimum: float | None
    maximum: float | None
    description: str


class _EnvironmentSource(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        """Splits a list on whitespace, as Typer does for the options outside a settings group."""
        return value.split()


class Settings(BaseSettings):
    """Base class of a settings group.

    Only `from_environment` reads ENDOSERVE_* variables. The constructor ignores them, so that a
    variable meant for one command cannot change the settings that code builds for another use.
    """

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX, env_ignore_empty=True, frozen=True, extra="forbid"
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Restricts the constructor to its keyword arguments."""
        return (init_settings,)

    @classmethod
    def from_environment(cls, **overrides: Any) -> Self:
        """Builds the group from `overrides`, then ENDOSERVE_* variables, then the defaults."""
        return cls(**(_EnvironmentSource(cls)() | overrides))

    @classmethod
    def describe_fields(cls) -> list[SettingDescription]:
        """Describes each field, in declaration order, for `--help` and the settings reference."""
        return [
            SettingDescription(
                flag=format_flag(name),
                variable=format_variable(name),
                type=_format_type(field.annotation),
                default=None if field.is_required() else field.default,
                is_required=field.is_required(),
                minimum=_get_constraint(field, "ge"),
                maximum=_get_constraint(field, "le"),
                description=field.description or "",
            )
            for name, field in cls.model_fields.items()
        ]


def format_flag(field_name: str) -> str:
    """Returns the command-line flag of a settings field."""
    return "--" + field_name.replace("_", "-")


def format_variable(field_name: str) -> str:
    """Returns the environment variable of a settings field."""
    return ENVIRONMENT_PREFIX + field_name.upper()


def _format_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(arguments)
    if origin is Union:
        return " | ".join(_format_type(member) for member in arguments if member is not NoneType)
    if origin is list:
        return f"list of {_format_type(arguments[0])}"
    return str(annotation.__name__).lower()


def _get_constraint(field: FieldInfo, name: str) -> float | None:
    return next((getattr(item, name) for item in field.metadata if hasattr(item, name)), None)


class PipelineSettings(Settings):
    """Selects the models, and the backend that runs them."""

    profile: str = Field(
        default="realtime", description="Name of the profile that lists the models."
    )
    model_store: Path | None = Field(
        default=None,
        description="Directory of your models and profiles, searched before the shipped ones.",
    )
    exports: Path | None = Field(
        default=None, description="Directory of exported models. If unset, build/models is used."
    )
    backend: Literal["embedded", "triton", "torchserve"] = Field(
        default="embedded", description="Inference backend that runs the models."
    )
    backend_address: str | None = Field(
        default=None, description="HOST:PORT of the model server. Separate replicas with commas."
    )
    backend_ca: Path | None = Field(
        default=None,
        description="CA certificate that verifies the model server. Setting it enables TLS.",
    )
    backend_cert: Path | None = Field(
        default=None, description="Client certificate for mutual TLS with the model server."
    )
    backend_key: Path | None = Field(default=None, description="Private key of --backend-cert.")
    backend_token_file: Path | None = Field(
        default=None,
        description="TorchServe's key_file.json, or a file with only its inference key. It is "
        "reread when the key is rejected.",
    )
    backend_allow_insecure: bool = Field(
        default=False, description="Allow plaintext to a model server on a non-loopback address."
    )
    model_timeout_s: float = Field(
        default=10.0,
        ge=0.001,
        description="Timeout of one model call, in seconds, even if the deadline is later.",
    )


class ServerSettings(Settings):
    """Configures the ports, limits and security of `endoserve serve`."""

    host: str = Field(
        default="127.0.0.1", description="Address that the gRPC and HTTP ports listen on."
    )
    port: int = Field(
        default=50051, ge=0, le=65535, description="Port for gRPC. 0 selects a free port."
    )
    http_port: int = Field(
        default=8080,
        ge=0,
        le=65535,
        description="Port for metrics, health probes and the viewer. 0 selects a free port.",
    )
    max_calls: int = Field(
        default=16,
        ge=1,
        description="Maximum number of frames in progress. Further ones are rejected.",
    )
    max_queue_mb: int = Field(
        default=96,
        ge=1,
        description="Maximum total size of queued requests, including those of streams, in MB.",
    )
    max_message_mb: int = Field(
        default=40, ge=1, le=2047, description="Maximum size of one request, in MB."
    )
    max_upload_mb: int = Field(
        default=4096, ge=1, description="Maximum size of a recording uploaded to the viewer, in MB."
    )
    max_streams: int = Field(default=8, ge=1, description="Maximum number of concurrent streams.")
    pipeline_concurrency: int | None = Field(
        default=None,
        ge=1,
        description="Maximum number of frames in the pipeline; others wait, and live frames may "
        "exceed it. Default: cores + 1, or 2 x cores and at least 8 with a model server.",
    )
    write_timeout_s: float = Field(
        default=30.0,
        gt=0,
        description="Time after which a stream whose client reads no response ends, in seconds.",
    )
    budget_ms: float = Field(
        default=33.0,
        ge=0.001,
        description="Latency, in milliseconds, within which metrics count a frame as real time.",
    )
    drain_s: float = Field(
        default=20.0, ge=0, description="Time allowed for accepted calls after SIGTERM, in seconds."
    )
    tls_cert: Path | None = Field(
        default=None, description="Certificate of this server. Setting it enables TLS."
    )
    tls_key: Path | None = Field(default=None, description="Private key of --tls-cert.")
    tls_client_ca: Path | None = Field(
        default=None,
        description="CA certificate that verifies callers. Setting it requires mutual TLS.",
    )
    tokens_file: Path | None = Field(
        default=None,
        description="File of accepted bearer tokens. Each line is NAME TOKEN and an optional "
        "expiry. Setting it requires a token from every caller.",
    )
    allow_insecure: bool = Field(
        default=False,
        description="Listen on a non-loopback address without TLS and authentication.",
    )
    log_format: Literal["text", "json"] = Field(
        default="text", description="Format of the log on stderr."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="Lowest level that is logged. Audit lines are always written."
    )
    otlp_endpoint: str | None = Field(
        default=None,
        pattern=r"^https?://[^/\s]+/?$",
        description="URL of an OpenTelemetry collector's gRPC port, such as "
        "http://collector:4317. Setting it enables tracing.",
    )


class ClientSettings(Settings):
    """Configures the connection to a running service."""

    server: str | None = Field(
        default=None,
        description="HOST:PORT of a running service. If unset, the models run in this process.",
    )
    server_tls: bool = Field(
        default=False,
        description="Use TLS, and verify the service with the system's CA certificates.",
    )
    server_ca: Path | None = Field(
        default=None,
        description="CA certificate that verifies the service. Setting it enables TLS.",
    )
    client_cert: Path | None = Field(
        default=None, description="Client certificate for mutual TLS with the service."
    )
    client_key: Path | None = Field(default=None, description="Private key of --client-cert.")
    token_file: Path | None = Field(
        default=None, description="File that contains a bearer token for the service."
    )
    server_allow_insecure: bool = Field(
        default=False,
        description="Send frames without TLS to a service that is not on a loopback address.",
    )


class AnalysisSettings(Settings):
    """Describes the input, and selects the analyses."""

    modality: Modality = Field(default="colonoscopy", description="Type of endoscopy in the input.")
    only: Literal["polyps", "pathology", "bleeding"] | None = Field(
        default=None, description="Run only this analysis. Pathology includes polyps."
    )
    capsule_rate: float = Field(
        default=2.0,
        ge=0.5,
        le=1000,
        description="Frame rate of a directory of capsule frames, in frames per second.",
    )


class OutputSettings(Settings):
    """Selects the files that an analysis writes."""

    overlay: Path | None = Field(
        default=None, description="Output directory for annotated images and videos."
    )
    heat_map: bool = Field(
        default=False, description="Draw each polyp's probability map on overlays."
    )
    show_screen: bool = Field(
        default=False,
        description="Keep the screen around the endoscope's image in overlays, although it may "
        "identify the patient.",
    )
    review: Path | None = Field(
        default=None,
        description="JSON file with a clinician's review, to apply to the study's reports.",
    )
    report: Path | None = Field(
        default=None, description="Output directory for an HTML report of each study."
    )
    dicom: Path | None = Field(
        default=None,
        description="Output directory for DICOM structured reports and polyp outlines.",
    )
    fhir: Path | None = Field(
        default=None, description="Output directory for a FHIR R4 bundle of each study."
    )


class PacsSettings(Settings):
    """Configures the connection to a PACS."""

    pacs_url: str = Field(description="DICOMweb root URL, such as https://pacs/dicom-web.")
    pacs_user: str | None = Field(
        default=None, description="User name for HTTP basic authentication."
    )
    pacs_password_file: Path | None = Field(
        default=None, description="File that contains the password of --pacs-user."
    )
    pacs_token_file: Path | None = Field(
        default=None, description="File that contains a bearer token for the PACS."
    )
    pacs_ca: Path | None = Field(default=None, description="CA certificate that verifies the PACS.")
    pacs_cert: Path | None = Field(
        default=None, description="Client certificate for mutual TLS with the PACS."
    )
    pacs_key: Path | None = Field(default=None, description="Private key of --pacs-cert.")
    allow_insecure: bool = Field(
        default=False, description="Allow plaintext HTTP to a PACS on a non-loopback address."
    )


class PacsWatchSettings(Settings):
    """Configures which studies `endoserve pacs watch` analyzes, and when."""

    match: list[str] | None = Field(
        default=None,
        description="Search key that a study must match, such as ModalitiesInStudy=ES or "
        "StudyDate=20270101-. May be repeated. If unset, every study is analyzed.",
    )
    stable_s: float = Field(
        default=60.0,
        ge=0,
        description="Time without a new image after which a study is analyzed, in seconds.",
    )
    poll_s: float = Field(
        default=15.0, ge=0.01, description="Time between searches of the PACS, in seconds."
    )
    state_file: Path = Field(
        default=Path("pacs-watch.json"),
        description="File that records the analyzed studies, so that a restart skips them.",
    )


class LiveSettings(Settings):
    """Configures the source, the reports and the room display of `endoserve live`."""

    source_password_file: Path | None = Field(
        default=None,
        description="File that contains the password of the user in an RTSP address, or the "
        "passphrase of an SRT address.",
    )
    source_option: list[str] | None = Field(
        default=None,
        description="FFmpeg input option, such as video_size=1920x1080. May be repeated.",
    )
    report: Path = Field(
        default=Path("reports"),
        description="Output directory for an HTML report of each examination.",
    )
    fhir: Path | None = Field(
        default=None, description="Output directory for a FHIR R4 bundle of each examination."
    )
    exit_delay_s: float = Field(
        default=30.0,
        ge=1,
        description="Time outside the body after which an examination ends, in seconds.",
    )
    host: str = Field(default="127.0.0.1", description="Address that the room display listens on.")
    display_port: int = Field(
        default=8090,
        ge=0,
        le=65535,
        description="Port for the room display. 0 selects a free port.",
    )
    tls_cert: Path | None = Field(
        default=None, description="Certificate of the room display. Setting it enables TLS."
    )
    tls_key: Path | None = Field(default=None, description="Private key of --tls-cert.")
    tls_client_ca: Path | None = Field(
        default=None,
        description="CA certificate that verifies browsers. Setting it requires mutual TLS.",
    )
    tokens_file: Path | None = Field(
        default=None,
        description="File of accepted bearer tokens, as for `endoserve serve`. Setting it makes "
        "the room display ask for one.",
    )
    allow_insecure: bool = Field(
        default=False,
        description="Listen on a non-loopback address without TLS and authentication.",
    )


SETTINGS_GROUPS: tuple[type[Settings], ...] = (
    PipelineSettings,
    ServerSettings,
    ClientSettings,
    AnalysisSettings,
    OutputSettings,
    PacsSettings,
    PacsWatchSettings,
    LiveSettings,
)
