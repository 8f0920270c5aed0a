import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import opweave as ow
from opweave.cli.app import app, main
from support.graphs import feed, loaded
from support.saved_objects import save_network
from support.workbench import X, altered, branching, chain, saved_model

CASES = sorted(Path(__file__).parents[1].glob("cases/*/*/case.json"))
Y = ((X * 2).clip(0) + 1).tolist()


def command(line, status=0):
    result = CliRunner().invoke(
        app, line.split() if isinstance(line, str) else line, catch_exceptions=False
    )
    assert status is None or result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ow.save(chain(), "model.pb")


def test_it_runs_as_a_module_and_knows_its_version():
    arguments = [sys.executable, "-m", "opweave", "--version"]
    assert subprocess.check_output(arguments, text=True) == f"opweave {ow.__version__}\n"


def test_a_plain_inspection_skips_the_parser_and_gives_the_same(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["opweave", "inspect", "model.pb"])
    main()
    assert capsys.readouterr().out == command("inspect model.pb").stdout


def test_saved_functions_are_listed_and_can_be_picked(tmp_path):
    save_network(tmp_path / "net", has_signature=False)
    assert "(words=string[?]) -> float32[?]" in command("inspect net").stdout
    assert json.loads(command("run net --feed x=[[1,2]] --json").stdout) == {"output_0": [[6, 12]]}
    command("optimize net --function layers.1 -o layer.pb")
    command("diff net layer.pb --values --function layers.1")
    command("diff net layer.pb --values --function layers.0", 1)
    command("draw net --function find -o find.dot")


def test_every_subcommand_has_examples():
    for each in app.registered_commands:
        name = each.callback.__name__
        assert f"opweave {name} " in command([name, "--help"]).stdout.partition("Examples")[2]


def test_inspect():
    assert "y:0  float32[?, 3]" in command("inspect model.pb").stdout
    assert json.loads(command("inspect model.pb --json").stdout)["inputs"][0]["shape"] == [None, 3]
    assert command("inspect model.pb --op-type relu").stdout.split()[0] == "net/active"
    assert "Did you mean 'Relu'" in command("inspect model.pb --op-type Reluu").stderr


@pytest.mark.parametrize("given", ["x=x.npy", "all.npz", "x:0=all.npz", "x=[[1,-2,3],[-4,5,6]]"])
def test_run_takes_files_and_literals(given):
    np.save("x.npy", X)
    np.savez("all.npz", x=X)
    result = command(f"run model.pb --feed {given} --json")
    assert (json.loads(result.stdout), result.stderr) == ({"y": Y}, "")


def test_run_makes_up_inputs_saves_and_profiles():
    assert (
        "random float32[4, 3] (seed 7)"
        in command("run model.pb --shape x=4,3 --seed 7 -o y.npz").stderr
    )
    assert np.load("y.npz")["y"].shape == (4, 3)
    assert "Slowest steps" in command("run model.pb --profile").stdout
    assert json.loads(command("run model.pb --feed x=[[NaN,0,0]] --json").stdout) == {
        "y": [["NaN", 1, 1]]
    }


def test_a_drawing_can_show_a_profile():
    command("draw model.pb -o model.svg --profile --shape x=4,3 --backend numpy")
    assert "s \N{MIDDLE DOT} numpy" in Path("model.svg").read_text("utf-8")


def test_check_and_fix():
    ow.save(altered(chain(), lambda nodes: setattr(nodes["y"], "device", "/gpu:0")), "pinned.pb")
    assert "at y" in command("check pinned.pb", 1).stdout
    assert json.loads(command("check pinned.pb --json", 1).stdout)[0]["kind"] == "device-pin"
    command("check pinned.pb --fix -o fixed.pb")
    command("diff model.pb fixed.pb")
    assert "~ node y: device" in command("diff model.pb pinned.pb", 1).stdout


def test_optimize_binds_and_reports():
    ow.save(branching(), "branches.pb")
    line = "optimize branches.pb -o small.pbtxt --outputs y --bind training=false"
    assert "results agree" in command(line).stderr
    report = json.loads(command(f"{line} --json").stdout)
    assert (report["after"]["node_count"], report["unverified"]) == (3, None)
    assert "first tensor to diverge is y" in command("diff model.pb small.pbtxt --values", 1).stdout


def test_the_subcommands_work_in_turn(tmp_path):
    saved_model(tmp_path / "saved")
    command("freeze saved -o frozen.pb")
    command("optimize frozen.pb -o small.pb")
    command("check small.pb")
    assert "agree: score" in command("diff small.pb saved --values").stderr
    command("convert small.pb -o again --outputs score")
    command("diff saved again --values")
    command("draw again -o small.html")


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ("inspect modle.pb", "Did you mean 'model.pb'"),
        ("run model.pb --outputs active", "Did you mean 'net/active'"),
        ("run model.pb --feed x=[[1,2]]", "[?, 3]"),
        ("run model.pb --feed x=hello", "neither JSON"),
        ("run model.pb --feed x=gone.npy", "gone.npy"),
        ("run model.pb --feed x", "NAME=VALUE"),
        ("run model.pb --shape x=a", "x=1,28,28"),
        ("run model.pb --backend nativ", "Did you mean 'native'"),
        ("run model.pb --signature other", "no signature"),
        ("check model.pb --fix", "-o OUT"),
        ("optimize model.pb -o out.pb --bind z=1", "no input 'z'"),
        ("diff model.pb model.pb --outputs y", "--values"),
        ("convert model.pb -o out.onnx", ".pbtxt"),
        ("draw model.pb -o out.png", ".svg"),
        ("draw model.pb -o out.svg --backend native", "need --profile"),
        ("optimise model.pb", "optimize"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(line, mention):
    result = command(line, 2)
    assert (mention in result.stderr, result.stdout) == (True, "")


def test_pickles_are_not_read():
    np.save("x.npy", np.array([{}], object))
    assert "pickles" in command("run model.pb --feed x=x.npy", 2).stderr


def test_an_input_is_overwritten_only_by_force(tmp_path):
    saved_model(tmp_path / "saved")
    Path("link.pb").symlink_to("model.pb")
    for line in ("convert model.pb -o link.pb", "optimize saved/saved_model.pb -o saved"):
        assert "--force" in command(line, 2).stderr
        command(f"{line} --force")
    assert "MatMul" in command("inspect saved").stdout


def test_a_name_cannot_drive_the_terminal():
    ow.save(loaded(feed(r"a\033[2J[bold]")), "odd.pb")
    assert r"a\x1b[2J[bold]:0" in command("inspect odd.pb").stdout


def test_no_damaged_file_gives_a_traceback():
    for path in CASES[::3]:
        model = str(path.parent / json.loads(path.read_text())["model"])
        for arguments in (["inspect"], ["check"], ["draw", "-o", "out.dot"]):
            assert command([*arguments, model], None).exit_code in (0, 1, 2)
