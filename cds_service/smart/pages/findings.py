from flask import Blueprint

routes = Blueprint("findings", __name__)


@routes.get("/runs/<run_id>/findings/<int:place>")
def finding(run_id: str, place: int) -> str:
    raise NotImplementedError
