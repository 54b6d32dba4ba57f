"""Finding and reading the settings, and saying plainly what is wrong with them."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from agents.core.errors import BadSetting, nearest
from cds_service.settings import Settings
from fhir_adapter.files.text import decoded

_PREFIX = "CHARTSIDE_"
_PATH_KEYS = (
    "smart_key_file",
    "data_dir",
    "jwks_file",
    "code_maps",
    "drug_tables",
    "workflows",
    "weights_dir",
    "model_dir",
)


def load_settings(path: Path | None = None) -> Settings:
    """From `path`, else CHARTSIDE_CONFIG, else ./chartside.toml, with variables on top. Raises BadSetting."""
    if path is None and (named := os.environ.get(_PREFIX + "CONFIG")):
        path = Path(named)
    if path is None and Path("chartside.toml").is_file():
        path = Path("chartside.toml")
    values = _anchored(_read(path), path.resolve().parent) if path else {}
    try:
        # Unknown keys are looked for first, because BaseSettings takes some of them as its own arguments.
        for key in values.keys() - Settings.model_fields.keys():
            raise BadSetting(f"Unknown setting {key!r}. {nearest(key, Settings.model_fields)}")
        settings = Settings(**values)
    except ValidationError as error:
        raise BadSetting("\n".join(_explained(error.errors()))) from None
    except SettingsError as error:
        raise BadSetting(f"{error}. A variable for a list or table holds JSON.") from None
    _refuse_unknown_variables(settings)
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadSetting(f"The settings file {path} cannot be read: {error.strerror}.") from None
    try:
        return tomllib.loads(decoded(content))
    except tomllib.TOMLDecodeError as error:
        raise BadSetting(f"The settings file {path} is not valid TOML: {error}.") from None


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A relative path in the file is relative to the file."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        return folder / Path(value).expanduser() if isinstance(value, str) else value

    anchored = {key: anchor(value) if key in _PATH_KEYS else value for key, value in table.items()}
    for name in ("imaging", "knowledge"):
        if isinstance(inner := table.get(name), dict):
            anchored[name] = _anchored(inner, folder)
    if isinstance(entries := table.get("ehr"), list):
        anchored["ehr"] = [
            _anchored(entry, folder) if isinstance(entry, dict) else entry for entry in entries
        ]
    elif entries is not None:
        raise BadSetting("Write [[ehr]] with double brackets: there can be several.")
    return anchored


def _explained(errors: list[ErrorDetails]) -> Iterator[str]:
    """Never with the value, which may be a secret."""
    for error in sorted(errors, key=lambda error: error["type"] != "extra_forbidden"):
        location = error["loc"]
        name = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
        if error["type"] == "extra_forbidden":
            yield f"Unknown setting {name!r}. {nearest(str(location[-1]), _keys_at(location[:-1]))}"
        elif error["type"] == "missing":
            yield f"The setting {name!r} is required."
        else:
            message = error["msg"].removeprefix("Value error, ").replace("tuple", "list")
            yield f"In {name!r}: {message}."


def _keys_at(location: Sequence[int | str]) -> list[str]:
    model: type[BaseModel] = Settings
    for part in location:
        if isinstance(part, str) and (field := model.model_fields.get(part)):
            candidates = (field.annotation, *get_args(field.annotation))
            model = next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), model)
    return list(model.model_fields)


def _refuse_unknown_variables(settings: Settings) -> None:
    secrets = [settings.llm.api_key_env, settings.llm.vision_api_key_env] if settings.llm else []
    secrets += [getattr(service, "api_key_env", None) for _, service in settings.outside]
    secrets += [settings.smart_client_secret_env, settings.speech.api_key_env if settings.speech else None]
    for ehr in settings.ehr:
        secrets += [
            ehr.smart_client_secret_env,
            ehr.api_key_env,
            ehr.fhir_token_env,
            *(server.token_env for server in ehr.dicomweb_servers),
        ]
    known = ("config", *Settings.model_fields)
    for variable in os.environ:
        if not variable.startswith(_PREFIX) or variable.startswith(_PREFIX + "TEST_") or variable in secrets:
            continue
        if (key := variable.removeprefix(_PREFIX).lower().partition("__")[0]) not in known:
            raise BadSetting(f"Unknown setting {key!r} in the variable {variable}. {nearest(key, known)}")
