import pytest

from endoserve.models import store


@pytest.mark.parametrize(
    ("arguments", "expected_store"),
    [
        (["repository", "output"], "from-variable"),
        (["repository", "output", "--model-store=from-flag"], "from-flag"),
        (["--model-store=from-flag", "repository", "output"], "from-flag"),
    ],
)
def test_store_flag_overrides_variable_in_either_position(
    call_cli, monkeypatch, tmp_path, arguments, expected_store
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENDOSERVE_MODEL_STORE", "from-variable")
    searched_stores = []

    def record_store(profile_name, model_store, exports):
        searched_stores.append(str(model_store))
        return []

    monkeypatch.setattr(store, "load_profile", record_store)
    call_cli("models", *arguments)
    assert searched_stores == [expected_store]


def test_repository_has_only_models_of_chosen_profile(call_cli, tmp_path):
    (tmp_path / "profiles").mkdir()
    model = store.load_profile("realtime")[0]
    (tmp_path / "profiles/single.json").write_text(f'["{model.directory.name}"]')
    repository = tmp_path / "repository"
    call_cli("models", "repository", repository, "--profile=single", "--model-store", tmp_path)
    assert [path.name for path in repository.iterdir()] == [model.card.served_name]
