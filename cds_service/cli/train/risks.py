"""chartside train icu, and chartside train dementia"""

from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from fhir_adapter.importers.stays import BadDataset
from fhir_adapter.tables import BadTable

if TYPE_CHECKING:
    from agents.risk.dementia import DementiaModel
    from agents.risk.model import Record

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("icu")
@click.argument("stays", type=_FOLDER)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="icu.json.gz",
    show_default=True,
    help="The model file to write.",
)
@click.option("--validate", type=_FOLDER, multiple=True, help="Other imported stays to score the models on.")
@click.option(
    "--folds",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    help="For cross-validation; 0 skips it.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each model's record as one JSON object.")
def icu(stays: Path, out: Path, validate: tuple[Path, ...], folds: int, as_json: bool) -> None:
    """Fit, calibrate and score the models of ICU mortality and long stay.

    STAYS is a folder that `chartside import` wrote.
    """
    _check(folds, out)
    if stays.resolve() in [folder.resolve() for folder in validate]:
        raise click.BadParameter(
            "These are the stays that the models are fitted on.", param_hint="--validate"
        )

    from agents.risk.cohort import read_cohort
    from agents.risk.fitting import Settings
    from agents.risk.model import save_model
    from agents.risk.training import train

    def progress(message: str) -> None:
        click.echo(message, err=True)

    try:
        cohort = read_cohort(stays, progress)
        for reason, count in cohort.abstentions.most_common():
            progress(f"Left out {count} stays. {reason}")
        outside = [(folder.resolve().name, read_cohort(folder, progress)) for folder in validate]
        model = train(cohort, Settings(), folds=folds, outside=outside, progress=progress)
        save_model(model, out)
    except (BadDataset, OSError) as error:
        raise click.ClickException(str(error)) from None
    for finding, record in model.records.items():
        if as_json:
            click.echo(msgspec.json.encode({"id": finding, "file": str(out), **msgspec.to_builtins(record)}))
        else:
            _print_icu(finding, record)
    progress(f"Wrote {out}.")


def _print_icu(finding: str, record: "Record") -> None:
    click.echo(f"{finding}: {record.outcome}, in {record.base_rate:.1%} of {record.stays} stays")
    for evaluation in record.evaluations:
        scores, (low, high) = evaluation.scores, evaluation.auroc_interval
        click.echo(
            f"  {evaluation.method}, hour {evaluation.hour}: n {scores.n}, "
            f"AUROC {scores.auroc:.4f} ({low:.3f}-{high:.3f}), AUPRC {scores.auprc:.3f}, "
            f"ECE {scores.ece:.3f}, Brier {scores.brier:.3f}, coverage {evaluation.coverage:.1%}"
        )


@click.command("dementia")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="dementia.json",
    show_default=True,
    help="The model file to write.",
)
@click.option("--name", help="The cohort's name, for cards.  [default: that of PATH]")
@click.option("--credit", default="", help="Who made the data, and its licence. It is kept in the file.")
@click.option(
    "--folds",
    type=click.IntRange(min=0, max=100),
    default=10,
    show_default=True,
    help="For cross-validation by person; 0 skips it.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the model as one JSON object.")
def dementia(path: Path, out: Path, name: str | None, credit: str, folds: int, as_json: bool) -> None:
    """Fit and score the model of dementia within 5 years.

    PATH is a CSV file with a row for each visit, or its folder. Its columns are Paquid's: ID, age, male,
    MMSE, dem (ever diagnosed), agedem (the age at diagnosis or last contact) and, if known, age_init.
    """
    _check(folds, out)
    if out.resolve() == path.resolve() or ".csv" in out.name.lower():
        raise click.BadParameter("The model is JSON, and must not replace a table.", param_hint="--out")

    from agents.risk.dementia import save_model
    from agents.risk.dementia_cohort import read_cohort
    from agents.risk.dementia_training import TooFew, train

    try:
        model = train(read_cohort(path), name or path.resolve().name.partition(".")[0], credit, folds)
        save_model(model, out)
    except (BadTable, TooFew, OSError) as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        fields = {
            name: value for name, value in msgspec.to_builtins(model).items() if value not in ("", None)
        }
        click.echo(msgspec.json.encode({"id": "dementia-risk", "file": str(out), **fields}))
    else:
        _print_dementia(model)
    click.echo(f"Wrote {out}.", err=True)


def _print_dementia(model: "DementiaModel") -> None:
    click.echo(
        f"dementia-risk: {model.base_rate:.1%} within 5 years, over {model.visits} visits by "
        f"{model.people} people, {model.cases} of them cases"
    )
    if scored := model.evaluation:
        low, high = scored.auroc_interval
        click.echo(
            f"  {scored.folds}-fold by person: AUROC {scored.auroc:.4f} ({low:.3f}-{high:.3f}) on the "
            f"{scored.known} visits with a known outcome, ECE {scored.ece:.3f} with the censored"
        )
        for row in scored.calibration:
            ranked = f", AUROC {row.auroc:.3f}" if row.auroc else ""
            click.echo(
                f"  {row.group}: n {row.visits}, predicted {row.predicted:.1%}, "
                f"observed {row.observed:.1%}{ranked}"
            )


def _check(folds: int, out: Path) -> None:
    if folds == 1:
        raise click.BadParameter("Give 2 or more, or 0 for no cross-validation.", param_hint="--folds")
    if not out.parent.is_dir():
        raise click.BadParameter(f"There is no folder {out.parent}.", param_hint="--out")
