from flask import Blueprint

routes = Blueprint("ask", __name__)


@routes.get("/ask")
def ask() -> str:
    raise NotImplementedError
