"""What docker/ would run, read from its files and run as plain processes. No image is built."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from cds_service.configuration import load_settings
from cds_service.runtime import trusted_tenants
from cds_service.settings import QUEUES
from tests.servers.programs import free_port, require, running, stop, wait_until
from tests.service import ids

pytestmark = pytest.mark.server

ROOT = Path(__file__).parents[2]
SECRETS = ("CHARTSIDE_RECORD_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD")


def set_up(folder, kind):
    """A copy of docker/, without the developer's own secrets and settings, after its setup.sh."""
    docker = shutil.copytree(ROOT / "docker", folder / "docker", ignore=shutil.ignore_patterns(".env"))
    subprocess.run(["sh", docker / "setup.sh", kind], check=True, capture_output=True)
    return docker


def variables(docker):
    return dict(line.split("=", 1) for line in (docker / ".env").read_text().splitlines())


def compose_config(docker, *files):
    plugins = [Path(top, "docker/cli-plugins") for top in ("/usr/libexec", "/usr/lib")]
    install = "sudo apt-get install --no-install-recommends docker-compose"
    program = require("docker-compose", install, also_in=plugins)
    named = [part for name in ("compose.yaml", *files) for part in ("-f", name)]
    env = {"PATH": os.defpath, "HOME": str(docker), "DOCKER_HOST": f"unix://{docker}/no-engine"}
    return subprocess.run([program, *named, "config"], cwd=docker, env=env, capture_output=True, text=True)


def images():
    """What each stage of the Dockerfile says of its containers, in the compose file's words."""
    stages = {}
    for line in (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "").splitlines():
        match line.split(None, 1):
            case "FROM", rest:
                parent, _, name = rest.split()
                stage = stages[name] = dict(stages.get(parent, {"environment": {}, "from": parent}))
            case "ENV", rest:
                stage["environment"] = stage["environment"] | dict([rest.split("=", 1)])
            case "USER", rest:
                stage["user"] = rest
            case "CMD", rest:
                stage["command"] = json.loads(rest)
            case "HEALTHCHECK", rest if rest != "NONE":
                stage["healthcheck"] = {"test": ["CMD", *json.loads(rest.partition("CMD")[2])]}
    return stages


def containers(docker, *files):
    done = compose_config(docker, *files)
    assert (done.returncode, done.stderr) == (0, "")
    merged = {}
    for name, given in yaml.safe_load(done.stdout)["services"].items():
        image = images()[given["build"]["target"]] if "build" in given else {"from": given["image"]}
        environment = image.get("environment", {}) | given.get("environment", {})
        own = {key: value for key, value in given.items() if value is not None}
        merged[name] = image | own | {"environment": environment}
    return merged


