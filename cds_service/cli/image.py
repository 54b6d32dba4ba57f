"""chartside image"""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.text import Text

from agents.core.errors import CheckFailed
from agents.core.finding import Probability
from agents.core.wording import estimate
from agents.risk.calibration import CALIBRATIONS, Calibration, terms_of
from agents.tools.radiographs import model_name
from agents.tools.text.chest_report import report_of
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import console, print_json, print_rows
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from imaging.chest import Backend, BackendName, ChestReading, load_backend
from imaging.chest.heat_maps import composed
from imaging.chest.reader import score, screened
from imaging.errors import BackendUnavailable, Refused
from imaging.header import MAX_BYTES
from imaging.pixels import Image

_BATCH = 8
_MODEL = "chest-xray"
_WEAK = "The stand-in is a weak model, for trials and not for care."


@click.command("image")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--backend",
    "chosen",
    type=click.Choice(["torchxrayvision", "stand-in"]),
    help="Use this model or fail. Default: the one in the settings, else the stand-in.",
)
@click.option(
    "--heat-maps",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write a PNG here for each flagged finding.",
)
@click.option("--report", is_flag=True, help="Set the scores out as a structured, machine-made report.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    files: tuple[Path, ...],
    chosen: BackendName | None,
    heat_maps: Path | None,
    report: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Score adults' frontal chest radiographs, and refuse anything else.

    A file is DICOM, PNG or JPEG; a folder stands for the files in it.
    """
    out, local = console(), _calibration(settings, ehr)
    done = refused = 0
    written: set[Path] = set()
    try:
        for path, result in _results(_expanded(files), settings, chosen, pictures=heat_maps is not None):
            name = click.format_filename(path)
            done += 1
            if isinstance(result, Refused):
                refused += 1
                if as_json:
                    print_json({"file": name, "refused": str(result)})
                else:
                    out.print(Text(one_line(name), "bold underline"), soft_wrap=True)
                    print_rows(out, [("Refused", str(result)), ("", "")])
                continue
            maps = _write_maps(result, path, heat_maps, written) if heat_maps else {}
            chances = _probabilities(result, local)
            if local and not chances and done - refused == 1:
                click.echo(f"The calibration {local.version} is for another model: it is not used.", err=True)
            if as_json:
                extra = {"report": msgspec.to_builtins(report_of(result, name))} if report else {}
                extra |= {"calibration": local.version, "probabilities": chances} if local and chances else {}
                print_json(_as_json(name, result, maps) | extra)
            elif report:
                lines = [str(report_of(result, one_line(name))), *(f"Heat map: {m}" for m in maps.values())]
                out.print(Text("\n".join([*lines, ""])), soft_wrap=True)
            else:
                _print(out, name, result, maps, chances)
    except BackendUnavailable as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
    if not done:
        raise click.ClickException("There is no file in that folder.")
    if refused:
        raise SystemExit(1)


def _calibration(settings: Settings, ehr: str | None) -> Calibration | None:
    source = load_tenant(settings, ehr).context.get(CALIBRATIONS)
    try:
        version = source.in_force().get(_MODEL)
        return source.get(_MODEL, version) if version else None
    except CheckFailed:
        click.echo("The site's calibration could not be read, so there are only scores.", err=True)
        return None


def _probabilities(reading: ChestReading, local: Calibration | None) -> dict[str, Probability]:
    """Of the labels that the site has calibrated for this very model."""
    curves = local.curves if local and local.base == model_name(reading.backend, reading.version) else {}
    return {label: curve.probability(terms_of(reading.scores[label])) for label, curve in curves.items()}


def _expanded(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(p for p in path.rglob("*") if p.is_file() and not p.name.startswith("."))
        else:
            yield path


def _results(
    paths: Iterator[Path], settings: Settings, chosen: BackendName | None, pictures: bool
) -> Iterator[tuple[Path, ChestReading | Refused]]:
    """The model is loaded only when a file has passed the screen."""
    backend = None
    while batch := [(path, _image(path)) for path in islice(paths, _BATCH)]:
        readings = []
        if images := [image for _, image in batch if not isinstance(image, Refused)]:
            backend = backend or _backend(settings, chosen)
            readings = score(images, backend, pictures=pictures)
        for path, image in batch:
            yield path, image if isinstance(image, Refused) else readings.pop(0)


def _image(path: Path) -> Image | Refused:
    try:
        with path.open("rb") as file:
            return screened(file.read(MAX_BYTES + 1))
    except OSError as error:
        return Refused(f"The file cannot be read: {error.strerror}.")
    except Refused as refusal:
        return refusal


def _backend(settings: Settings, chosen: BackendName | None) -> Backend:
    options = settings.imaging
    folder = settings.weights_dir
    name = chosen or options.backend
    try:
        return load_backend(name, folder, download=options.download, sha256=options.weights_sha256)
    except BackendUnavailable as error:
        if chosen or name == "stand-in":
            raise
        click.echo(str(error), err=True)
    backend = load_backend("stand-in", folder, download=options.download)
    click.echo(f"Using the stand-in instead. {_WEAK}", err=True)
    return backend


def _write_maps(reading: ChestReading, source: Path, folder: Path, written: set[Path]) -> dict[str, str]:
    paths = {}
    for label, heat_map in reading.heat_maps.items():
        path = folder / f"{source.name}-{label}.png"
        if path in written:  # files of one name, from different folders
            path = path.with_stem(f"{path.stem}-{len(written)}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(composed(reading.image, heat_map))
        except OSError as error:
            raise click.ClickException(f"{path} cannot be written: {error.strerror}.") from None
        written.add(path)
        paths[label] = click.format_filename(path)
    return paths


def _as_json(name: str, reading: ChestReading, maps: dict[str, str]) -> dict[str, object]:
    fields = ("backend", "version", "weak", "calibrated", "scores", "operating_points", "flagged")
    result = {"file": name} | {field: getattr(reading, field) for field in fields}
    return result | {"heat_maps": maps} if maps else result


def _print(
    out: Console, name: str, reading: ChestReading, maps: dict[str, str], chances: dict[str, Probability]
) -> None:
    def described(label: str) -> str:
        return f"{label.replace('_', ' ')} {reading.scores[label]:.2f}"

    points = reading.operating_points
    rows: list[tuple[str | Text, str | Text]] = [
        ("Flagged", Text(f"{described(label)}, above {points[label]:.2f}", "bold"))
        for label in reading.flagged
    ]
    rows = rows or [("Flagged", "Nothing. That does not make the chest normal.")]
    for title, usable in (("Not flagged", True), ("Never flagged", False)):
        labels = [label for label in points if label not in reading.flagged and (points[label] < 1) == usable]
        rows += [(title, ", ".join(map(described, labels)))] if labels else []
    rows += [("Probability", f"{label.replace('_', ' ')} {estimate(p)}") for label, p in chances.items()]
    rows += [("Heat map", path) for path in maps.values()]
    note = f"{reading.backend} {reading.version[:12]}. Scores are not probabilities."
    out.print(Text(one_line(name), "bold underline"), soft_wrap=True)
    print_rows(out, [*rows, ("Model", f"{note} {_WEAK}" if reading.weak else note), ("", "")])
