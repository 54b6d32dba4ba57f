"""Medication safety as tools: for the checks, and for a person or a model with a drug in mind."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from agents.core.errors import MissingData, nearest
from agents.core.finding import SEVERITY_RANK, Severity
from agents.core.run import Run
from agents.core.tool import tool
from agents.core.wording import capital, listed
from agents.knowledge.drugs.formulary import FORMULARY
from agents.knowledge.drugs.tables import items, plain
from agents.tools.drugs.allergies import allergies
from agents.tools.drugs.case import Case, Hazard, Unchecked, worst
from agents.tools.drugs.diseases import adverse_reactions, cautions
from agents.tools.drugs.doses import maximum_doses
from agents.tools.drugs.drug import Drug
from agents.tools.drugs.identify import typed
from agents.tools.drugs.interactions import duplicates, interactions
from agents.tools.drugs.regimen import regimen
from agents.tools.drugs.renal import renal_doses
from fhir_adapter.codes import ICD10, Code, Coded
from fhir_adapter.sections import SECTION_LABELS

__all__ = [
    "Kind",
    "Screening",
    "check_drugs",
    "drug_hazards",
    "drug_options",
    "identify_drug",
    "is_fit_instead",
    "unscreened",
]

Kind = Literal[
    "drug-allergy",
    "drug-interaction",
    "max-dose",
    "renal-dosing",
    "drug-disease",
    "duplicate-therapy",
    "adverse-reaction",
    "drug-identity",
]


class Screening(Struct, frozen=True):
    hazards: tuple[Hazard, ...]
    """The worst first. None found does not mean safe: the tables hold well-established dangers only."""
    unchecked: tuple[Unchecked, ...]

    def __str__(self) -> str:
        lines = []
        for hazard in self.hazards:
            cited = ", ".join(item.source for item in hazard.evidence)
            lines.append(f"{capital(hazard.severity)}: {hazard.summary} [{cited}]")
            details = (*(item.text for item in hazard.evidence), *hazard.notes, hazard.advice)
            lines += [f"  {line}" for line in details if line]
        none = ["No hazard was found in the tables, which does not show that there is none."]
        return "\n".join([*(lines or none), *(item.reason for item in self.unchecked)])


def _unidentified(case: Case) -> Iterator[Unchecked]:
    told: Literal["warning"] | None = "warning" if case.run.request.drafts else None
    yield from (
        Unchecked(problem, told)
        for problem in (case.run.request.drafts.problems if case.run.request.drafts else ())
    )
    for drug in (*case.judged, *case.others) if case.judged else ():
        if (
            drug.identified == "whole"
            or drug.role == "stopped"
            or (drug.role == "other-draft" and not drug.name)
        ):
            continue
        what = "draft order" if drug.is_draft else "current medication"
        if not drug.name:
            yield Unchecked(f"A {what} names no drug that could be read, so it was not checked.", told)
        elif drug.identified == "no":
            yield Unchecked(f'The {what} "{drug.name}" could not be identified, so it was not checked.', told)
        elif drug.identified == "respelt":
            yield Unchecked(f'In the {what} "{drug.name}", {drug.doubt}.', told and "info")
        else:
            yield Unchecked(f'The {what} "{drug.name}" may not have been fully checked: {drug.doubt}.', told)


_RULES: dict[Kind, Callable[[Case], Iterable[Hazard | Unchecked]]] = {
    "drug-allergy": allergies,
    "drug-interaction": interactions,
    "max-dose": maximum_doses,
    "renal-dosing": renal_doses,
    "drug-disease": cautions,
    "duplicate-therapy": duplicates,
    "adverse-reaction": adverse_reactions,
    "drug-identity": _unidentified,
}


def _screen(case: Case, kinds: Iterable[Kind] = _RULES) -> Screening:
    """Hazards of one kind and key are one: the worst, with what the others add."""
    alike: dict[tuple[Kind, str], list[Hazard]] = {}
    unchecked = []
    for kind in kinds:
        found = list(_RULES[kind](case))
        unchecked += [item for item in found if isinstance(item, Unchecked)]
        for hazard in _worst_first(item for item in found if isinstance(item, Hazard)):
            if hazard.severity != "none":
                alike.setdefault((kind, hazard.key), []).append(hazard)
    # Two ingredients of one product, with the same danger, need one card.
    distinct: dict[object, Hazard] = {}
    for (kind, _), hazards in alike.items():
        hazard = _merged(*hazards)
        cited = frozenset(item.source for item in hazard.evidence)
        distinct.setdefault((kind, cited, hazard.summary.partition(": ")[2]), hazard)
    return Screening(_worst_first(distinct.values()), tuple(dict.fromkeys(unchecked)))


def unscreened(run: Run) -> str:
    """Says so, if the site has silenced or switched off a rule that could speak against a drug."""
    used = _in_use(run)
    left = [kind.replace("-", " ") for kind in _RULES if kind not in (*used, "drug-identity")]
    return f"Not checked, by this site's choice: {listed(left)}." if left else ""


def _in_use(run: Run) -> list[Kind]:
    return [kind for kind in _RULES if run.context.site.of(kind).mode == "on"]


def _worst_first(hazards: Iterable[Hazard]) -> tuple[Hazard, ...]:
    return tuple(sorted(hazards, key=lambda hazard: -SEVERITY_RANK[hazard.severity]))


def _merged(first: Hazard, *others: Hazard) -> Hazard:
    if not others:
        return first
    notes, drugs = list(first.notes), list(first.drugs)
    cited = {item.source: item for item in first.evidence}
    for other in others:
        effect = other.summary.partition(": ")[2]
        serious = SEVERITY_RANK[other.severity] > 1
        if "+" in first.key and serious and effect.partition(";")[0] not in first.summary:
            notes.append(f"Also: {effect}.")
        cited |= {item.source: item for item in other.evidence if item.source not in cited}
        drugs += other.drugs
    evidence = tuple(cited.values())
    return replace(
        first, drugs=tuple(dict.fromkeys(drugs)), evidence=evidence, notes=tuple(dict.fromkeys(notes))
    )


@tool
def drug_hazards(run: Run, kind: Kind) -> Screening:
    """What one kind of rule finds in the draft orders or, with none, in the current drugs."""
    return _screen(Case.of(run), [kind])


@tool
def is_fit_instead(run: Run, ingredient: str, order: str) -> bool:
    """Whether a drug would pass every rule in place of a draft order, with nothing left unseen."""
    others = tuple(drug for drug in run.call(regimen, run) if drug.source != order)
    found = _screen(Case(run, (typed(run.use(FORMULARY).names, ingredient),), others))
    unseen = (
        run.chart.gap("allergies") or run.chart.gap("medications") or any(u.told for u in found.unchecked)
    )
    return not unseen and all(
        hazard.severity == "info" and hazard.key != ingredient for hazard in found.hazards
    )


@tool(group="drugs", basis="reference")
def identify_drug(run: Run, text: str) -> Drug:
    """The ingredients, route and daily dose in a drug's name or prescription, or in an RxNorm code."""
    names = run.use(FORMULARY).names
    concept = names.rxnorm.concept(text.strip())
    return typed(names, f"{concept.makeup} {concept.form}".strip() if concept else text)


