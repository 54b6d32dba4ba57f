from flask import Blueprint

routes = Blueprint("message", __name__)


@routes.get("/message")
def message() -> str:
    raise NotImplementedError
