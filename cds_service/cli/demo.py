"""chartside demo"""

import os
import shlex
import shutil
import signal
import socket
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import httpx
from jwt import PyJWK
from rich.console import Console
from rich.text import Text

from agents.core.errors import BadSetting
from agents.core.wording import counted
from cds_service.addresses import base_url
from cds_service.cli.options import current_settings, json_option
from cds_service.cli.printing import card_rows, console, print_json, print_rows
from cds_service.demo import SAMPLES, Sample, hook_request, loading, transaction
from cds_service.demo.chest import archive_of, chest_sample, radiograph
from cds_service.demo.ehr import ISSUER, Ehr, NoAnswer, make_keys, read_key
from cds_service.demo.service import Running, imaging_settings, model_settings, running, users_variables
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.services import SERVICES
from imaging.errors import BackendUnavailable
from imaging.extra import require

Answer = dict[str, Any]

_USUAL_PORT, _USUAL_EHR_PORT = 8000, 8001
_START_SECONDS = 300
_KNOWN = SAMPLES | {"chest": chest_sample()}
_STORIES = "\b\n" + "\n".join(f"{name:<10} {sample.story}" for name, sample in _KNOWN.items())
_LOADED_AT = "Where `demo load` put the patient."


def _as_base_url(ctx: click.Context, param: click.Parameter, url: str | None) -> str | None:
    try:
        return None if url is None else base_url(url)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def _as_sample(ctx: click.Context, param: click.Parameter, name: str) -> Sample:
    for sample in _KNOWN.values():
        if name.strip().lower() in (sample.name, sample.patient_id):
            return sample
    raise click.BadParameter(f"there is no {name!r}. The sample patients are: {', '.join(_KNOWN)}.")


