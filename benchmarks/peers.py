"""The services that Chartside is timed against. Each counts a hook's Observations, and does nothing else.

    python benchmarks/peers.py flask|healthchain PORT

HealthChain pins an older fhir.resources, so this file runs in its environment, and imports nothing of ours.
"""

import sys
from typing import Any

KEYS = ("vitals", "labs", "assessments")


def counted(prefetch: dict[str, Any]) -> dict[str, Any]:
    """A card whose summary is the count, so that a failed request cannot pass for a quick one."""
    bundles = [prefetch[key] for key in KEYS]
    count = sum(len(bundle["entry"] if isinstance(bundle, dict) else bundle.entry) for bundle in bundles)
    return {"summary": str(count), "indicator": "info", "source": {"label": "count"}}


def flask(port: int) -> None:
    from flask import Flask, request
    from gunicorn.app.base import BaseApplication

    app = Flask(__name__)
    app.post("/parsed", endpoint="parsed")(lambda: {"cards": [counted(request.get_json()["prefetch"])]})

    class Server(BaseApplication):
        def load_config(self) -> None:
            options = {"bind": f"127.0.0.1:{port}", "threads": 32, "control_socket_disable": True}
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Flask:
            return app

    Server().run()


def healthchain(port: int) -> None:
    import uvicorn
    from healthchain.gateway import CDSHooksService, HealthChainAPI
    from healthchain.io import CdsFhirAdapter
    from healthchain.models import CDSRequest, CDSResponse

    app, service, adapter = HealthChainAPI(), CDSHooksService(), CdsFhirAdapter()

    # It keeps one handler for each kind of hook, so the request says which path it wants.
    @service.hook("patient-view", id="count")
    def count(request: CDSRequest) -> CDSResponse:
        if request.context.userId != "Practitioner/typed":
            return CDSResponse(cards=[counted(request.prefetch)])
        resources = adapter.parse(request).fhir.prefetch_resources
        if any(isinstance(resources[key], dict) for key in KEYS):
            raise ValueError("The adapter gave up on a Bundle.")
        return CDSResponse(cards=[counted(resources)])

    app.register_service(service)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    {"flask": flask, "healthchain": healthchain}[sys.argv[1]](int(sys.argv[2]))
