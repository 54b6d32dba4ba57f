import base64
import io
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from tests.builders import NOW, bundle, observation, patient
from tests.radiographs import chest_dicom, generated_weights, patient_with_mrn, store, study_resources

MCP = ["-c", "from cds_service.cli import main; main()", "mcp"]
SITE_TOOLS = """
import os

from agents import tool
from agents.core import errors
from agents.core.run import Run

print("noise at import")


@tool(group="site")
def noisy(run: Run) -> str:
    "Prints, and draws."
    print("noise in a call")
    os.write(1, b"noise from a library\\n")
    run.images["plot"] = b"\\x89PNG plot"
    return "Drawn \\ud83d."


@tool(group="site")
def fail(how: str) -> str:
    "Raises."
    raise getattr(errors, how)("The reason.") if hasattr(errors, how) else KeyError("Jane Doe")


@tool(group="site", available=lambda context: False)
def switched_off() -> str:
    "Never offered."
    return "It ran."
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def allowed(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_MCP__ALLOW_PHI", "true")


@pytest.fixture
def site_tools(tmp_path, monkeypatch):
    (tmp_path / "site_tools.py").write_text(SITE_TOOLS)
    (info := tmp_path / "site_tools-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: site-tools\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[chartside.tools]\nsite = site_tools\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def chart_file(folder, *resources):
    (path := folder / "chart.json").write_text(json.dumps(bundle(*resources)))
    return ["--chart", str(path), "--at", NOW.isoformat()]


@asynccontextmanager
async def connected(folder, *arguments, **options):
    from mcp import Client, StdioServerParameters, stdio_client

    program = StdioServerParameters(command=sys.executable, args=[*MCP, *arguments], env=dict(os.environ))
    with (folder / "stderr").open("w") as stderr:
        async with Client(stdio_client(program, stderr), read_timeout_seconds=180, **options) as client:
            yield client


async def refusal(client, name):
    from mcp import MCPError

    with pytest.raises(MCPError) as raised:
        await client.call_tool(name, {})
    return str(raised.value)


@pytest.mark.parametrize("llm_set", [False, True])
def test_it_does_not_start_without_allow_phi_even_beside_a_local_model(monkeypatch, llm_set):
    if llm_set:
        monkeypatch.setenv("CHARTSIDE_LLM", '{"base_url": "http://127.0.0.1:9/v1", "model": "m"}')
    done = CliRunner().invoke(main, ["mcp"])
    assert (done.exit_code, done.stdout) == (2, "")
    assert "allow_phi = true under [mcp]" in done.stderr


@pytest.mark.usefixtures("allowed")
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--at", "latest"], 2, "--chart"),
        (["--ehr", "general"], 2, "no [[ehr]] named"),
        (["--chart", "absent.json"], 1, "no patient"),
    ],
)
def test_it_does_not_start_on_what_it_cannot_serve(arguments, status, said):
    done = CliRunner().invoke(main, ["mcp", *arguments])
    assert (done.exit_code, done.stdout) == (status, "")
    assert said in done.stderr


@pytest.mark.server
@pytest.mark.anyio
@pytest.mark.usefixtures("allowed")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_gets_the_tools_and_answers_of_the_command_line(tmp_path, mode):
    chart = chart_file(tmp_path, patient(), observation("potassium", 6.8, id="k1"))
    async with connected(tmp_path, *chart, mode=mode) as client:
        tools = (await client.list_tools()).tools
        answer = await client.call_tool("lab_results", {"about": ["potassium"]})
        recalled = await client.call_tool("recall", {"about": "potassium"})
        unseen = await client.call_tool("chest_scores")
        assert "2026-03-01" in client.instructions
    listed = [json.loads(line) for line in CliRunner().invoke(main, ["tool", "--json"]).stdout.splitlines()]
    described = {line["tool"]: (line["description"], line["schema"]) for line in listed}
    assert all(described[tool.name] == (tool.description, tool.input_schema) for tool in tools)
    assert {"lab_results", "calculate", "ask_image"} - {tool.name for tool in tools} == {"ask_image"}
    typed = CliRunner().invoke(main, ["tool", "lab_results", "about=potassium", *chart]).stdout
    assert (answer.is_error, [part.text for part in answer.content]) == (False, [f"{typed}(Result R1)"])
    assert all(part in recalled.content[0].text for part in ("6.8 mmol/L", "[R1]"))
    assert (unseen.is_error, unseen.meta["org.chartside/error"]) == (True, "missing")


@pytest.mark.server
@pytest.mark.anyio
@pytest.mark.usefixtures("site_tools")
async def test_with_no_chart_it_serves_what_needs_none_and_keeps_failures_apart(tmp_path, llm, monkeypatch):
    llm.use(monkeypatch, allow_phi=True)
    async with connected(tmp_path) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"calculate", "noisy"} <= names
        assert not {"lab_results", "chest_scores", "switched_off"} & names
        assert "without --chart" in await refusal(client, "lab_results")
        assert "not set up" in await refusal(client, "switched_off")
        assert "Did you mean 'calculate'" in await refusal(client, "calculator")

        for ref in ("R1", "R2"):
            text, picture = (await client.call_tool("noisy")).content
            assert (text.text, picture.mime_type) == (f"Drawn ?.\n(Result {ref})", "image/png")
            assert base64.b64decode(picture.data) == b"\x89PNG plot"

        ways = ["BadCall", "MissingData", "NotApplicable", "TryLater", "CheckFailed", "a bug"]
        results = [await client.call_tool("fail", {"how": how}) for how in ways]
        misspelt = await client.call_tool("fail", {"hwo": 1})
    assert all(result.is_error for result in [*results, misspelt])
    assert [(r.meta["org.chartside/error"], r.content[0].text) for r in results] == [
        ("bad-call", "Wrong call: The reason."),
        ("missing", "Missing data, which is not a normal result: The reason."),
        ("not-assessed", "Not assessed: The reason."),
        ("try-later", "Failed for now, so try again later: The reason."),
        ("failed", "Failed: The reason."),
        ("failed", "Failed: fail met an error of its own (KeyError)."),
    ]
    assert "Did you mean 'how'" in misspelt.content[0].text
    logged = (tmp_path / "stderr").read_text()
    assert "KeyError" in logged
    assert "Jane" not in logged


@pytest.mark.server
@pytest.mark.usefixtures("allowed", "site_tools")
def test_stdout_holds_only_the_protocol_and_the_server_ends_with_its_input():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *MCP], text=True, **pipes) as server:

        def send(method, **rest):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **rest}), file=server.stdin, flush=True)

        send("initialize", id=1, params=hello)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "chartside"
        send("notifications/initialized")
        send("tools/call", id=2, params={"name": "noisy"})
        assert json.loads(server.stdout.readline())["id"] == 2
        rest, noise = server.communicate(timeout=60)
    assert (server.returncode, rest, noise.count("noise")) == (0, "", 3)


@pytest.mark.imaging
@pytest.mark.server
@pytest.mark.anyio
@pytest.mark.usefixtures("allowed")
async def test_a_radiograph_on_orthanc_reaches_a_vision_model_whole(tmp_path, orthanc, llm, monkeypatch):
    from PIL import Image

    store(orthanc, file := chest_dicom())
    chart = chart_file(tmp_path, patient_with_mrn(), *study_resources(file, url=orthanc))
    monkeypatch.setenv("CHARTSIDE_IMAGING__WEIGHTS_DIR", generated_weights(tmp_path / "w")["weights_dir"])
    llm.use(monkeypatch, vision_model="seer")
    llm.script("Both angles are sharp.")
    async with connected(tmp_path, *chart) as client:
        text, picture = (await client.call_tool("ask_image", {"question": "Any fluid?"})).content
    assert '"Both angles are sharp."' in text.text
    assert "scored by torchxrayvision" in text.text
    [request] = llm.requests
    assert request["model"] == "seer"
    assert f"data:image/png;base64,{picture.data}" in json.dumps(request)
    width, height = Image.open(io.BytesIO(base64.b64decode(picture.data))).size
    assert 448 <= width < height  # neither the square that the chest model sees, nor its thumbnail
