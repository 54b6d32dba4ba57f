from flask import Blueprint

routes = Blueprint("differential", __name__)


@routes.get("/differential")
def differential() -> str:
    raise NotImplementedError
