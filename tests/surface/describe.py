"""Print what the manual shows of the gridlake that is installed, as JSON.

Run it at each release, once the tests have passed, and at no other time:

    python tests/surface/describe.py > tests/surface/released.json
"""

import dataclasses
import inspect
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gridlake
import gridlake.flows
from gridlake.cli import cli

INPUTS = {"peel": "@@\n", "regions": "AB\n", "bingo": "1\n\n1 2\n"}
FREE_TO_CHANGE = ("work", "steps", "checksums")  # the keys within these parts of a manifest


def parameters(function):
    """Each parameter's kind and default, and for a positional one its place."""
    found = {}
    for place, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        if each.kind is not each.VAR_KEYWORD:
            found[name] = {"default": repr(each.default)}
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                found[name]["place"] = place
    return found


def python_name(value):
    if not inspect.isclass(value):
        return parameters(value)
    bases = {base.__name__: {} for base in value.__mro__ if base.__name__ in gridlake.__all__}
    own = sorted({*dir(value)} - {*dir(Exception)})
    members = {name: {} for name in own if not name.startswith("_")}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {"bases": bases, "members": members, "fields": [each.name for each in fields]}


def flags(command):
    return {
        name: {"is_flag": getattr(each, "is_flag", False), "required": each.required}
        for each in command.params
        for name in each.opts
        if name.startswith("-")
    }


def outputs(folder):
    def records(*arguments):
        command = [sys.executable, "-m", "gridlake", *arguments, "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    keys, manifests = {}, {}
    for pipeline, content in INPUTS.items():
        (folder / "input.txt").write_text(content)
        good, bad = records(pipeline, "input.txt", "absent.txt")
        keys[pipeline], keys[f"{pipeline} failure"] = list(good), list(bad)
        manifest = json.loads(Path(good["path"], "manifest.json").read_text())
        manifests[pipeline] = {
            key: {inner: {} for inner in value} if isinstance(value, dict) else {}
            for key, value in (manifest | dict.fromkeys(FREE_TO_CHANGE)).items()
        }
    described = records("tables")
    keys["runs"], keys["tables"] = list(records("runs")[0]), list(described[0])
    with gridlake.connect(folder / "lake") as lake:
        tables = {
            each["table"]: {
                "key": each["key"],
                "described": [f"{column['name']} {column['type']}" for column in each["columns"]],
                "queried": [
                    " ".join(row[:2]) for row in lake.sql(f"desc {each['table']}").fetchall()
                ],
            }
            for each in described
        }
    return {"json": keys, "manifests": manifests, "tables": tables}


def surface():
    flows = {name: parameters(getattr(gridlake.flows, name).fn) for name in gridlake.flows.__all__}
    for name, described in flows.items():
        for each in list(described.values())[1:]:  # only the first is shown by position
            each.pop("place", None)
        described["name"] = getattr(gridlake.flows, name).name
    with tempfile.TemporaryDirectory() as folder:
        return {
            "python": {name: python_name(getattr(gridlake, name)) for name in gridlake.__all__},
            "flows": flows,
            "commands": {name: flags(command) for name, command in cli.commands.items()},
            **outputs(Path(folder)),
        }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
