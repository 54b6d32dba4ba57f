from flask import Blueprint

routes = Blueprint("overview", __name__)


@routes.get("/")
def home() -> str:
    raise NotImplementedError


@routes.get("/runs/<run_id>")
def run(run_id: str) -> str:
    raise NotImplementedError
