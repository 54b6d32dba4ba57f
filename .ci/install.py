"""Install packages into this interpreter's environment: python .ci/install.py -e ".[dev]"

uv does it, being many times quicker than pip, with the index and certificates that pip is set to use.
pip does it if uv fails, or if pip has a setting that uv would not follow.
"""

import ast
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

PIP = [sys.executable, "-m", "pip"]
PIP_INSTALL = [*PIP, "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
UV_INSTALL = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]

VARIABLES = {
    "cache-dir": None,
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "disable-pip-version-check": None,
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "index-url": "UV_DEFAULT_INDEX",
    "no-cache-dir": None,
    "progress-bar": None,
    "require-virtualenv": None,
    "retries": "UV_HTTP_RETRIES",
    "root-user-action": None,
    "timeout": "UV_HTTP_TIMEOUT",
    "trusted-host": "UV_INSECURE_HOST",
}
"""pip's settings, and uv's name for each. Those with none have no bearing on what is installed."""


def pip_settings() -> dict[str, str]:
    listed = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True, check=True).stdout
    pairs = [line.partition("=")[::2] for line in listed.splitlines()]
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the later overrides the earlier
        for name, value in pairs
        if name.startswith(section)
    }


def uv_variables(settings: dict[str, str]) -> dict[str, str] | None:
    """None if they cannot say all that the settings do."""
    if not settings.keys() <= VARIABLES.keys():
        return None
    variables = {name: value.strip() for key, value in settings.items() if (name := VARIABLES[key])}
    links = variables.get("UV_FIND_LINKS", "").split()
    # pip passes over a folder that is not there, and uv stops.
    variables["UV_FIND_LINKS"] = ",".join(link for link in links if "://" in link or Path(link).exists())
    if "cert" not in settings:
        variables["UV_SYSTEM_CERTS"] = "true"
    return {name: value for name, value in variables.items() if value}


def installed_by_uv(arguments: list[str]) -> bool:
    variables = uv_variables(pip_settings())
    if variables is None:
        return False
    if not find_spec("uv") and subprocess.call([*PIP_INSTALL, "--only-binary", "uv", "uv>=0.9"]):
        return False
    return subprocess.call([*UV_INSTALL, *arguments], env=os.environ | variables) == 0


if __name__ == "__main__" and not installed_by_uv(sys.argv[1:]):
    print("Installing with pip, which takes longer than uv.", file=sys.stderr)
    sys.exit(subprocess.call([*PIP_INSTALL, *sys.argv[1:]]))
