"""GET /models and /models/{id}. They are public, so they read no tenant's settings or record."""

import re
from functools import cache
from typing import TYPE_CHECKING

from flask import Blueprint, Response, make_response, render_template, request, url_for
from markupsafe import Markup, escape

from agents.core.errors import nearest
from cds_service.refusal import Refusal
from cds_service.settings import Settings
from cds_service.web import json_response, page_policy

if TYPE_CHECKING:
    from agents.model_cards.card import ModelCard

__all__ = ["MODEL_IDS", "model_routes"]

MODEL_IDS = (
    *(
        "icu-mortality",
        "long-stay",
        "fusion",
        "dementia-risk",
        "chest-xray",
        "chest-stand-in",
        "chest-screen",
    ),
    *("differential", "intents", "emergencies", "clinical-text", "guideline-search", "workup"),
)
"""Where a finding comes from a model, the two have one id."""

_RELATED = {
    "chest-xray": ("chest-stand-in", "chest-screen"),
    "chest-stand-in": ("chest-xray", "chest-screen"),
}


def model_routes(settings: Settings) -> Blueprint:
    routes = Blueprint("models", __name__, url_prefix="/models")
    imaging = settings.imaging

    @cache
    def card_of(id: str) -> "ModelCard":
        from agents.model_cards.card import write_card
        from agents.model_cards.facts import FACTS, Installation

        folder = (imaging.weights_dir or settings.data_dir / "weights").expanduser()
        return write_card(id, FACTS[id](Installation(imaging.backend, folder)))

    @routes.get("")
    def index() -> Response:
        cards = [card_of(id) for id in MODEL_IDS]
        if _wants_html():
            return make_response(render_template("models.html", cards=cards))
        names = ("id", "title", "summary", "version")
        entries = [{n: getattr(c, n) for n in names} | {"url": url_for(".card", id=c.id)} for c in cards]
        return json_response({"models": entries})

    @routes.get("/<id>")
    def card(id: str) -> Response:
        if id not in MODEL_IDS:
            if _wants_html():
                cards = [card_of(known) for known in MODEL_IDS]
                return make_response(render_template("models.html", cards=cards, missing=True), 404)
            hint = nearest(id[:50], MODEL_IDS)
            raise Refusal(404, "not-found", f"There is no such model. {hint} GET /models lists them.")
        if not _wants_html():
            return json_response(card_of(id))
        related = [card_of(other) for other in _RELATED.get(id, ())]
        return make_response(render_template("model.html", card=card_of(id), related=related, marked=_marked))

    @routes.after_request
    def add_policy(response: Response) -> Response:
        # Any page may frame these: they hold no form and no secret, and a list of origins would name tenants.
        response.vary.add("Accept")
        return page_policy(response, ("*",))

    return routes


def _wants_html() -> bool:
    """A browser asks for HTML by name. `?format=` overrules that."""
    if (named := request.args.get("format", "").lower()) in ("html", "json"):
        return named == "html"
    return request.accept_mimetypes.best_match(("application/json", "text/html")) == "text/html"


def _marked(text: str) -> Markup:
    """With `commands` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
