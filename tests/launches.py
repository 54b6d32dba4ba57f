"""The SMART app as a clinician who is already signed in sees it, with no authorisation server."""

import secrets
from datetime import timedelta

from cds_service.smart.routes import tenant_mark
from cds_service.store.launches import Launch


class App:
    """Paths are relative to the launch, as "/" and "/ask", or whole, as its pages' links have them."""

    def __init__(self, service, launch_id, csrf_token):
        self.service, self.root, self.csrf_token = service, f"/app/{launch_id}", csrf_token

    def url(self, path):
        return path if path.startswith("/app/") else self.root + path

    def get(self, path="/", **options):
        return self.service.http.get(self.url(path), **options)

    def post(self, path, follow_redirects=False, **form):
        data = {"csrf_token": self.csrf_token} | form
        return self.service.http.post(self.url(path), data=data, follow_redirects=follow_redirects)


def launched(service, fhir_server, patient="p1", user="Practitioner/u1", token="token", tenant=None, **more):
    """The service needs `smart_client_id`, and must be allowed to call `fhir_server`."""
    tenant, store = tenant or service.runtime.tenants[0].name, service.store
    launch_id, secret = tenant_mark(store.key, tenant) + secrets.token_hex(8), secrets.token_hex(16)
    launch = Launch(tenant, fhir_server, patient, user, token, service.now + timedelta(days=30), **more)
    store.launches.save(launch_id, secret, launch, service.now)
    service.http.set_cookie("chartside", secret, path=f"/app/{launch_id}")
    return App(service, launch_id, store.key.digest("csrf", launch_id, secret))
