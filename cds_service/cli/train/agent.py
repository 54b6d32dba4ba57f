"""chartside train agent"""

from pathlib import Path
from typing import Any

import click

from agents.core.errors import BadCall
from agents.pipelines.workflows import WORKFLOWS
from agents.training.recipe import AGENT, ARMS, CannotTrain, Preset, require_extra
from cds_service.assets import site_assets
from cds_service.cli.charts import each_chart
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.cli.train.options import changed, chosen_preset, progress, recipe_options, reported
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant

_COUNT = click.IntRange(1)


@click.command("agent")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@recipe_options
@click.option("--hops", type=click.IntRange(1, 5), help="The longest questions, and so the number of rounds.")
@click.option("--solved", type=_COUNT, help="Questions with solutions, for each number of hops.")
@click.option("--pool", type=_COUNT, help="Questions with only answers, likewise.")
@click.option("--test", type=_COUNT, help="Held-out questions, likewise.")
@click.option("--attempts", type=_COUNT, help="Questions of the pool to attempt in each round.")
@click.option("--reply-tokens", type=_COUNT, help="The limit of one reply.")
@click.option("--workflow", metavar="NAME", help="The tools to teach.  [default: look-up]")
@click.option(
    "--trajectories",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file from `train trajectories`, to learn from too.",
)
@click.option(
    "--arm",
    "arms",
    multiple=True,
    type=click.Choice(ARMS, case_sensitive=False),
    default=("curriculum", "base"),
    show_default=True,
    help="What to train and test. Arms can run side by side, in one folder.",
)
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    paths: tuple[Path, ...],
    out: Path,
    preset: Preset | None,
    checkpoint_seconds: float,
    trajectories: Path | None,
    arms: tuple[str, ...],
    ehr: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Teach a language model to use the tools, on questions drawn from the charts at PATHS.

    It is tested on a quarter of the patients, in other wording. The folder, weights included, is patient
    data. Exits 1 if a chart could not be read.
    """
    with reported():
        require_extra()
        from agents.training.agent import train_agent
        from agents.training.agreed import read_lessons
        from agents.training.card import summary, write_card
        from agents.training.conversation import Stage

        recipe, course = AGENT[chosen_preset(preset)]
        recipe, course, tenant = changed(recipe, given), changed(course, given), load_tenant(settings, ehr)
        try:
            workflow = tenant.context.get(WORKFLOWS).find(course.workflow)
        except BadCall as error:
            raise click.BadParameter(str(error), param_hint="--workflow") from None
        if "result" not in workflow.answer:
            raise click.BadParameter("Its answer has no result to mark.", param_hint="--workflow")
        agreed = read_lessons(trajectories) if trajectories else []
        problems: list[str] = []
        # As of their latest observations, so that they are the same when a run is resumed.
        charts = list(each_chart(paths, tenant, "latest", problems))
        for problem in problems:
            progress(one_line(f"Error: {problem}"))
        if not charts:
            raise CannotTrain("There is no patient in these files.")
        report = train_agent(
            charts,
            Stage(workflow, course.max_steps, tenant.context.site, site_assets(settings, tenant.ehr)),
            recipe,
            course,
            out,
            agreed=agreed,
            arms=arms,
            checkpoint_seconds=checkpoint_seconds,
            progress=progress,
        )
        card = write_card(out, report, [path.resolve().name for path in paths])
    if as_json:
        print_json(report)
    else:
        click.echo(summary(report))
    progress(f"Wrote {card}. Next: chartside train export {out} --out FOLDER")
    raise SystemExit(bool(problems))
