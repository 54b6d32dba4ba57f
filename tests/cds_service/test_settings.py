from pathlib import Path

import pytest

from agents.core.errors import BadSetting
from cds_service.configuration import load_settings
from cds_service.tenants import load_tenant

EHR = '[[ehr]]\nname = "general"\nissuer = "https://ehr.example.org"\njwks_url = "https://ehr.example.org/jwks"\n'


def read(text, encoding="utf-8"):
    Path("chartside.toml").write_bytes(text.encode(encoding))
    settings = load_settings()
    for name in (None, *(ehr.name for ehr in settings.ehr)):
        load_tenant(settings, name)
    return settings


def test_a_variable_overrides_the_file_key_by_key(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_QUIET_HOURS__INFO", "5")
    monkeypatch.setenv("CHARTSIDE_FINDINGS__CRITICAL_LAB__MODE", "silent")
    settings = read('[quiet_hours]\ninfo = 1\nwarning = 2\n[findings.critical-lab]\nmode = "off"')
    assert (settings.quiet_hours.info, settings.quiet_hours.warning) == (5, 2)
    assert settings.findings["critical-lab"].mode == "silent"


def test_the_option_beats_the_variable_which_beats_the_working_folder(monkeypatch):
    for number, name in enumerate(("chartside", "variable", "option"), 1):
        Path(f"{name}.toml").write_text(f"max_cards = {number}")
    assert load_settings().max_cards == 1
    monkeypatch.setenv("CHARTSIDE_CONFIG", "variable.toml")
    assert (load_settings().max_cards, load_settings(Path("option.toml")).max_cards) == (2, 3)


def test_an_ehr_inherits_the_sites_options_and_overrides_them_key_by_key():
    text = f'max_cards = 3\n[findings.aki]\nmode = "silent"\n{EHR}timezone = "Asia/Tokyo"\n'
    options = load_tenant(read(text + '[ehr.findings.ckd]\nmode = "off"'), "general").options
    assert (options.max_cards, options.timezone) == (3, "Asia/Tokyo")
    assert {name: given.mode for name, given in options.findings.items()} == {"aki": "silent", "ckd": "off"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert read("# Hôpital\r\nmax_cards = 2\r\n", encoding).max_cards == 2


def test_a_relative_path_is_relative_to_the_file(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/site.toml").write_text('[[ehr]]\nname = "a"\nissuer = "i"\njwks_file = "keys.json"')
    assert load_settings(Path("etc/site.toml")).ehr[0].jwks_file == tmp_path / "etc/keys.json"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("databse_url = 'x'", "'databse_url'. Did you mean 'database_url'"),
        ("_env_file = 'x'", "Unknown setting '_env_file'"),
        (EHR + "fhir_server = []", "Did you mean 'fhir_servers'"),
        (EHR + "dicomweb_servers = [{ url = 'https://a', token = 'x' }]", "Did you mean 'token_env'"),
        ("[findings.aki]\nmood = 'off'", "Did you mean 'mode'"),
        ("[findings.anemia]\nmode = 'off'", "Did you mean 'anaemia'"),
        ("[findings.diabetes.thresholds]\nhba1 = 7", "Did you mean 'hba1c'"),
        ("[findings.diabetes.thresholds]\nhba1c = 'high'", "findings.diabetes.thresholds"),
        (EHR + "rate_limits.hooks_per_minute = 60", "Did you mean 'hooks_per_second'"),
        ("rate_limits.hooks_per_second = 0", "rate_limits.hooks_per_second"),
        ("max_cards = ", "not valid TOML"),
        ("timezone = 'CEST'", "IANA time zone"),
        ("unsupported = ['patient']", "nothing can be assessed"),
        ("public_url = 'cds.example.org'", "https://"),
        ("code_maps = ['absent.csv']", "absent.csv"),
        (EHR.replace("[[ehr]]", "[ehr]"), "double brackets"),
        (EHR.replace("general", "local"), "not 'local'"),
        (EHR.replace("issuer", "#"), "issuer' is required"),
        (EHR.replace("jwks_url", "#"), "either jwks_url or jwks_file"),
        (EHR + "fhir_servers = ['http://ehr.example.org/fhir']", "allow_http"),
        (EHR + "cors_origins = ['*']", "cors_origins"),
        (EHR + EHR.replace("general", "other"), "give each its tenant"),
        (EHR.replace('"https://ehr.example.org"', '"https://cds-hooks.cerner.com"'), "set tenant"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(text, named):
    with pytest.raises(BadSetting) as error:
        read(text)
    assert named in str(error.value)


def test_a_misspelt_variable_is_an_error_unless_it_is_a_secret_that_the_file_names(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_PUBLIC_ULR", "x")
    with pytest.raises(BadSetting, match="Did you mean 'public_url'"):
        load_settings()
    for key in ("api_key_env", "smart_client_secret_env"):
        assert read(f'{EHR}{key} = "CHARTSIDE_PUBLIC_ULR"').ehr


def test_an_error_never_shows_a_secret():
    with pytest.raises(BadSetting, match="record_key") as error:
        read("record_key = 'hunter2'")
    assert "hunter2" not in str(error.value)
