import pytest

from tests.support.streams import LEFT_XY, build_moving_sources, run_scripted_stream


@pytest.mark.parametrize("rate_hz", [10, 25, 30, 60])
async def test_alert_delay_is_independent_of_the_frame_rate(rate_hz):
    output = await run_scripted_stream([[LEFT_XY]] * 12, build_moving_sources(12, 1000 / rate_hz))
    alert_ms = next(findings.time_ms for findings in output.findings if findings.polyps[0].alert)
    assert 130 <= alert_ms <= 200


async def test_flickering_detection_is_listed_without_an_alert():
    output = await run_scripted_stream([[LEFT_XY], [], [], [], [LEFT_XY], [], [], [], [LEFT_XY]])
    assert not any(polyp.alert for findings in output.findings for polyp in findings.polyps)
    assert [(track.frames, track.alerted) for track in output.summary.polyps] == [(3, False)]