@tool(group="drugs", example={"drugs": ["ibuprofen 400 mg three times a day"]})
def check_drugs(
    run: Run,
    drugs: Annotated[tuple[str, ...], Meta(max_length=50, description="As prescribers type them.")] = (),
) -> Screening:
    """What speaks against these drugs: one another, and the chart. With none, the chart's own drugs."""
    case = (
        _with(run, tuple(identify_drug(run, text) for text in dict.fromkeys(drugs)))
        if drugs
        else Case.of(run)
    )
    if not case.judged:
        raise MissingData("No drug was given, and no current one was found in the chart.")
    found = _screen(case, _in_use(run))
    return replace(found, unchecked=(*_gaps(run), *found.unchecked))


class Option(Struct, frozen=True, omit_defaults=True):
    drug: str
    concern: Severity
    """That of the worst hazard. `none` means that none was found, and not that it is safe."""
    reasons: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()


class DrugOptions(Struct, frozen=True):
    diagnosis: str
    options: tuple[Option, ...]
    ruled_out: tuple[Option, ...]
    already_taken: tuple[str, ...]
    unchecked: tuple[str, ...]

    def __str__(self) -> str:
        lines = [
            f"{heading} for {self.diagnosis.lower()}: {'. '.join((option.drug, *option.reasons))}"
            + f" [{', '.join(option.sources)}]" * bool(option.sources)
            for heading, options in (("Option", self.options), ("Ruled out", self.ruled_out))
            for option in options
        ]
        return "\n".join(
            [*lines, *(f"Already taken: {drug}" for drug in self.already_taken), *self.unchecked]
        )


@tool(group="drugs", example={"diagnosis": "hypertension"})
def drug_options(
    run: Run, diagnosis: Annotated[str, Meta(description="A name or an ICD-10 code.")]
) -> DrugOptions:
    """Drugs commonly used first for an adult's diagnosis, each put through every safety rule. No doses."""
    formulary, asked = run.use(FORMULARY), Coded((Code(ICD10, diagnosis.strip()),), diagnosis)
    known = {key.replace("-", " "): entry for key, entry in formulary.tables.options.items()}
    name = next((n for n, e in known.items() if plain(diagnosis) == n or e.is_meant_by(asked)), None)
    if name is None:
        raise MissingData(f"No options are held for that diagnosis. {nearest(diagnosis, known)}")
    if (age := run.chart.age()) is not None and age < 18:
        raise MissingData("The options that are held are for adults.")
    current = {frozenset(drug.names) for drug in run.call(regimen, run) if drug.role == "current"}
    options, taken, unchecked = [], [], [gap.reason for gap in _gaps(run)]
    for product in items(known[name].drugs):
        drug = replace(typed(formulary.names, product), route=known[name].route)
        if frozenset(drug.names) in current:
            taken.append(product)
            continue
        found = _screen(_with(run, (drug,)), (kind for kind in _in_use(run) if kind != "max-dose"))
        unchecked += [item.reason for item in found.unchecked]
        cited = (e.source for hazard in found.hazards for e in hazard.evidence if e.source != drug.source)
        concern = worst(("none", *(hazard.severity for hazard in found.hazards)))
        options.append(
            Option(product, concern, tuple(h.summary for h in found.hazards), tuple(dict.fromkeys(cited)))
        )
    return DrugOptions(
        capital(name),
        tuple(
            sorted((o for o in options if o.concern in ("none", "info")), key=lambda o: o.concern != "none")
        ),
        tuple(o for o in options if o.concern not in ("none", "info")),
        tuple(taken),
        tuple(dict.fromkeys(unchecked)),
    )


def _with(run: Run, candidates: tuple[Drug, ...]) -> Case:
    return Case(run, candidates, run.call(regimen, run))


def _gaps(run: Run) -> Iterator[Unchecked]:
    if left := unscreened(run):
        yield Unchecked(left)
    for section in ("medications", "allergies", "conditions", "labs"):
        if run.chart.gap(section):
            yield Unchecked(f"Not all {SECTION_LABELS[section]} could be seen.")
