import io
import tarfile

import pytest

from trainstack.runner import transfer
from trainstack.runner.folder import RunFolder
from trainstack.runner.script import resume


def stream(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link
            tar.addfile(member, io.BytesIO())
    return io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize(
    "members",
    [
        [("top", tarfile.DIRTYPE, ""), ("top/../escaped", tarfile.REGTYPE, "")],
        [
            ("top", tarfile.DIRTYPE, ""),
            ("top/up", tarfile.SYMTYPE, ".."),
            ("top/up/escaped", tarfile.REGTYPE, ""),
        ],
        [("top", tarfile.SYMTYPE, "."), ("top/escaped", tarfile.REGTYPE, "")],
    ],
)
def test_a_copy_stays_inside_its_destination(tmp_path, members):
    with pytest.raises(OSError, match="leads"):
        transfer.unpack(stream(*members), str(tmp_path / "out"))
    assert not (tmp_path / "escaped").exists()


def test_a_broken_stream_leaves_the_old_file(tmp_path):
    (tmp_path / "new").write_bytes(b"x" * 100_000)
    (tmp_path / "old").write_text("old")
    whole = io.BytesIO()
    transfer.pack(tmp_path / "new", whole)
    with pytest.raises(tarfile.TarError):
        transfer.unpack(io.BytesIO(whole.getvalue()[:50_000]), str(tmp_path / "old"), force=True)
    assert (tmp_path / "old").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "old"]


def test_a_resumed_run_cannot_write_into_its_source(tmp_path):
    old, new = RunFolder(tmp_path / "old"), RunFolder(tmp_path / "new")
    for folder in (old, new):
        folder.create({})
    with pytest.raises(OSError, match="old has no checkpoints"):
        resume.copy_checkpoints("old", new)
    (old.checkpoints / "step-1").write_text("1")
    (old.checkpoints / "last").symlink_to(old.checkpoints / "step-1")
    resume.copy_checkpoints("old", new)
    (new.checkpoints / "last").write_text("2")
    assert [(folder.checkpoints / "step-1").read_text() for folder in (old, new)] == ["1", "2"]
