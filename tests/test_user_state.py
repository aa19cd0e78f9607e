import stat

import pytest

from dsbo_node.common.errors import InputError
from dsbo_node.files.user_state_folder import user_state_folder


@pytest.mark.parametrize("variable", ["", "relative"])
def test_the_folder_is_in_the_home_unless_an_absolute_one_is_named(monkeypatch, tmp_path, variable):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", variable)
    assert user_state_folder() == tmp_path / ".local/state/dsbo"


def test_only_the_owner_may_enter_the_folder_even_if_it_was_open(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "dsbo").mkdir(mode=0o755)
    assert user_state_folder() == tmp_path / "dsbo"
    assert stat.S_IMODE((tmp_path / "dsbo").stat().st_mode) == 0o700


def test_a_folder_that_cannot_be_made_is_refused_with_the_fix(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="set XDG_STATE_HOME"):
        user_state_folder()
