import socket
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from agents.core.asking import ask_model
from agents.core.errors import BadSetting
from agents.core.model import (
    LANGUAGE_MODEL,
    VISION_MODEL,
    Message,
    ModelFailed,
    ModelOptions,
    NoModel,
    Prompt,
)
from agents.core.run import Run
from cds_service.configuration import load_settings
from cds_service.database_access import DatabaseAccess
from cds_service.doctor import Exam, language_model
from cds_service.language_model import language_models
from cds_service.settings import Llm, Settings
from cds_service.store import migrate
from cds_service.store.budget import BudgetStore
from cds_service.store.database import Database
from cds_service.tenants import load_tenant
from cds_service.token_budget import DailyBudget
from tests.builders import NOW, chart_of, patient
from tests.servers.scripted_llm import call, completion, raw

ROOT = Path(__file__).parents[2]
PROMPT = Prompt((Message("user", "Why?"),))
NEAR, FAR = "http://127.0.0.1:8080/v1", "https://models.example/v1"
EHR = {"name": "general", "issuer": "https://ehr.example", "jwks_url": "https://ehr.example/jwks"}


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("The network was used.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def model_of(asset=LANGUAGE_MODEL, **llm):
    return language_models(Settings(llm={"base_url": NEAR, "model": "m"} | llm))[asset.name]


def examined(check, settings):
    return list(check(Exam(settings, datetime.now(UTC))))


def migrated(database_url):
    with closing(Database(settings := Settings(database_url=database_url))) as database:
        migrate.upgrade(database)
    return settings


@pytest.mark.parametrize(
    "llm",
    [
        {"base_url": FAR},
        {"base_url": "http://localhost.models.example/v1"},
        {"base_url": "http://127.0.0.1.models.example/v1"},
        {"model": "gpt-oss:120b-cloud"},
        {"model": "glm:cloud"},
    ],
)
def test_a_model_elsewhere_is_never_called_without_allow_phi(no_network, llm):
    settings = Settings(llm={"base_url": NEAR, "model": "m"} | llm)
    run = Run(chart_of(patient()), context=load_tenant(settings).context)
    with pytest.raises(NoModel, match="allow_phi = true"):
        ask_model(run, PROMPT, "test")
    with pytest.raises(NoModel):
        model_of(**llm).complete(PROMPT, 5)
    [outcome] = examined(language_model.endpoints, settings)
    assert (outcome.status, "allow_phi" in outcome.fix) == ("failed", True)
    assert model_of(**llm, allow_phi=True).unusable is None


def test_the_vision_model_is_judged_by_its_own_address_and_gets_no_other_servers_key(no_network):
    apart = {"vision_model": "v", "vision_base_url": FAR, "api_key_env": "KEY"}
    assert model_of(**apart).unusable is None
    assert "allow_phi" in model_of(VISION_MODEL, **apart).unusable
    assert model_of(VISION_MODEL, **apart, allow_phi=True).target.api_key_env is None
    assert model_of(VISION_MODEL, vision_model="v", api_key_env="KEY").target.api_key_env == "KEY"


def test_every_option_is_a_setting_with_the_same_default():
    assert set(ModelOptions.__struct_fields__) <= set(Llm.model_fields)
    assert model_of().options == ModelOptions()
    assert model_of(protocol="react", max_steps=3).options == ModelOptions("react", max_steps=3)


def test_every_setting_is_documented():
    page = (ROOT / "docs/configure/language-models.md").read_text()
    assert [name for name in Llm.model_fields if f"`{name}`" not in page] == []


def test_the_version_follows_what_changes_results_and_nothing_else():
    shaping = [{"model": "n"}, {"protocol": "react"}, {"trajectories": 3}, {"extra_body": {"top_p": 0.5}}, {}]
    assert len({model_of(**change).version for change in shaping}) == len(shaping)
    assert model_of(api_key_env="KEY", daily_tokens=5, allow_phi=True).version == model_of().version


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('api_key_env = "sk-planted"', "name of the variable"),
        ("extra_body = { stream = true }", "cannot set stream"),
        (f'vision_base_url = "{FAR}"', "set vision_model too"),
        (f'vision_base_url = "{FAR}/chat/completions?api-version=1"', "as api_version"),
        ("daily_token = 5", "Did you mean 'daily_tokens'"),
        ("max_seconds = nan", "llm.max_seconds"),
    ],
)
def test_a_slip_in_the_settings_is_explained(line, said):
    Path("chartside.toml").write_text(f'[llm]\nbase_url = "{NEAR}"\nmodel = "m"\n{line}')
    with pytest.raises(BadSetting, match=said) as raised:
        load_settings()
    assert "planted" not in str(raised.value)


def test_variables_and_a_pasted_request_url_are_read(llm, monkeypatch):
    extra = {"chat_template_kwargs": {"enable_thinking": False}}
    llm.use(monkeypatch, base_url=f"{llm.url}/chat/completions", max_reply_tokens=99, extra_body=extra)
    llm.script("Fine.")
    language_models(load_settings())[LANGUAGE_MODEL.name].complete(PROMPT, 30)
    assert llm.paths == ["/v1/chat/completions"]
    assert llm.requests[0].items() >= (extra | {"max_tokens": 99}).items()


def test_workflows_are_found_beside_the_settings_file(tmp_path):
    (tmp_path / "site").mkdir()
    (file := tmp_path / "site" / "chartside.toml").write_text('workflows = ["flows"]')
    assert load_settings(file).workflows == (tmp_path / "site" / "flows",)