def _as_samples(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> list[Sample]:
    return [_as_sample(ctx, param, name) for name in names] or list(SAMPLES.values())


@click.group("demo", invoke_without_command=True)
@click.option(
    "--imaging", is_flag=True, help="Add a patient with a chest radiograph. Needs the imaging extra."
)
@click.option(
    "--llm", is_flag=True, help="Use your [llm] and [speech] settings. Prints no cards, and only serves."
)
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8000, or a free one if that is taken.")
@click.option(
    "--ehr-port", type=click.IntRange(0, 65535), help="The sample EHR's. Default: 8001, or a free one."
)
@json_option
@click.pass_context
def command(
    ctx: click.Context, imaging: bool, llm: bool, port: int | None, ehr_port: int | None, as_json: bool
) -> None:
    """Start the service, send it hooks for seven synthetic patients, and print their cards.

    In a terminal it then serves a sample EHR, to open in a browser, until Ctrl-C, unless --json is given.
    It reads none of your settings, except the models' with --imaging and --llm. Its record is deleted
    when it ends.
    """
    if ctx.invoked_subcommand:
        return
    if llm and as_json:
        raise click.UsageError("--llm prints no cards, so it does not go with --json.")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    samples, archive = list(SAMPLES.values()), None
    settings = model_settings(current_settings()) if llm else ""
    if imaging:
        settings += _with_chest_model()
        archive = ctx.with_resource(archive_of(radiograph(datetime.now(UTC))))
        samples.append(chest_sample(archive))
    listener = ctx.with_resource(_listener(port))
    ehr_listener = ctx.with_resource(_ehr_listener(0 if ehr_port is None and port == 0 else ehr_port))
    # By another name than the service, so that a browser takes them for two sites, as in a hospital.
    ehr_url = f"http://localhost:{ehr_listener.getsockname()[1]}"
    service = ctx.with_resource(running(listener, ehr_url, settings))
    click.echo(f"Starting Chartside at {service.url} with synthetic patients.\n", err=True)
    # With a language model a hook may start a workup, which costs tokens that nobody has asked to spend.
    answers = _open_charts(service.url, [] if llm else samples, as_json)
    if as_json:
        return
    out, stays = console(), llm or sys.stdout.isatty()
    with suppress(KeyboardInterrupt):
        if stays:
            from cds_service.demo.hospital import Hospital, serving

            ctx.with_resource(serving(Hospital(ehr_url, service.url, samples), ehr_listener))
        if stays and answers:
            _print_next_steps(out, service, answers[-1 if imaging else 0], archive)
        if not imaging:
            out.print("To see a chest radiograph read as well (this installs torch): make demo-imaging")
        if not stays:
            out.print("Run it in a terminal, and it keeps serving a sample EHR to open in a browser.")
        else:
            out.print(Text.assemble("\nOpen the sample EHR in a browser: ", (ehr_url, "bold underline cyan")))
            raise click.ClickException(f"The service stopped with status {service.process.wait()}.")


@command.command(epilog=_STORIES)
@click.argument("sample", metavar="PATIENT", callback=_as_sample)
@click.option("--service", type=click.Choice(list(SERVICES)), help="Default: the one that the story is for.")
@click.option("--no-prefetch", is_flag=True, help="Send no data, so that Chartside has to fetch it.")
@click.option("--fhir-server", metavar="URL", callback=_as_base_url, help=_LOADED_AT)
@click.option("--dicomweb", metavar="URL", callback=_as_base_url, help="For chest: the image's archive.")
def request(
    sample: Sample, service: str | None, no_prefetch: bool, fhir_server: str | None, dicomweb: str | None
) -> None:
    """Print a sample patient's hook request, dated as of now."""
    if no_prefetch and not fhir_server:
        raise click.UsageError("--no-prefetch needs --fhir-server, or there is nowhere to fetch from.")
    if sample is _KNOWN["chest"] and not no_prefetch:
        if not dicomweb:
            raise click.UsageError("chest needs --dicomweb, or there is nowhere to fetch the image from.")
        sample = chest_sample(dicomweb)
    now = datetime.now(UTC)
    print_json(hook_request(sample, now, service=service, prefetch=not no_prefetch, fhir_server=fhir_server))


@command.command(epilog=_STORIES)
@click.argument("sample", metavar="PATIENT", callback=_as_sample)
def chart(sample: Sample) -> None:
    """Print a sample patient's chart as a Bundle, dated as of now, for `assess`, `ask` and --chart."""
    print_json(transaction(sample, datetime.now(UTC), "https://ehr.example.org/fhir"))


@command.command()
@click.argument("url", metavar="FHIR_URL", callback=_as_base_url)
@click.option(
    "--dicomweb", metavar="URL", callback=_as_base_url, help="Add the patient chest, with her image here."
)
@json_option
@click.pass_context
def load(ctx: click.Context, url: str, dicomweb: str | None, as_json: bool) -> None:
    """Put the sample patients on an open FHIR test server. Run it again to bring their dates up to now."""
    as_json, now = _wants_json(ctx), datetime.now(UTC)
    samples, failed = list(SAMPLES.values()), False
    if dicomweb:
        try:
            loading.store(radiograph(now), dicomweb)
        except loading.NotLoaded as error:
            failed = True
            click.echo(f"Error: The radiograph was not stored, so its patient is left out. {error}", err=True)
        else:
            samples.append(chest_sample(dicomweb))
    click.echo(f"Loading {len(samples)} synthetic patients into {url}.", err=True)
    for sample in samples:
        try:
            count = loading.load(sample, now, url)
        except loading.NoServer as error:
            raise click.ClickException(str(error)) from None
        except loading.NotLoaded as error:
            failed = True
            click.echo(f"Error: Patient/{sample.patient_id} was not loaded. {error}", err=True)
            continue
        if as_json:
            print_json({"patient": sample.patient_id, "resources": count, "story": sample.story})
        else:
            click.echo(f"Patient/{sample.patient_id:<14} {count:>4} resources  {sample.story}")
    ctx.exit(int(failed))


@command.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def keys(folder: Path) -> None:
    """Make the key pair that `demo call` signs with. Only a test installation should trust it."""
    click.echo(f"Trust the issuer {ISSUER} with the public keys in {make_keys(folder)}.")


@command.command(epilog=_STORIES)
@click.argument("url", metavar="SERVICE_URL", callback=_as_base_url)
@click.argument("samples", metavar="[PATIENT]...", nargs=-1, callback=_as_samples)
@click.option("--fhir-server", metavar="URL", required=True, callback=_as_base_url, help=_LOADED_AT)
@click.option("--keys", "folder", type=click.Path(path_type=Path), help="The folder of `demo keys`.")
@json_option
@click.pass_context
def call(
    ctx: click.Context, url: str, samples: list[Sample], fhir_server: str, folder: Path | None, as_json: bool
) -> None:
    """Send hooks to a running Chartside as an EHR would, and print the cards. Default: all but chest.

    After a `pending` card it follows the job through the API, with the key in DEMO_API_KEY, and calls again.
    """
    url = url.removesuffix("/cds-services")
    _open_charts(url, samples, _wants_json(ctx), read_key(folder) if folder else None, fhir_server)


def _wants_json(ctx: click.Context) -> bool:
    return bool(ctx.params["as_json"] or (ctx.parent and ctx.parent.params["as_json"]))


def _with_chest_model() -> str:
    try:
        require("torch", "safetensors", "huggingface_hub", "PIL")
    except BackendUnavailable:
        raise BadSetting("--imaging needs the imaging extra. Run `make demo-imaging`.") from None
    return imaging_settings(current_settings())


def _listener(port: int | None) -> socket.socket:
    from cds_service.server import listen  # slow to import, and the subcommands do without it

    if port is None:
        with suppress(BadSetting):
            return listen("127.0.0.1", _USUAL_PORT)
        click.echo(f"Port {_USUAL_PORT} is taken, so another is used.", err=True)
    return listen("127.0.0.1", port or 0)


def _ehr_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_EHR_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server(("127.0.0.1", 0))
        raise BadSetting(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --ehr-port."
        ) from None


def _open_charts(
    url: str, samples: list[Sample], as_json: bool, key: PyJWK | None = None, fhir_server: str | None = None
) -> list[Answer]:
    """Print every answer. A chart with work under way is opened again when that has ended."""
    out, answers = console(), list[Answer]()

    def show(answer: Answer) -> None:
        answers.append(answer)
        print_json(answer) if as_json else _print_answer(out, answer)

    with httpx.Client(base_url=url, timeout=_START_SECONDS, trust_env=False) as client:
        ehr = Ehr(client, key, fhir_server)
        try:
            ehr.call("GET", "/readyz")
            for sample in samples:
                show(ehr.open_chart(sample))
                if job_ids := ehr.jobs_behind(answers[-1]):
                    click.echo(
                        "Waiting for the job. The first one loads the model, and may download it.", err=True
                    )
                    jobs = [ehr.wait_for(job_id) for job_id in job_ids]
                    show(ehr.open_chart(sample) | {"jobs": jobs})
        except NoAnswer as error:
            raise click.ClickException(str(error)) from None
    if any(not job["findings"] for answer in answers for job in answer.get("jobs", ())):
        raise click.ClickException("A job gave no result. The service's log has the cause.")
    return answers


def _print_answer(out: Console, answer: Answer) -> None:
    out.rule(
        Text.assemble((answer["name"], "bold cyan"), "  ", (answer["who"], "bold")), align="left", style="dim"
    )
    jobs = answer.get("jobs", ())
    ended = "; ".join(f"its job was {job['state']} after {job['seconds']:g} s" for job in jobs)
    story = f"The chart is opened again: {ended}." if jobs else answer["story"]
    took = f"{answer['hook']}: {counted(len(answer['cards']), 'card')} in {answer['milliseconds']} ms"
    out.print(Text.assemble((story, "italic"), "  ", (f"({took})", "dim")), end="\n\n")
    rows = card_rows(answer["cards"]) or [("No cards", "The EHR shows nothing."), ("", "")]
    for job in jobs:
        unseen = [("No card for", f["summary"]) for f in job["findings"] if f["severity"] == "none"]
        unseen += [("Not assessed", item["reason"]) for item in job["not_assessed"] if not item.get("failed")]
        rows += [*unseen, ("", "")] if unseen else []
    print_rows(out, rows)


def _print_next_steps(out: Console, service: Running, answer: Answer, archive: str | None) -> None:
    program = _program()
    steps = {
        "List the services": f"curl {service.url}/cds-services",
        f"Send a hook yourself ({program} demo request --help lists the patients)": (
            f"{program} demo request {answer['name']}{f' --dicomweb {archive}' if archive else ''} | "
            f"curl --json @- {service.url}/cds-services/{answer['service']}"
        ),
    }
    runs = [job["trajectory"] for job in answer.get("jobs", ())]
    runs += [card["extension"][EXTENSION]["trajectory"] for card in answer["cards"]]
    for run in runs[:1]:
        unset = "".join(f"-u {shlex.quote(name)} " for name in users_variables())
        steps[f"See the evidence and the steps behind the {'chest result' if archive else 'first card'}"] = (
            f"{f'env {unset}' if unset else ''}{program} audit show {run} "
            f"--config {shlex.quote(str(service.config))}"
        )
    for job in answer.get("jobs", ()):
        for name in job["images"]:
            url = f"{service.url}/api/v1/trajectories/{job['trajectory']}/images/{name}"
            steps[f"Save the {name.replace('-', ' ')} picture"] = f"curl --output {name}.png {url}"
    out.rule(Text(f"Serving at {service.url} until Ctrl-C", "bold"), align="left", style="dim")
    out.print("In another terminal:\n")
    for purpose, line in steps.items():
        out.print(f"  # {purpose}", style="dim", soft_wrap=True)
        out.print(f"  {line}\n", soft_wrap=True)


def _program() -> str:
    """How to call this very program from this folder."""
    path = Path(sys.argv[0]).absolute()
    if shutil.which("chartside") == str(path):
        return "chartside"
    return shlex.quote(os.path.relpath(path) if Path.cwd() in path.parents[1:] else str(path))
