"""The one way to ask a language model something: within the run's limits, and on the record."""

from time import perf_counter

from msgspec.structs import replace

from agents.core.context import Asset
from agents.core.model import LANGUAGE_MODEL, LanguageModel, ModelFailed, NoModel, Prompt, Reply, TooLong
from agents.core.run import Run, milliseconds_since
from agents.core.trajectory import ModelTurn


def ask_model(
    run: Run, prompt: Prompt, purpose: str, asset: Asset[LanguageModel] = LANGUAGE_MODEL, agent: str = ""
) -> Reply:
    """`purpose`, such as "sql", and `agent` are for the record. Raises NoModel, TooLong or ModelFailed."""
    model = run.use(asset)
    if model.unusable:
        raise NoModel(model.unusable)
    limits, started = run.context.get(LANGUAGE_MODEL).options, perf_counter()
    allowed = min(limits.max_seconds, run.request.seconds or limits.max_seconds)
    told = _news(prompt)
    try:
        if run.tokens >= limits.max_tokens:
            raise ModelFailed(f"The language model reached its limit of {limits.max_tokens:,} tokens.")
        if run.seconds >= allowed:
            raise ModelFailed(f"The language model reached its limit of {allowed:g} seconds.")
        reply = model.complete(prompt, allowed - run.seconds)
    except (ModelFailed, NoModel) as error:  # such as a key that is not set
        failed = ModelTurn(purpose, milliseconds_since(started), told, error=str(error), agent=agent)
        run.trajectory.append(replace(failed, too_long=isinstance(error, TooLong)))
        raise error if isinstance(error, ModelFailed) else ModelFailed(str(error)) from None
    finally:
        run.seconds += perf_counter() - started
    run.tokens += reply.tokens_in + reply.tokens_out
    run.trajectory.append(ModelTurn(purpose, milliseconds_since(started), told, reply, agent=agent))
    return reply


def _news(prompt: Prompt) -> tuple[str, ...]:
    """What the model has been told since it last spoke. The rest is in the turns before."""
    spoke = max((n for n, message in enumerate(prompt.messages) if message.role == "assistant"), default=-1)
    return tuple(message.text for message in prompt.messages[spoke + 1 :])