class Natively:
    """Runs containers' commands here, with each name of their network or disk replaced by a local one."""

    def __init__(self, containers, folder, names):
        self.containers, self.folder, self.names = containers, folder, names
        self._known = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def local(self, text):
        return self._known.sub(lambda match: str(self.names[match[0]]), text)

    def options(self, name):
        (home := self.folder / name).mkdir(exist_ok=True)
        own = {key: self.local(value) for key, value in self.containers[name]["environment"].items()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return {"cwd": home, "env": os.environ | own | {"PATH": path}}

    def run(self, name, command=None):
        words = [self.local(word) for word in command or self.containers[name]["command"]]
        return subprocess.run(words, **self.options(name), capture_output=True, text=True, timeout=600)

    def start(self, name):
        words = [self.local(word) for word in self.containers[name]["command"]]
        return running(name, words, ready=lambda: True, log=self.folder / f"{name}.log", **self.options(name))

    def is_healthy(self, name):
        form, *command = self.containers[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.run(name, command).returncode == 0

    def wait_for(self, name, process):
        log = self.folder / f"{name}.log"
        wait_until(lambda: self.is_healthy(name), process, name=name, log=log, timeout=180)


def test_every_container_is_pinned_confined_and_watched(tmp_path):
    stack = containers(set_up(tmp_path, "sandbox"), "compose.gpu.yaml", "compose.prometheus.yaml")
    awaited = {
        name
        for container in stack.values()
        for name, wanted in container.get("depends_on", {}).items()
        if wanted["condition"] == "service_completed_successfully"
    }
    assert awaited == {"migrate", "samples"}
    for name, container in stack.items():
        assert re.search(r":v?\d+\.\d+", container["from"]), name
        assert container["user"].partition(":")[0] not in ("0", "root"), name
        assert container["cap_drop"] == ["ALL"], name
        assert name in awaited or container["healthcheck"]["test"], name
        assert all("127.0.0.1" in str(port) for port in container.get("ports", ())), name
    assert {c["command"][-1] for name, c in stack.items() if name.endswith("worker")} == set(QUEUES)
    assert [name for name, container in stack.items() if "nvidia" in str(container)] == ["imaging-worker"]


def test_no_secret_has_a_default_and_setup_never_replaces_one(tmp_path):
    docker, other = set_up(tmp_path / "one", "production"), set_up(tmp_path / "two", "production")
    made = variables(docker)
    assert len({secrets[name] for secrets in (made, variables(other)) for name in SECRETS}) == 6
    assert (docker / ".env").stat().st_mode & 0o077 == 0
    again = subprocess.run(["sh", docker / "setup.sh", "sandbox"], capture_output=True)
    assert (again.returncode, variables(docker)) == (1, made)
    for missing in SECRETS:
        (docker / ".env").write_text("".join(f"{k}={v}\n" for k, v in made.items() if k != missing))
        refused = compose_config(docker)
        assert (refused.returncode != 0, "run setup.sh" in refused.stderr) == (True, True), missing


def test_the_example_settings_are_fit_to_serve():
    settings = load_settings(ROOT / "docker/site/chartside.example.toml")
    assert [tenant.options.silent for tenant in trusted_tenants(settings)] == [True]


@pytest.mark.imaging
def test_the_sandbox_as_documented_gives_its_cards(tmp_path, hapi, orthanc, postgres_url):
    from tests.radiographs import generated_weights

    require("redis-server", "sudo apt-get install redis-server")
    require("pg_isready", "sudo apt-get install postgresql-client")
    docker = set_up(tmp_path, "sandbox")
    stack, secrets = containers(docker), variables(docker)
    service, ehr, redis = free_port(), free_port(), free_port()
    database = "postgresql+psycopg://{POSTGRES_USER}:{POSTGRES_PASSWORD}@postgres:5432/{POSTGRES_DB}"
    names = {
        database.format(**stack["postgres"]["environment"]): postgres_url,
        "http://hapi:8080/fhir": hapi,
        "http://orthanc:8042/dicom-web": orthanc,
        "5432": urlsplit(postgres_url).port,
        "0.0.0.0": "127.0.0.1",
        "/etc/chartside": docker / secrets["SITE_DIR"],
        "/opt/chartside": docker,
        "/var/lib/chartside": tmp_path / "volume",
        **{
            secret: secret for secret in secrets.values() if len(secret) == 64
        },  # one may hold a port's digits
    }
    for host, theirs, ours in (("service", 8000, service), ("ehr", 8001, ehr), ("redis", 6379, redis)):
        names |= {f"{host}:{theirs}": f"127.0.0.1:{ours}", str(theirs): ours}
    here = Natively(stack, tmp_path, names)
    settings = names["/etc/chartside"] / "chartside.toml"
    settings.write_text(here.local(settings.read_text()))
    (weights := tmp_path / "volume/weights").mkdir(parents=True)
    generated_weights(weights)
    (documented,) = re.findall(
        r"^docker compose exec ehr (.*)", (ROOT / "docs/deploy/README.md").read_text(), re.M
    )

    with ExitStack() as exits:
        assert not here.is_healthy("redis")
        here.wait_for("redis", exits.enter_context(here.start("redis")))
        assert here.is_healthy("postgres")
        for once in ("migrate", "samples"):
            assert (done := here.run(once)).returncode == 0, done.stderr
        lasting = ("service", "imaging-worker", "agents-worker", "ehr")
        processes = {name: exits.enter_context(here.start(name)) for name in lasting}
        for name, process in processes.items():
            here.wait_for(name, process)

        done = here.run("ehr", [*shlex.split(documented), "--json"])
        assert done.returncode == 0, done.stderr + (tmp_path / "imaging-worker.log").read_text()
        kidney, waiting, read = map(json.loads, done.stdout.splitlines())
        assert (ids(kidney["cards"])[:2], ids(waiting["cards"])) == (["critical-lab", "aki"], ["pending"])
        assert ids(read["cards"]) == ["chest-xray"]
        assert f"Job {read['jobs'][0]['id']}" in (tmp_path / "imaging-worker.log").read_text()
        assert httpx.get(f"http://127.0.0.1:{service}/cds-services", trust_env=False).status_code == 401
        assert httpx.get(f"http://127.0.0.1:{ehr}/private.jwk", trust_env=False).status_code == 404
        assert list(tmp_path.rglob("record.key")) == []

        for name in ("imaging-worker", "service"):
            stop(processes[name])
            assert (processes[name].returncode, here.is_healthy(name)) == (0, False), name
