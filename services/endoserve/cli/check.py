"""`endoserve check`."""

from endoserve.cli.terminal import escape_unprintable
from endoserve.errors import ModelError
from endoserve.settings import ClientSettings, PipelineSettings

_FRAME_SIZE_WH = (960, 540)


def check_pipeline(pipeline_settings: PipelineSettings, client_settings: ClientSettings) -> None:
    """Analyze a synthetic frame, and fail unless the models detect its polyp and bleeding."""
    from endoserve.analysis.options import AnalysisOptions
    from endoserve.cli.analyzer import open_analyzer
    from endoserve.frames.frame import Frame
    from endoserve.frames.synthetic import render_synthetic_screen
    from endoserve.runtime.process import run_event_loop
    from endoserve.v1.findings_pb2 import Findings

    def render_frame() -> Frame:
        return Frame(render_synthetic_screen(_FRAME_SIZE_WH), *_FRAME_SIZE_WH)

    async def analyze_synthetic_frame() -> Findings:
        async with open_analyzer(pipeline_settings, client_settings) as analyzer:
            return await analyzer.analyze_frame(render_frame, AnalysisOptions())

    findings = run_event_loop(analyze_synthetic_frame())
    has_finding_by_role = {
        "pathology": any(polyp.pathology.label for polyp in findings.polyps),
        "bleeding": findings.bleeding.detected,
        "scene": findings.HasField("scene") and not findings.scene.outside_body.detected,
    }
    for run in findings.models:
        has_polyp = any(run.name in polyp.found_by for polyp in findings.polyps)
        if not has_finding_by_role.get(run.role, has_polyp):
            raise ModelError(
                f"model {run.name} ({run.role}) missed the expected finding in the synthetic frame"
            )
        print(
            escape_unprintable(
                f"ok: {run.name} v{run.version} ({run.role}), {run.latency_ms:.1f} ms"
            )
        )
