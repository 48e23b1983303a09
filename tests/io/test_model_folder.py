import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from saved.make import HERE

from logicnet.automl.model import RuleModel
from logicnet.errors import InputError
from logicnet.io.model_folder import open_model, save_model


def save(folder, value):
    save_model(folder, "test", {"value": value}, {"w": np.full(2, value)})


def value_in(folder):
    with open_model(folder, "test") as saved:
        assert saved.arrays["w"].tolist() == [saved.config["value"]] * 2
        return saved.config["value"]


def test_a_new_model_keeps_the_users_own_files(tmp_path):
    save(tmp_path / "m", 1)
    (tmp_path / "m" / "notes.txt").write_text("mine")
    save(tmp_path / "m", 2)
    assert value_in(tmp_path / "m") == 2 and (tmp_path / "m" / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="not a saved model"):
        save(tmp_path, 3)


def test_a_full_disk_leaves_the_earlier_model(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path / "m", 1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        save(tmp_path / "m", 2)
    assert value_in(tmp_path / "m") == 1 and os.listdir(tmp_path) == ["m"]


@pytest.mark.parametrize("failing", [1, 2])
def test_ctrl_c_between_the_renames_leaves_the_earlier_model(tmp_path, monkeypatch, failing):
    rename, calls = Path.rename, []

    def interrupted(self, target):
        calls.append(target)
        if len(calls) == failing:
            raise KeyboardInterrupt
        return rename(self, target)

    save(tmp_path / "m", 1)
    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path / "m", 2)
    assert value_in(tmp_path / "m") == 1 and os.listdir(tmp_path) == ["m"]


def test_damage_and_later_versions_are_named(tmp_path):
    save(tmp_path / "m", 1)
    (tmp_path / "m" / "weights.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        value_in(tmp_path / "m")
    (tmp_path / "m" / "model.json").write_text('{"format": "logicnet", "version": 99}')
    with pytest.raises(InputError, match="version 99"):
        value_in(tmp_path / "m")


def test_one_flipped_bit_in_the_weights_is_noticed(tmp_path):
    save(tmp_path / "m", 1)
    content = (tmp_path / "m" / "weights.safetensors").read_bytes()
    (tmp_path / "m" / "weights.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match="fails its checksum"):
        value_in(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["files"].append("../outside"), "files inside the folder"),
        (lambda m: m["config"]["network"].update(hidden=100_000), "declares a larger network"),
        (lambda m: m["config"]["network"].update(peers=10**9), "declares a larger network"),
        (
            lambda m: m["config"]["network"]["features"]["numbers"][1].update(scale="1"),
            r"Expected `float`.*numbers\[1\].scale",
        ),
    ],
)
def test_a_manifest_is_not_taken_on_trust(tmp_path, change, message):
    folder = shutil.copytree(HERE / "table" / "model", tmp_path / "m")
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=message):
        RuleModel.load(folder)
    (tmp_path / "outside").write_text("mine")
    save(folder, 1)
    assert value_in(folder) == 1 and (tmp_path / "outside").read_text() == "mine"


KILLED_SAVE = """
import os, pathlib, sys, numpy as np
from logicnet.io.model_folder import save_model
rename, done = pathlib.Path.rename, []
def renamed_then_killed(self, target):
    done.append(rename(self, target))
    if len(done) == int(sys.argv[2]):
        os._exit(9)
pathlib.Path.rename = renamed_then_killed
save_model(sys.argv[1], "test", {"value": 2}, {"w": np.full(2, 2)})
"""


@pytest.mark.parametrize("renames", [1, 2])
def test_a_kill_during_a_save_loses_nothing(tmp_path, renames):
    folder = tmp_path / "live" / "m"
    save(folder, 1)
    (folder / "notes.txt").write_text("mine")
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, folder, str(renames)]).returncode == 9
    saved_again = shutil.copytree(folder.parent, tmp_path / "copy") / "m"
    assert value_in(folder) == 2 and (folder / "notes.txt").read_text() == "mine"
    save(saved_again, 3)
    assert value_in(saved_again) == 3 and (saved_again / "notes.txt").read_text() == "mine"
    assert os.listdir(saved_again.parent) == ["m"]
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="not a saved model"):  # what the user deleted does not come back
        value_in(folder)
