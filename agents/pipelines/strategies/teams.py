"""The strategies in which several agents share the work."""

from collections.abc import Sequence

from agents.pipelines.strategies import prompts
from agents.pipelines.strategies.panel import A, Agent, Notes, Panel, Record

COMPLEXITIES = ("low", "moderate", "high")

_EXPERTS = 3
_TEAM_MEMBERS = 2


def vote(panel: Panel[A]) -> A:
    """An agent for each modality answers alone, and their answers are pooled."""
    ballots = {reader.name: panel.ballot(reader) for reader in _readers(panel)}
    panel.poll(1, ballots)
    return panel.pool(ballots)


def debate(panel: Panel[A]) -> A:
    """An agent for each modality argues until all agree or the rounds run out. Their answers are pooled."""
    return panel.pool(_discuss(panel, _readers(panel))[0])


def meta_prompting(panel: Panel[A]) -> A:
    """A conductor answers alone, or first calls in the experts that it wants."""
    conductor = Agent("conductor", panel.record)
    roles = panel.recruit(conductor, prompts.CONDUCT.format(most=_EXPERTS), _EXPERTS, least=0)
    opinions = _opinions(panel, _specialists(panel, roles, "expert"), roles)
    return panel.answer(conductor._replace(role=prompts.CONCLUDE), opinions)


def traj_coa(panel: Panel[A]) -> A:
    """Workers read the series in turn and add to a memory. A judge sees that, and the other modalities."""
    memory: dict[str, str] = {}
    if series := panel.record.get("series"):
        size = panel.limits.chunk_steps
        chunks = [series.lines[start : start + size] for start in range(0, len(series.lines), size)]
        for part, chunk in enumerate(chunks, 1):
            worker = Agent(f"worker {part}", {"series": series._replace(lines=chunk)})
            task = prompts.REMEMBER.format(part=part, parts=len(chunks))
            memory[worker.name] = panel.write(worker, task, memory)
    rest: Record = {
        m: exhibit for m, exhibit in panel.record.items() if m != "series" or panel.question.cites
    }
    return panel.answer(Agent("judge", rest, prompts.JUDGE if memory else ""), memory)


def mdagents(panel: Panel[A]) -> A:
    """The case's complexity decides who works on it: one clinician, a conference, or a relay of teams."""
    moderator = Agent("moderator", panel.record)
    complexity = panel.choose(moderator, prompts.GRADE, "complexity", COMPLEXITIES)
    if complexity == "low":
        return panel.answer(Agent("generalist", panel.record))
    if complexity == "moderate":
        roles = panel.recruit(moderator, prompts.RECRUIT.format(most=_EXPERTS, team="a conference"), _EXPERTS)
        notes = _discuss(panel, _specialists(panel, roles, "expert"))[1]
    else:
        notes = _relay(panel, moderator)
    return panel.answer(moderator._replace(role=prompts.CONCLUDE), notes)


def medagents(panel: Panel[A]) -> A:
    """Fixed roles revise a summary of the patient's state until all approve. The answer comes from that."""
    experts = [Agent(role, panel.record, prompts.SPECIALIST.format(role=role)) for role in prompts.ROLES]
    scribe = Agent("scribe", {})
    summary = {
        "the summary": panel.write(scribe, prompts.SUMMARISE, _opinions(panel, experts, prompts.ROLES))
    }
    for round in range(1, panel.limits.rounds + 1):
        against = [
            e for e in experts if panel.choose(e, prompts.APPROVE, "approve", ("yes", "no"), summary) == "no"
        ]
        stands = {expert.name: "objects" if expert in against else "approves" for expert in experts}
        if panel.note_poll(round, stands, not against):
            break
        objections = {f"the {e.name}": panel.write(e, prompts.AMEND, summary) for e in against}
        summary = {"the summary": panel.write(scribe, prompts.REVISE, summary | objections)}
    return panel.answer(Agent("decider", panel.record if panel.question.cites else {}), summary)


def _readers(panel: Panel[A]) -> list[Agent]:
    return [Agent(f"{m} reader", {m: exhibit}, prompts.READER) for m, exhibit in panel.record.items()]


def _specialists(panel: Panel[A], roles: Sequence[str], title: str) -> list[Agent]:
    return [
        Agent(f"{title} {number}", panel.record, prompts.SPECIALIST.format(role=role))
        for number, role in enumerate(roles, 1)
    ]


def _opinions(
    panel: Panel[A], agents: Sequence[Agent], roles: Sequence[str], notes: Notes | None = None
) -> dict[str, str]:
    return {
        f"the {role}": panel.write(agent, prompts.OPINE, notes)
        for agent, role in zip(agents, roles, strict=True)
    }


def _discuss(panel: Panel[A], agents: Sequence[Agent]) -> tuple[dict[str, A | None], dict[str, str]]:
    """The last round's answers and arguments. Within a round, all hear the same: the round before."""
    heard: dict[str, str] = {}
    for round in range(1, panel.limits.rounds + 1):
        said: dict[str, str] = {}
        ballots: dict[str, A | None] = {}
        for agent in agents:
            notes = {"you, earlier" if name == agent.name else name: text for name, text in heard.items()}
            argument = panel.write(agent, prompts.REBUT if heard else prompts.ARGUE, notes)
            ballots[agent.name] = answer = panel.ballot(agent, notes | {"you": argument})
            said[agent.name] = argument + _stance(None if answer is None else panel.question.position(answer))
        heard = said
        if panel.poll(round, ballots):
            break
    return ballots, heard


def _stance(position: float | str | None) -> str:
    if isinstance(position, float):
        return f"\n(Chance of yes: {position:.2f})"
    return f"\n(Position: {position})" if position else ""


def _relay(panel: Panel[A], moderator: Agent) -> dict[str, str]:
    """Each team's report, which the teams after it have read."""
    reports: dict[str, str] = {}
    for number, team in enumerate(prompts.TEAMS, 1):
        roles = panel.recruit(moderator, prompts.RECRUIT.format(most=_TEAM_MEMBERS, team=team), _TEAM_MEMBERS)
        opinions = _opinions(panel, _specialists(panel, roles, f"team {number} member"), roles, reports)
        lead = Agent(f"team {number} lead", panel.record)
        reports[f"team {number}"] = panel.write(lead, prompts.REPORT.format(team=team), reports | opinions)
    return reports
