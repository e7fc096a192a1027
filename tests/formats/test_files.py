import errno
import os
import sys
from pathlib import Path

import pytest

from tests.support.outside import run_tool
from tosaport.errors import ModelError
from tosaport.formats.files import staged, write_text, writing


def test_a_full_disk_keeps_the_old_file_and_leaves_no_litter(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(ModelError, match=r"cannot write .*No space left"), writing(path) as stream:
        stream.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_folder_is_replaced_whole(tmp_path):
    folder = tmp_path / "kernels"
    folder.mkdir(0o750)
    (folder / "stale").touch()
    with staged(folder) as draft:
        draft.mkdir()
        (draft / "fresh").touch()
        assert (folder / "stale").exists()
    assert [path.name for path in tmp_path.rglob("*")] == ["kernels", "fresh"]
    assert folder.stat().st_mode & 0o777 == 0o750


def test_writing_keeps_a_link_and_the_files_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_file_never_replaces_a_folder(tmp_path):
    with pytest.raises(ModelError, match="is a folder"):
        write_text(tmp_path, "text")


def test_a_draft_is_removed_only_once_its_run_has_ended(tmp_path):
    abandoned = tmp_path / ".tosaport-killed"
    with staged(tmp_path / "slow") as draft:
        draft.write_text("slow")
        (abandoned / "draft").mkdir(parents=True)
        (abandoned / "lock").touch()
        script = "import pathlib, tosaport.formats.files as f; f.write_text(pathlib.Path('quick'), '')"
        run_tool(sys.executable, "-c", script, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]


def test_the_file_behind_an_open_stream_is_added_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier, ")
    with log.open("a") as stream:
        write_text(Path(f"/dev/fd/{stream.fileno()}"), "later")
    assert log.read_text() == "earlier, later"
