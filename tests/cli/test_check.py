from functools import partial

from endoserve.frames import synthetic
from endoserve.models.store import load_profile


def test_check_with_server_ignores_profile_variable(service, call_cli, monkeypatch):
    """The chart sets ENDOSERVE_PROFILE in the pod where an operator runs this command."""
    monkeypatch.setenv("ENDOSERVE_PROFILE", "cluster")
    output = call_cli("check", "--server", service.grpc_address).out
    for model in load_profile("realtime"):
        assert f"ok: {model.card.name} v{model.card.version}" in output


def test_check_fails_when_model_misses_finding(call_cli, monkeypatch):
    render_without_blood = partial(synthetic.render_synthetic_screen, blood=False)
    monkeypatch.setattr(synthetic, "render_synthetic_screen", render_without_blood)
    assert "(bleeding) missed the expected finding" in call_cli("check", expected_status=1).err
