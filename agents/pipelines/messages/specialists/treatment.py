"""Treatment and care: options, operations and medicines. Doses are always left to the clinician."""

import re
from contextlib import suppress
from typing import Literal

from agents.core.errors import NotAssessed
from agents.core.wording import capital, listed
from agents.knowledge.conditions import Condition
from agents.knowledge.text.phrases import folded
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.messages.case import Case
from agents.pipelines.messages.medicines import Medicines, is_serious, is_twin, task
from agents.pipelines.messages.parts import Point, SubQuestion, ToDo
from agents.pipelines.messages.specialists.telling import (
    TABLE,
    Said,
    called,
    cited,
    leaders,
    lower,
    safety_net,
)
from agents.tools.differential import extract
from agents.tools.drugs.safety import drug_options
from agents.tools.text.entities import entities_in

__all__ = ["treatment"]

_MOST_DRUGS = 3
_SIMPLE, _FORTNIGHT = 200, 14
"""Self-care is for a short message about a recent trouble: in characters, and in days."""
_OPERATION = re.compile(
    r"surg|operat|remov|repair|replace|transplant|reconstr|[eo]ctomy|otomy|excis|plasty", re.I
)
_WANTS_OPTIONS = re.compile(
    r"treat|cure|remed|therap|relie|\bease|\brid\b|manage|help|suggest|advi[cs]e|options|care\b"
    r"|anything|something|prescribe|what (?:can|should|to|do|else)"
    r"|(?:what|which|any|some|a) (?:\w+ )?(?:medic|drug|antibio)",
    re.I,
)
_UNNAMED = re.compile(r"\b(?:my|this|these|those) (?:\w+ )?(?:med|pill|tablet|drug)|with this\b", re.I)
_LONG_AGO = re.compile(r"\b(?:years? ago|months ago|last year|in (?:19|20)\d\d)\b", re.I)
_GROWN, _YOUTH = 13, 16
_CHILD = re.compile(
    r"\b(?:(\d{1,3})[- ](?:year|yr)s?[- ]old|\d+[- ]months?[- ]old|(?:my|our|a) (?:child|toddler|infant|kid)"
    r"|(?:my|our|a) baby(?! aspirin))\b",
    re.I,
)
_EXPECTING = re.compile(
    r"(?<!not )(?<!n't )(?<!was )(?<!get )(?<!getting )(?:\bpregnant|breast.?feeding)|trimester"
    r"|\b(?:in|during|weeks?(?: of)?) pregnancy",
    re.I,
)
_OPEN = re.compile(r"\b(?:anything|something|what (?:can|do|should|would)|any (?:tips|advice|suggest))", re.I)
_WHETHER = re.compile(r"\b(?:should|need|necessary|risks?|option|worth)\b", re.I)
_OPERATED = re.compile(
    r"\b(?:had|did|underwent|after|since|post)\b[^.?]{0,40}\b(?:surgery|operation|op)\b", re.I
)
_ASKS = {
    topic: re.compile(pattern, re.I)
    for topic, pattern in {
        "purpose": r"what (?:is|are)(?: [\w-]+){1,2}(?: for)?\W*$|used? for\W*$|what (?:kind|type|class)"
        r"|what (?:does|do) [\w -]{1,30} (?:do|treat)\b|how does [\w-]+ work|purpose|information (?:on|about)"
        r"|why (?:take|is [\w-]+ (?:given|prescribed))"
        r"|what (?:is|are) [\w -]{1,40} (?:used|prescribed|given) (?:for|to treat)"
        r"|^\W*[\w-]+\W*$|tell me (?:more )?about (?!the)",
        "taking": r"\b(?:can|could|may|should) (?:\w+ ){1,2}(?:take|use|give)|\b(?:ok|okay|safe)\b",
        "effects": r"side.?[ea]ffects?|adverse|\b(?:risks|dangers) of",
        "blamed": r"\b(?:caus\w+|makes?|making|why|related|due to|since"
        r"|(?:is it|is this|be) (?:the|my|from))\b",
        "alcohol": r"alcohol|\b(?:wine|beers?|whisk\w+|liquor)\b",
        "food": r"\b(?:food|eat\w*|meals?|grapefruit|empty stomach|milk|dairy)\b",
        "timing": r"(?:what|best) time|time of (?:the )?day|\bwhen (?:to|(?:should|do|can) \w+) take\b"
        r"|morning or (?:at )?(?:night|evening)|(?:night|evening|bedtime) or (?:in the )?morning",
        "onset": r"how (?:long|soon|quickly|fast)\b.{0,50}\b(?:to work|works"
        r"|(?:start|begin)s? (?:to )?work\w*|kicks? in|takes? [ea]ffect)",
        "stopping": r"\b(?:stop\w*|quit|wean\w*|taper\w*|(?:come|get|coming) off|discontinu\w+)\b",
        "dose": r"\bdos(?:e|es|age|ing)\b|how (?:much|many|often)|maximum",
        "missed": r"\b(?:missed|forgot\w*|skipped)\b",
    }.items()
}


