"""What Chartside calls: /fhir, for one patient at a time, and the endpoints under /auth."""

from flask import Blueprint, Response, abort, make_response, redirect, render_template, request

from cds_service.demo.hospital.authorization import Access, OAuthError, Unregistered
from cds_service.demo.hospital.records import BadSearch, owner
from cds_service.demo.hospital.state import Hospital
from cds_service.demo.hospital.summary import people
from cds_service.refusal import Refusal
from cds_service.web import FHIR_JSON, json_response
from fhir_adapter.emit import operation_outcome


def fhir_routes(hospital: Hospital) -> Blueprint:
    routes, authority = Blueprint("fhir", __name__, url_prefix="/fhir"), hospital.authority

    def access_to(kind: str) -> Access:
        given = request.authorization
        access = authority.tokens.show(given.token or "") if given and given.type == "bearer" else None
        if access is None:
            raise Refusal(401, "login", "Send an access token that this EHR issued, and that is still valid.")
        if not access.covers(kind):
            raise Refusal(403, "forbidden", "The token's scopes do not cover that type of resource.")
        return access

    @routes.get("/.well-known/smart-configuration")
    def configuration() -> Response:
        return json_response(authority.configuration())

    @routes.get("/<kind>/<name>")
    def read(kind: str, name: str) -> Response:
        access, resource = access_to(kind), hospital.records.read(f"{kind}/{name}")
        if resource is None or owner(resource) not in (None, access.patient_id):
            raise Refusal(404, "not-found", "The token's patient has no such resource.")
        return json_response(resource, mimetype=FHIR_JSON)

    @routes.get("/<kind>")
    def search(kind: str) -> Response:
        access, query = access_to(kind), list(request.args.items(multi=True))
        if any(
            name.removeprefix("Patient/") != access.patient_id for name in request.args.getlist("patient")
        ):
            raise Refusal(403, "forbidden", "The token is for another patient.")
        try:
            found = hospital.records.search(access.patient_id, kind, query, authority.fhir_url)
        except BadSearch as error:
            raise Refusal(400, "not-supported", str(error)) from None
        return json_response(found, mimetype=FHIR_JSON)

    @routes.errorhandler(Refusal)
    def refuse(refusal: Refusal) -> Response:
        response = json_response(operation_outcome(refusal.code, refusal.message), refusal.status, FHIR_JSON)
        if refusal.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    return routes


def auth_routes(hospital: Hospital) -> Blueprint:
    routes, authority = Blueprint("auth", __name__, url_prefix="/auth"), hospital.authority

    def go_to(url: str) -> Response:
        return make_response(redirect(url, 303))

    @routes.get("/jwks")
    def keys() -> Response:
        return json_response(authority.key_set())

    @routes.get("/authorize")
    def authorize() -> Response:
        try:
            asked, context = authority.read_request(request.args)
        except Unregistered:
            abort(400, "That app, or the address that it wants to return to, is not registered here.")
        except OAuthError as error:
            return go_to(authority.refuse(error, request.args.get("state")))
        if context:
            return go_to(authority.approve(asked, context))
        ticket = authority.waiting.issue(asked)
        return make_response(render_template("choose.html", people=people(hospital), ticket=ticket))

    @routes.post("/choose")
    def choose() -> Response:
        if (asked := authority.waiting.spend(request.form.get("ticket", ""))) is None:
            abort(400, "That request has expired or was answered before. Open the app again.")
        patient_id = request.form.get("patient", "")
        if hospital.records.read(f"Patient/{patient_id}") is None:
            return go_to(authority.refuse(OAuthError("access_denied", "The user said no."), asked.state))
        return go_to(authority.approve(asked, hospital.context(patient_id)))

    @routes.post("/token")
    def token() -> Response:
        try:
            return json_response(authority.exchange(request.form))
        except OAuthError as error:
            return json_response(error.fields, 400)

    return routes
