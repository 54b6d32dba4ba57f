from flask import Blueprint

routes = Blueprint("trajectory", __name__)


@routes.get("/runs/<run_id>/trajectory")
def trajectory(run_id: str) -> str:
    raise NotImplementedError


@routes.get("/runs/<run_id>/sources/<int:place>")
def source(run_id: str, place: int) -> str:
    raise NotImplementedError