def treatment(case: Case, medicines: Medicines, question: SubQuestion) -> Said:
    subjects = case.subjects(question)
    if question.intent == "surgery":
        yield from _surgery(case, subjects, question)
    elif question.intent == "treatment" or not medicines.named:
        if question.intent != "medication-safety":
            yield from _options(case, medicines, subjects, question)
    else:
        yield from _medicines(case, medicines, question)
    if question.intent == "medication-safety" and not medicines.named:
        if _UNNAMED.search(question.query):
            yield Point("question", case.replies.lines["which-medicine"], TABLE)
        if medicines.current:
            yield ToDo(f"No drug was recognised. The chart has {listed(list(medicines.current))}.")
    if case.weighed.complaints and _OPERATED.search(case.text) and not _LONG_AGO.search(case.text):
        yield Point("background", case.replies.lines["after-surgery"], TABLE)
        yield Point("safety-net", case.replies.lines["wound"], TABLE)


def _options(case: Case, medicines: Medicines, subjects: list[Condition], question: SubQuestion) -> Said:
    if _EXPECTING.search(case.text) and not any(own.icd10.startswith("O") for own in subjects):
        yield Point("background", case.replies.lines["expecting"], TABLE)  # the usual care may not apply
        return
    if "prevent" in question.query.lower():  # the table's treatments are for an illness that is there
        return
    likely = [own for own in leaders(case)[:1] if own.urgency == "self-care" and not subjects]
    for own in (*subjects, *likely) if _WANTS_OPTIONS.search(question.query) else ():
        if own.urgency == "emergency":
            continue
        name = called(case, own)
        heading = (
            f"If this is {name}, the usual care is" if likely else f"The usual treatments for {name} are"
        )
        for option in own.treatments:
            drugs = _drugs_in(case, medicines, option)
            yield Point("answer", lower(option), cited(own), heading, favours=drugs)
            for drug in drugs:
                yield from (
                    Point("veto", why, "Drug tables", opposes=(drug,)) for why in medicines.against(drug)
                )
        yield from safety_net(own)
        if case.has_chart:
            with suppress(NotAssessed):
                found = case.run.call(drug_options, case.run, own.icd10)
                yield from (ToDo(f"Not {o.drug}: {o.reasons[0]}.") for o in found.ruled_out)
    eased = [] if subjects or likely else list(_comfort(case, question))
    yield from eased
    if not (subjects or likely or eased) and case.weighed.complaints:
        yield Point("background", case.replies.lines["appointment"], TABLE)


def _comfort(case: Case, question: SubQuestion) -> Said:
    """Only if every symptom is a minor one. A question about medicines stays open."""
    if len(case.text) > _SIMPLE or not _OPEN.search(question.query):
        return
    known, age = case.conditions, case.run.chart.age()
    told = extract(case.text, known, case.run.use(VOCABULARY))
    is_child = age is not None and age < _GROWN
    if is_child or told.about or told.severity == "severe" or (told.duration or 0) > _FORTNIGHT:
        return
    symptoms = (
        own.finding for own in told.present if known.findings[own.finding].kind in ("symptom", "sign")
    )
    minor = [[n for n in case.replies.comfort if n == own or n in known.ancestors[own]] for own in symptoms]
    if minor and all(minor):
        care, when = case.replies.comfort[minor[0][0]]
        text = f"For {known.findings[minor[0][0]].lay}, it often helps to try {care}."
        yield Point("answer" if question.intent == "treatment" else "background", text, TABLE)
        yield Point("safety-net", f"Please be seen if {when}.", TABLE)


def _drugs_in(case: Case, medicines: Medicines, option: str) -> tuple[str, ...]:
    """A class of drugs is checked through one of its members."""
    named = [e.name for e in entities_in(option, case.run.use(VOCABULARY)) if e.kind == "drug"]
    named += (drug for word, drug in case.replies.stands_for.items() if word in option.lower())
    return tuple(name for name in dict.fromkeys(named) if medicines.ingredients(name))


