"""The language, vision and speech models that an installation has configured."""

from urllib.parse import urlsplit

from agents.core.context import Versioned
from agents.core.endpoint import Endpoint, Meter, Target
from agents.core.errors import BadSetting
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL, AbsentModel, LanguageModel, ModelOptions
from cds_service.addresses import is_loopback_url
from cds_service.database_access import DatabaseAccess
from cds_service.settings import LOCAL, Llm, Settings
from cds_service.token_budget import DailyBudget


def language_models(
    settings: Settings, tenant_name: str = LOCAL, access: DatabaseAccess | None = None
) -> dict[str, Versioned]:
    """By asset name, sharing the tenant's budget. Opens nothing and calls nothing."""
    if settings.llm is None:
        return {}
    budget = DailyBudget(
        access or DatabaseAccess(settings), tenant_name, settings.daily_tokens_of(tenant_name)
    )
    return dict(configured_models(settings.llm, budget.reserve))


def configured_models(llm: Llm, meter: Meter | None = None) -> dict[str, LanguageModel]:
    """One that may not be sent patient data is absent, so nothing can call it."""
    options = ModelOptions(**llm.model_dump(include=set(ModelOptions.__struct_fields__)))
    models: dict[str, LanguageModel] = {}
    for name, target in _targets(llm).items():
        elsewhere = None if llm.allow_phi else _elsewhere(target)
        if elsewhere:
            models[name] = AbsentModel(
                f"The {name.replace('-', ' ')} at {elsewhere} is not on this machine. "
                "Set allow_phi = true under [llm] if it may be sent patient data."
            )
        else:
            models[name] = Endpoint(target, options, meter)
    return models


def speech_target(settings: Settings) -> tuple[Target, float]:
    """Where recordings may go, and how many seconds to wait. Raises BadSetting."""
    if (speech := settings.speech) is None:
        raise BadSetting("No transcription endpoint is configured. Set base_url under [speech].")
    target = Target(speech.base_url, speech.model, speech.api_key_env, speech.api_version)
    if not speech.allow_phi and (elsewhere := _elsewhere(target)):
        raise BadSetting(
            f"The transcription endpoint at {elsewhere} is not on this machine. "
            "Set allow_phi = true under [speech] if it may be sent patients' speech."
        )
    return target, speech.timeout_seconds


def _targets(llm: Llm) -> dict[str, Target]:
    targets = {LANGUAGE_MODEL.name: Target(**llm.model_dump(include=set(Target.__struct_fields__)))}
    if llm.vision_model:
        url = llm.vision_base_url or llm.base_url
        # A key belongs to one server, and is not shown to another.
        same_server = urlsplit(url)[:2] == urlsplit(llm.base_url)[:2]
        targets[VISION_MODEL.name] = Target(
            url,
            llm.vision_model,
            llm.vision_api_key_env or (llm.api_key_env if same_server else None),
            llm.api_version if same_server else None,
            llm.max_reply_tokens,
            llm.context_tokens if same_server else None,
        )
    return targets


def _elsewhere(target: Target) -> str | None:
    if not is_loopback_url(target.base_url):
        return urlsplit(target.base_url).hostname
    # An Ollama on this machine passes these models' requests on to its maker.
    tag = target.model.lower().partition(":")[2]
    return "Ollama's cloud" if tag == "cloud" or tag.endswith(("-cloud", ":cloud")) else None