def test_a_spent_budget_stops_that_tenants_two_models_and_no_other_tenants(llm):
    given = llm.settings(vision_model="v", max_reply_tokens=300, daily_tokens=50_000)
    settings = Settings(llm=given, ehr=[EHR | {"daily_tokens": 1000}])
    llm.script(completion({"content": "Fine."}, usage={"prompt_tokens": 400, "completion_tokens": 50}))
    general = load_tenant(settings, "general").context
    assert not settings.data_dir.exists()
    general.get(LANGUAGE_MODEL).complete(PROMPT, 30)
    general.get(VISION_MODEL).complete(PROMPT, 30)
    with pytest.raises(ModelFailed, match=r"budget of 1,000 .* midnight UTC"):
        general.get(LANGUAGE_MODEL).complete(PROMPT, 30)
    assert len(llm.requests) == 2
    load_tenant(settings).context.get(LANGUAGE_MODEL).complete(PROMPT, 30)
    used = [(outcome.facts["used"], outcome.status) for outcome in examined(language_model.budgets, settings)]
    assert used == [(900, "warning"), (450, "ok")]


def test_a_budget_that_is_lent_a_database_opens_none_of_its_own(database_url):
    with closing(Database(migrated(database_url))) as database:
        nowhere = Settings(database_url="sqlite:////no/such/folder/chartside.db")
        DailyBudget(DatabaseAccess(nowhere, database), "local", 100, lambda: NOW).reserve(70)(30)
        assert BudgetStore(database).used("local", NOW.date()) == 30


def test_a_call_over_midnight_utc_is_charged_to_the_day_that_it_began(database_url):
    settings, now = migrated(database_url), datetime(2026, 3, 1, 18, 59, tzinfo=timezone(timedelta(hours=-5)))
    budget = DailyBudget(DatabaseAccess(settings), "local", 100, lambda: now)
    settle = budget.reserve(100)
    with pytest.raises(ModelFailed):
        budget.reserve(1)
    now += timedelta(minutes=2)
    budget.reserve(70)
    settle(30)
    with closing(Database(settings)) as database:
        assert [BudgetStore(database).used("local", now.date().replace(day=day)) for day in (1, 2)] == [
            30,
            70,
        ]


def test_with_no_database_the_model_is_not_asked(llm, tmp_path):
    (damaged := tmp_path / "damaged.db").write_text("Not a database. " * 100)
    model = language_models(Settings(llm=llm.settings(), database_url=f"sqlite:///{damaged}"))
    with pytest.raises(ModelFailed, match="budget could not be read"):
        model[LANGUAGE_MODEL.name].complete(PROMPT, 30)
    assert llm.requests == []


RACER = """
import sys
from datetime import UTC, datetime
from agents.core.model import ModelFailed
from cds_service.settings import Settings
from cds_service.database_access import DatabaseAccess
from cds_service.token_budget import DailyBudget
now = datetime(2026, 3, 1, tzinfo=UTC)
budget = DailyBudget(DatabaseAccess(Settings(database_url=sys.argv[1])), "local", 500, lambda: now)
budget.reserve(0)
print("ready", flush=True)
input()
for _ in range(40):
    try:
        budget.reserve(10)
        print("granted")
    except ModelFailed as error:
        assert "too few left" in str(error)
"""


@pytest.mark.server
def test_processes_that_race_get_exactly_the_budget_between_them(database_url):
    migrated(database_url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    racers = [subprocess.Popen([sys.executable, "-c", RACER, database_url], **pipes) for _ in range(3)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 3
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert sum(racer.communicate()[0].count("granted") for racer in racers) == 50
    assert [racer.returncode for racer in racers] == [0] * 3


@pytest.mark.server
def test_the_web_process_does_not_import_the_client(llm, monkeypatch):
    llm.use(monkeypatch)
    program = (
        "import sys, cds_service.app\n"
        "from cds_service.configuration import load_settings\n"
        "from cds_service.runtime import Runtime\n"
        "Runtime.open_to_all(load_settings()).warm()\n"
        "assert 'openai' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_the_doctor_tries_a_tool_call_and_an_image_and_creates_nothing(llm):
    settings = Settings(llm=llm.settings(vision_model="v"))
    llm.script(raw(400, {"error": {"param": "temperature"}}), call("square", number=37), "Black.")
    language, vision = examined(language_model.endpoints, settings)
    assert (language.status, language.facts["refused"], vision.status) == ("ok", ["temperature"], "ok")
    assert "data:image/png" in str(llm.requests[-1])
    assert [outcome.facts["used"] for outcome in examined(language_model.budgets, settings)] == [0]
    assert not settings.data_dir.exists()


@pytest.mark.parametrize(
    ("reply", "more", "status", "fix"),
    [
        ("1369", {}, "warning", "protocol"),
        (raw(404), {}, "failed", "base_url and model"),
        (raw(400), {}, "failed", "its log"),
        ("Ready.", {"api_key_env": "UNSET_MODEL_KEY"}, "failed", "UNSET_MODEL_KEY"),
        ("Ready.", {"protocol": "react", "max_seconds": 600}, "warning", "jobs.time_limit_seconds"),
        (completion({}, system_fingerprint="fp_ollama"), {"protocol": "react"}, "warning", "context_tokens"),
    ],
)
def test_the_doctor_says_what_to_mend(llm, reply, more, status, fix):
    llm.script(reply)
    outcome = examined(language_model.endpoints, Settings(llm=llm.settings(**more)))[-1]
    assert outcome.status == status
    assert fix in outcome.fix