def _surgery(case: Case, subjects: list[Condition], question: SubQuestion) -> Said:
    if _OPERATED.search(case.text):
        return
    for own in subjects:
        if operations := [lower(option) for option in own.treatments if _OPERATION.search(option)]:
            yield Point(
                "background",
                f"For {called(case, own)}, the options include {listed(operations)}.",
                cited(own),
            )
    if _WHETHER.search(question.query):
        yield Point("background", case.replies.lines["surgery"], TABLE)


def _medicines(case: Case, medicines: Medicines, question: SubQuestion) -> Said:
    asks = {topic for topic, pattern in _ASKS.items() if pattern.search(question.query)}
    names, hazards = medicines.asked(question)[:_MOST_DRUGS], medicines.screening.hazards
    for hazard in hazards:
        if not is_serious(hazard):
            yield task(hazard)
            if is_twin(hazard):
                yield Point("background", medicines.warning(hazard).text, "Drug tables")
            elif "taking" in asks and medicines.is_new(hazard):
                name = medicines.said(medicines.warning(hazard).opposes[0])
                yield Point("background", case.replies.lines["check-first"].format(name), "Drug tables")
    if not (hazards or medicines.unscreened) and question.intent == "medication-safety":
        checked = listed(list(medicines.named))
        yield ToDo(f"The drug tables have no hazard for {checked}, which does not show that there is none.")
    for name in names:
        said = medicines.said(name)
        caused = list(_reactions(case, medicines, name)) if asks & {"blamed", "effects"} else []
        yield from caused
        for facts in medicines.facts(name):
            if facts.kind and ("purpose" in asks or medicines.compared):
                kind: Literal["answer", "background"] = "background" if len(names) > 1 else "answer"
                yield Point(kind, f"{capital(said)} is {facts.kind}.", TABLE)
            if facts.children and _is_child(case):
                yield Point("hazard", capital(facts.children.format(said)), TABLE)
                yield ToDo(f"{capital(name)} is asked about for a child.")
            if facts.effects and (
                "effects" in asks
                or ("blamed" in asks and "purpose" not in asks and len(names) == 1 and not caused)
            ):
                text = f"The better-known side effects of {said} are {facts.effects}."
                yield Point("answer" if "effects" in asks else "background", text, TABLE)
            if facts.caution and "taking" in asks and not hazards and not _is_child(case):
                yield Point("background", capital(facts.caution.format(said)), TABLE)
            for topic in ("alcohol", "food", "stopping", "timing", "onset"):
                if (
                    topic in asks
                    and (topic != "stopping" or len(names) == 1)
                    and (text := getattr(facts, topic))
                ):
                    wanted = medicines.ingredients(name) if topic == "food" else ()
                    yield Point("answer", capital(text.format(said)), TABLE, favours=wanted)
    if _EXPECTING.search(case.text) and not any(map(is_serious, hazards)):
        yield Point("background", case.replies.lines["expecting"], TABLE)
    for topic in ("missed", "stopping", "dose"):
        if topic in asks:
            yield Point("background", case.replies.lines[topic], TABLE)
            break
    if asks & {"dose", "missed"}:
        yield ToDo(f"A dose is asked about, and none is drafted: {listed(names)}.")


def _is_child(case: Case) -> bool:
    if written := _CHILD.search(case.text):
        return int(written[1] or 0) < _YOUTH
    age = case.weighed.presentation.age
    return age is not None and age < _YOUTH


def _reactions(case: Case, medicines: Medicines, name: str) -> Said:
    """Complaints in the message that are known effects of the drug."""
    parts, rules = medicines.ingredients(name), medicines.formulary.tables.reactions.values()
    known = [rule for rule in rules if rule.drugs.intersection(parts)]
    told = [e for e in case.entities if e.kind in ("symptom", "disease")]
    effects = [e.name for e in told if not e.negated and any(rule.is_named_in(e.name) for rule in known)]
    words = set(folded(" ".join((case.text, *(e.name for e in told)))).split())
    words -= set(folded(" ".join(f"{e.text} {e.name}" for e in told if e.negated)).split())
    listed_ones = (own for facts in medicines.facts(name) for own in re.split(r",? and,? |, ", facts.effects))
    effects = [
        own
        for own in listed_ones
        if own and words.issuperset(set(folded(own).split()) - {"a"}) and own != "rarely"
    ] or effects
    if effects:
        said, which = capital(medicines.said(name)), listed(list(dict.fromkeys(effects)))
        text = f"{said} can cause {which}, though other causes are possible."
        yield Point("answer", f"{text} {case.replies.lines['side-effect']}", "Drug tables: known reactions")
